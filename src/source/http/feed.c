/*
 * feed.c
 *	  The items of an RSS 0.9x, 1.0 or 2.0 feed, or the entries of an Atom feed, as rows.
 *
 * Each row has an id of its own that does not depend on its place in the feed.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "parser/scansup.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

#include "source/http/feed_date.h"
#include "source/http/reader.h"
#include "source/http/xml.h"
#include "support/support.h"

const char repl_feed_columns[] =
	"id pg_catalog.text NOT NULL, title pg_catalog.text, link pg_catalog.text, "
	"author pg_catalog.text, published timestamp with time zone, published_offset interval, "
	"updated timestamp with time zone, updated_offset interval, summary pg_catalog.text, "
	"content pg_catalog.text, categories pg_catalog.text[], enclosure pg_catalog.text";

typedef struct FeedItem
{
	xmlNode *element;
	char *id;
	uint64 digest; /* of what it says */
	bool shares_id;
	bool is_repeat;
} FeedItem;

typedef struct FeedReader
{
	Reader base;
	bool fetched;
	List *items;
	size_t id_bytes;
	int position;
} FeedReader;

/* Feeds may choose other prefixes for these. */
static const struct
{
	const char *prefix;
	const char *address;
} namespaces[] = {
	{"atom", ATOM_NAMESPACE},
	{"content", "http://purl.org/rss/1.0/modules/content/"},
	{"dc", "http://purl.org/dc/elements/1.1/"},
	{"dcterms", "http://purl.org/dc/terms/"},
	{"itunes", "http://www.itunes.com/dtds/podcast-1.0.dtd"},
	{"media", "http://search.yahoo.com/mrss/"},
};

static bool
is_in(const xmlNode *element, const char *prefix)
{
	for (size_t i = 0; i < lengthof(namespaces); i++)
		if (strcmp(repl_xml_namespace(element), namespaces[i].address) == 0)
			return strcmp(prefix, namespaces[i].prefix) == 0;
	return element->ns != NULL && xmlStrEqual(element->ns->prefix, BAD_CAST prefix);
}

/* A name without a prefix is in the namespace of the parent, so "title" is not media:title. */
static bool
matches(const xmlNode *element, const char *name)
{
	const char *colon = strchr(name, ':');

	if (colon == NULL)
		return xmlStrcasecmp(element->name, BAD_CAST name) == 0 &&
			   strcmp(repl_xml_namespace(element), repl_xml_namespace(element->parent)) == 0;
	/* An undeclared prefix stays part of the name. */
	return repl_xml_is(element, name) ||
		   (repl_xml_is(element, colon + 1) && is_in(element, pnstrdup(name, colon - name)));
}

static xmlNode *
child(xmlNode *parent, const char *name)
{
	foreach_element (element, parent)
		if (matches(element, name))
			return element;
	return NULL;
}

/* NULL if nothing is left. */
static char *
trim(char *text)
{
	if (text == NULL)
		return NULL;
	char *end = text + strlen(text);

	while (end > text && scanner_isspace(end[-1]))
		*--end = '\0';
	while (scanner_isspace(*text))
		text++;
	return *text != '\0' ? text : NULL;
}

/* Markup stays markup, whether the feed escaped it or not. */
static char *
text_of(xmlNode *element)
{
	xmlNode *inner = xmlFirstElementChild(element);

	if (inner == NULL)
		return trim(repl_xml_text(element));
	if (repl_text_equal(repl_xml_attribute(element, "type"), "xhtml") && repl_xml_is(inner, "div"))
		element = inner;
	return trim(repl_xml_markup(element));
}

/* The text of the first of the elements, named with blanks between, that has any. */
static char *
first_text(xmlNode *item, const char *names)
{
	char *rest;
	char *text = NULL;

	for (char *name = strtok_r(pstrdup(names), " ", &rest); name != NULL && text == NULL;
		 name = strtok_r(NULL, " ", &rest))
		text = text_of(child(item, name));
	return text;
}

static char *
link_of(xmlNode *item)
{
	char *link = repl_xml_link(item, first_text(item, "link"));
	xmlNode *guid = child(item, "guid");

	if (link == NULL)
		link = repl_xml_related(item, "alternate");
	if (link != NULL || repl_text_equal(repl_xml_attribute(guid, "isPermaLink"), "false"))
		return link;
	link = text_of(guid);
	return link != NULL && strncmp(link, "http", 4) == 0 ? link : NULL;
}

/* An Atom entry without an author has the feed's. */
static char *
author_of(xmlNode *item)
{
	xmlNode *author = child(item, "author");

	if (author == NULL && repl_xml_is(item, "entry"))
		author = child(item->parent, "author");
	if (xmlFirstElementChild(author) != NULL)
		return first_text(author, "name email");
	return first_text(item, "author dc:creator itunes:author");
}

static char *
categories_of(xmlNode *item)
{
	ArrayBuildState *terms = initArrayResult(TEXTOID, CurrentMemoryContext, false);

	foreach_element (element, item)
	{
		if (!matches(element, "category") && !matches(element, "dc:subject"))
			continue;
		char *term = trim(repl_xml_attribute(element, "term"));

		if (term != NULL || (term = text_of(element)) != NULL)
			accumArrayResult(terms, CStringGetTextDatum(term), false, TEXTOID,
							 CurrentMemoryContext);
	}
	return OidOutputFunctionCall(F_ARRAY_OUT, makeArrayResult(terms, CurrentMemoryContext));
}

static char *
enclosure_of(xmlNode *item)
{
	char *url = trim(repl_xml_attribute(child(item, "enclosure"), "url"));

	return url != NULL ? repl_xml_link(item, url) : repl_xml_related(item, "enclosure");
}

#define PUBLISHED "pubDate published issued dc:date dcterms:issued atom:published"
#define UPDATED "updated modified atom:updated dcterms:modified"
#define SUMMARY "description summary dc:description"
#define CONTENT "content:encoded content"

/* Each is found by a function, or else is the first of some elements. */
static const struct
{
	const char *property;
	char *(*find)(xmlNode *item);
	const char *elements;
	bool is_offset;
} fields[] = {
	{"title", .elements = "title dc:title"},
	{"link", .find = link_of},
	{"author", .find = author_of},
	{"published", .elements = PUBLISHED},
	{"published_offset", .elements = PUBLISHED, .is_offset = true},
	{"updated", .elements = UPDATED},
	{"updated_offset", .elements = UPDATED, .is_offset = true},
	{"summary", .elements = SUMMARY},
	{"content", .elements = CONTENT},
	{"categories", .find = categories_of},
	{"enclosure", .find = enclosure_of},
};

/* Any other property is a path of elements that may end in an @attribute. */
static char *
follow_path(xmlNode *element, const List *path)
{
	foreach_item (char, step, path)
	{
		if (step[0] == '@')
			return trim(repl_xml_attribute(element, step + 1));
		element = child(element, step);
	}
	return text_of(element);
}

static char *
value_of(const FeedItem *item, const HttpColumn *column)
{
	if (column->key)
		return item->id;
	for (size_t i = 0; i < lengthof(fields); i++)
	{
		if (strcmp(fields[i].property, column->property) != 0)
			continue;
		if (fields[i].find != NULL)
			return fields[i].find(item->element);
		char *text = first_text(item->element, fields[i].elements);

		return text != NULL && fields[i].is_offset ? repl_feed_date(text).offset : text;
	}
	return follow_path(item->element, column->path);
}

static uint64
digest_of(xmlNode *element)
{
	const char *parts[] = {"title", PUBLISHED, UPDATED, SUMMARY, CONTENT};
	uint64 digest = 0;

	for (size_t i = 0; i < lengthof(parts); i++)
	{
		const char *text = first_text(element, parts[i]);

		if (text != NULL)
			digest = repl_text_hash(text, digest);
	}
	return digest;
}

/* A long xml:base would be repeated in every id that is a relative link. */
static char *
keep_id(FeedReader *reader, const char *id)
{
	reader->id_bytes += strlen(id);
	if (reader->id_bytes / 1024 > (size_t) reader->base.table->server->max_reply_kb)
		repl_http_malformed("The ids of its items take more than max_reply_size.");
	return MemoryContextStrdup(reader->base.context, id);
}

static FeedItem *
identify(FeedReader *reader, xmlNode *element)
{
	FeedItem *item = MemoryContextAllocZero(reader->base.context, sizeof(FeedItem));
	char *id = first_text(element, "guid id");

	if (id == NULL)
		id = trim(repl_xml_attribute(element, "about"));
	if (id == NULL)
		id = link_of(element);
	if (id == NULL)
		id = enclosure_of(element);
	item->element = element;
	item->id = keep_id(reader, id != NULL ? id : "");
	item->shares_id = id == NULL;
	item->digest = digest_of(element);
	return item;
}

static int
compare_items(const ListCell *left, const ListCell *right)
{
	const FeedItem *a = lfirst(left);
	const FeedItem *b = lfirst(right);
	int order = strcmp(a->id, b->id);

	return order != 0 ? order : (a->digest > b->digest) - (a->digest < b->digest);
}

/* Different items with one id, or none, get their digests added; equal ones count once. */
static void
separate_ids(List *items)
{
	List *sorted = list_copy(items);

	list_sort(sorted, compare_items);
	for (int i = 1; i < list_length(sorted); i++)
	{
		FeedItem *before = list_nth(sorted, i - 1);
		FeedItem *item = list_nth(sorted, i);

		if (strcmp(before->id, item->id) != 0)
			continue;
		/* Of equal items the last is kept, and it learns what the others have. */
		before->is_repeat = before->digest == item->digest;
		item->shares_id = before->shares_id |= !before->is_repeat;
	}
	foreach_item (FeedItem, item, items)
		if (item->shares_id)
			item->id = psprintf("%s#%016llx", item->id, (unsigned long long) item->digest);
}

static xmlNode *
parent_of_items(xmlNode *root)
{
	xmlNode *channel = repl_xml_child(root, "channel");

	if (repl_xml_is(root, "feed"))
		return root;
	if (channel == NULL)
		repl_http_malformed("It is XML, but neither RSS nor Atom.");
	/* RSS 1.0 has them beside the channel. */
	return repl_xml_child(root, "item") != NULL ? root : channel;
}

static void
fetch_items(FeedReader *reader)
{
	const HttpTable *table = reader->base.table;
	MemoryContext caller = MemoryContextSwitchTo(reader->base.context);
	Url url = repl_url_below(&table->server->url, table->path);
	Reply reply = repl_client_get(reader->base.client, &url,
								  list_make1("Accept: application/atom+xml, application/rss+xml, "
											 "application/xml;q=0.9, */*;q=0.5"));

	repl_client_require_success(reader->base.client, &reply);
	foreach_element (element, parent_of_items(repl_xml_parse(&reply)))
	{
		if (!repl_xml_is(element, "item") && !repl_xml_is(element, "entry"))
			continue;
		CHECK_FOR_INTERRUPTS();
		MemoryContextSwitchTo(reader->base.row_context);
		FeedItem *item = identify(reader, element);

		MemoryContextSwitchTo(reader->base.context);
		MemoryContextReset(reader->base.row_context);
		reader->items = lappend(reader->items, item);
	}
	separate_ids(reader->items);
	reader->fetched = true;
	MemoryContextSwitchTo(caller);
}

static void
set_row(Reader *reader, const FeedItem *item)
{
	foreach_item (HttpColumn, column, reader->table->columns)
	{
		if (!column->wanted)
			continue;
		reader->column = column;
		char *text = value_of(item, column);

		if (text != NULL && TypeCategory(column->base_type) == TYPCATEGORY_DATETIME)
			text = repl_feed_date(text).moment;
		repl_reader_set(reader, column, text);
	}
}

static bool
next_row(Reader *base)
{
	FeedReader *reader = (FeedReader *) base;

	if (!reader->fetched)
		fetch_items(reader);
	while (reader->position < list_length(reader->items))
	{
		const FeedItem *item = list_nth(reader->items, reader->position++);

		if (!item->is_repeat)
		{
			set_row(base, item);
			return true;
		}
	}
	return false;
}

Reader *
repl_feed_read(const HttpTable *table)
{
	return repl_reader_create(table, sizeof(FeedReader), next_row);
}
