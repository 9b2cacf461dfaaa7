/*
 * page.h
 *	  The entities in an OData reply, whether it is JSON of V2 or V4, or Atom.
 */
#ifndef REPL_HTTP_PAGE_H
#define REPL_HTTP_PAGE_H

#include "transport/json.h"
#include "source/http/xml.h"

/* Has either a JSON value or an element. */
typedef struct Property
{
	const char *name;
	Json json;
	xmlNode *element;
} Property;

typedef struct Entity
{
	const char *id; /* a URL, or NULL */
	bool deleted;
	List *properties;
	int last_found; /* columns tend to be in the order of the properties */
} Entity;

typedef struct ODataPage
{
	const char *next_link; /* both may be NULL, or relative to the reply's address */
	const char *delta_link;
	bool is_v2;
	bool is_atom;

	/* What is left to read. */
	JsonCursor *entities;
	JsonCursor *tombstones;
	xmlNode *element;
} ODataPage;

/* The page lives in the current memory context, and points into the reply. */
extern ODataPage *repl_page_open(const Reply *reply);
/* May reset the current memory context, which must not be the page's. */
extern bool repl_page_next(ODataPage *page, Entity *entity);
/* For a reply that is a single entity. */
extern Entity repl_page_entity(const Reply *reply);

/* NULL if the entity does not mention it.  Below a null, the null is returned. */
extern const Property *repl_entity_find(Entity *entity, const List *path);
/* NULL for a null, or no property.  "as_json" gives a string its quotes. */
extern char *repl_property_text(const Property *property, bool as_json);

#endif /* REPL_HTTP_PAGE_H */
