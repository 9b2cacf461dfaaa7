/*
 * page.c
 *	  OData's formats.
 *
 *	  V4:	 {"value": [...], "@odata.nextLink", "@odata.deltaLink"}; 4.01 may leave out "odata."
 *	  V2:	 {"d": {"results": [...], "__next", "__delta", "__deleted": [...]}}, or {"d": [...]}
 *	  Atom:	 a feed of entries and RFC 6721's tombstones, with links "next" and "delta"
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "source/http/client.h"
#include "source/http/page.h"
#include "support/support.h"

/* The most that a sound service sends by far; it bounds the memory for one entity. */
#define MAX_PROPERTIES 100000

static bool
is_xml(const Reply *reply)
{
	return reply->body[strspn(reply->body, " \t\r\n\xEF\xBB\xBF")] == '<';
}

static List *
add_property(List *properties, Property property)
{
	if (list_length(properties) == MAX_PROPERTIES)
		repl_http_malformed("An object has more than %d members.", MAX_PROPERTIES);
	return lappend(properties, memcpy(palloc(sizeof(Property)), &property, sizeof(Property)));
}

static Json
require_object(Json value)
{
	if (!repl_json_is_object(value))
		repl_http_malformed("It has another value where an object belongs.");
	return value;
}

static List *
json_properties(Json object)
{
	List *properties = NIL;
	char *name;
	Json value;

	for (JsonCursor *cursor = repl_json_enter(require_object(object));
		 repl_json_next(cursor, &name, &value);)
		properties = add_property(properties, (Property){.name = name, .json = value});
	return properties;
}

static List *
xml_properties(xmlNode *parent)
{
	List *properties = NIL;

	foreach_element (child, parent)
		properties =
			add_property(properties, (Property){.name = repl_xml_name(child), .element = child});
	return properties;
}

static const Property *
find_from(const List *properties, const char *name, int *position)
{
	int count = list_length(properties);

	for (int i = 0; i < count; i++)
	{
		int at = (*position + i) % count;
		const Property *property = list_nth(properties, at);

		if (strcmp(property->name, name) == 0)
		{
			*position = at;
			return property;
		}
	}
	return NULL;
}

static Json
member(const List *properties, const char *name)
{
	const Property *property = find_from(properties, name, &(int){0});

	return property != NULL ? property->json : (Json){0};
}

/* V4's control information.  V3 writes it without the at sign. */
static char *
control(const List *properties, const char *term)
{
	foreach_item (Property, property, properties)
	{
		const char *name = property->name + (property->name[0] == '@');

		if (name[0] == 'o' && strncmp(name, "odata.", 6) == 0)
			name += 6;
		if (name != property->name && strcmp(name, term) == 0)
			return repl_json_text(property->json);
	}
	return NULL;
}

static Json
open_v2(ODataPage *page, Json d)
{
	page->is_v2 = true;
	if (!repl_json_is_object(d))
		return d;
	List *members = json_properties(d);
	Json deleted = member(members, "__deleted");

	page->next_link = repl_json_text(member(members, "__next"));
	page->delta_link = repl_json_text(member(members, "__delta"));
	if (repl_json_is_array(deleted))
		page->tombstones = repl_json_enter(deleted);
	return member(members, "results");
}

static void
open_json(ODataPage *page, Json document)
{
	List *members = json_properties(document);
	Json entities = member(members, "value");

	page->next_link = control(members, "nextLink");
	page->delta_link = control(members, "deltaLink");
	if (entities.length == 0)
		entities = open_v2(page, member(members, "d"));
	if (!repl_json_is_array(entities))
		repl_http_malformed("It is JSON, but not a collection of OData entities.");
	page->entities = repl_json_enter(entities);
}

static void
open_atom(ODataPage *page, xmlNode *feed)
{
	if (!repl_xml_is(feed, "feed"))
		repl_http_malformed("It is XML, but not a feed of OData entities.");
	page->is_v2 = page->is_atom = true;
	page->next_link = repl_xml_related(feed, "next");
	page->delta_link = repl_xml_related(feed, "delta");
	page->element = xmlFirstElementChild(feed);
}

ODataPage *
repl_page_open(const Reply *reply)
{
	ODataPage *page = palloc0(sizeof(ODataPage));

	if (is_xml(reply))
		open_atom(page, repl_xml_parse(reply));
	else
		open_json(page, repl_json_parse(reply));
	return page;
}

static Entity
atom_entity(xmlNode *entry)
{
	/* An entity with a stream has that as its content, and the properties beside it. */
	xmlNode *properties = repl_xml_child(repl_xml_child(entry, "content"), "properties");

	if (properties == NULL)
		properties = repl_xml_child(entry, "properties");
	if (properties == NULL)
		repl_http_malformed("It has an entry without OData properties.");
	return (Entity){.id = repl_xml_text(repl_xml_child(entry, "id")),
					.properties = xml_properties(properties)};
}

static bool
next_in_atom(ODataPage *page, Entity *entity)
{
	while (page->element != NULL)
	{
		xmlNode *element = page->element;

		page->element = xmlNextElementSibling(element);
		if (repl_xml_is(element, "entry"))
			*entity = atom_entity(element);
		else if (repl_xml_is(element, "deleted-entry"))
			*entity = (Entity){.id = repl_xml_attribute(element, "ref"), .deleted = true};
		else
			continue;
		return true;
	}
	return false;
}

static bool
ends_with(const char *text, const char *end)
{
	return text != NULL && strlen(text) >= strlen(end) &&
		   strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* False for what a delta says about relationships. */
static bool
json_entity(Json object, Entity *entity)
{
	List *members = json_properties(object);
	const char *context = control(members, "context");

	*entity = (Entity){.id = control(members, "id"),
					   .deleted = control(members, "removed") != NULL,
					   .properties = members};
	if (entity->id == NULL)
		entity->id = repl_json_text(repl_json_member(member(members, "__metadata"), "uri"));
	/* In 4.0 "id" is no property here, whatever the entity type has. */
	if (!entity->deleted && ends_with(context, "$deletedEntity"))
		*entity =
			(Entity){.id = entity->id != NULL ? entity->id : repl_json_text(member(members, "id")),
					 .deleted = true};
	return !ends_with(context, "$link") && !ends_with(context, "$deletedLink");
}

bool
repl_page_next(ODataPage *page, Entity *entity)
{
	Json object;

	if (page->is_atom)
		return next_in_atom(page, entity);
	/* A key that is in both lists was deleted and then used again. */
	if (page->tombstones != NULL && repl_json_next(page->tombstones, NULL, &object))
	{
		json_entity(object, entity);
		return entity->deleted = true;
	}
	while (repl_json_next(page->entities, NULL, &object))
	{
		if (json_entity(object, entity))
			return true;
		MemoryContextReset(CurrentMemoryContext);
	}
	return false;
}

Entity
repl_page_entity(const Reply *reply)
{
	if (is_xml(reply))
		return atom_entity(repl_xml_parse(reply));
	List *members = json_properties(repl_json_parse(reply));
	bool is_v2 = list_length(members) == 1 && repl_json_is_object(member(members, "d"));

	return (Entity){.properties = is_v2 ? json_properties(member(members, "d")) : members};
}

static bool
is_null(const Property *property)
{
	if (property->element == NULL)
		return property->json.start[0] == 'n';
	return repl_text_equal(repl_xml_attribute(property->element, "null"), "true");
}

/* Each column looks for itself, so this keeps nothing of the other members. */
static const Property *
find_within(const Property *parent, const char *name)
{
	Property *found = palloc0(sizeof(Property));

	found->name = name;
	if (parent->element != NULL)
		found->element =
			repl_xml_child(parent->element, pg_server_to_any(name, (int) strlen(name), PG_UTF8));
	else
		found->json = repl_json_member(require_object(parent->json), name);
	return found->element != NULL || found->json.length > 0 ? found : NULL;
}

const Property *
repl_entity_find(Entity *entity, const List *path)
{
	const Property *found = find_from(entity->properties, linitial(path), &entity->last_found);

	for (int i = 1; i < list_length(path) && found != NULL && !is_null(found); i++)
		found = find_within(found, list_nth(path, i));
	return found;
}

char *
repl_property_text(const Property *property, bool as_json)
{
	if (property == NULL || is_null(property))
		return NULL;
	if (property->element == NULL)
		return as_json ? pnstrdup(property->json.start, property->json.length)
					   : repl_json_text(property->json);
	if (as_json || xmlFirstElementChild(property->element) != NULL)
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_DATA_TYPE),
				errmsg("property \"%s\" cannot be read as a whole from Atom", property->name),
				errhint("Give each of its parts a column with a property such as 'Address/City', "
						"or set the table's format to 'json'."));
	return repl_xml_text(property->element);
}
