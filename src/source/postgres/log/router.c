/*
 * router.c
 *	  Turns messages about leaves into events about feeds.
 *
 * A leaf may belong to no feed, to one, or to several.  The feeds may be replaced between any two
 * events, also of one message, so what each has been told is kept by the id of its table.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "source/postgres/log/log.h"
#include "support/support.h"

/* What a feed has been told about a layout that differs from its description. */
typedef enum Told
{
	TOLD_NOTHING,
	TOLD_LAYOUT,
	TOLD_UNSEEN
} Told;

/* From a leaf to one feed. */
typedef struct Route
{
	Feed *feed;
	Oid table;
	char *fingerprint;
	Mapping *mapping;
	Told told;
	uint64 served;		/* number of the last message that it is done with */
	uint64 last_unseen; /* transaction of the last EVENT_UNSEEN */
} Route;

typedef struct KnownLeaf
{
	Oid id;				   /* hash key */
	MemoryContext context; /* holds the columns, and the routes' context */
	int ncolumns;
	PgoutputColumn *columns;
	MemoryContext routes_context;
	List *routes;
	uint64 generation; /* of the feeds that the routes lead to */
} KnownLeaf;

struct Router
{
	MemoryContext context;
	const Endpoint *endpoint;
	HTAB *leaves;
	List *feeds;
	uint64 generation;

	const PgoutputMessage *message;
	uint64 number;
	KnownLeaf *leaf; /* that the last relation or change message was about */
	List *truncated; /* oids of the leaves of a truncate message */
	List *unserved;	 /* oids of the tables that have yet to hear of it */
};

Router *
repl_router_create(const Endpoint *endpoint)
{
	Router *router = palloc0(sizeof(Router));
	HASHCTL control = {
		.keysize = sizeof(Oid), .entrysize = sizeof(KnownLeaf), .hcxt = CurrentMemoryContext};

	router->context = CurrentMemoryContext;
	router->endpoint = endpoint;
	router->leaves =
		hash_create("replication leaves", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	return router;
}

void
repl_router_set_feeds(Router *router, List *feeds)
{
	MemoryContext caller = MemoryContextSwitchTo(router->context);

	list_free(router->feeds);
	router->feeds = list_copy(feeds);
	router->generation++;
	MemoryContextSwitchTo(caller);
}

static bool
has_leaf(const Feed *feed, Oid id)
{
	foreach_item (Leaf, leaf, repl_pg_facts(feed->table)->leaves)
		if (leaf->id == id)
			return true;
	return false;
}

/* Nobody has yet decided on a column that the description lacks. */
static bool
shows_all(const Feed *feed, const PgoutputMessage *message)
{
	for (int i = 0; i < message->ncolumns; i++)
		if (repl_description_find(feed->table, message->columns[i].name) < 0)
			return false;
	return !feed->hides_values;
}

/* The source still sends the earlier changes of a table that has left the flow. */
bool
repl_router_may_hide(const Router *router, const PgoutputMessage *message)
{
	bool is_fed = false;

	foreach_item (Feed, feed, router->feeds)
	{
		if (!has_leaf(feed, message->relation))
			continue;
		if (!shows_all(feed, message))
			return true;
		is_fed = true;
	}
	return !is_fed;
}

static Route *
create_route(const KnownLeaf *leaf, Feed *feed)
{
	Route *route = palloc0(sizeof(Route));

	route->feed = feed;
	route->table = repl_pg_facts(feed->table)->id;
	route->fingerprint = pstrdup(feed->table->fingerprint);
	route->mapping = repl_mapping_create(feed, leaf->columns, leaf->ncolumns);
	foreach_item (Route, earlier, leaf->routes)
	{
		if (earlier->table != route->table)
			continue;
		route->served = earlier->served;
		route->told = strcmp(earlier->fingerprint, route->fingerprint) == 0
						  ? earlier->told
						  : Min(earlier->told, TOLD_LAYOUT);
	}
	return route;
}

static void
renew_routes(const Router *router, KnownLeaf *leaf)
{
	MemoryContext context =
		AllocSetContextCreate(leaf->context, "replication routes", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	List *routes = NIL;

	foreach_item (Feed, feed, router->feeds)
		if (has_leaf(feed, leaf->id))
			routes = lappend(routes, create_route(leaf, feed));
	MemoryContextSwitchTo(caller);
	if (leaf->routes_context != NULL)
		MemoryContextDelete(leaf->routes_context);
	leaf->routes_context = context;
	leaf->routes = routes;
	leaf->generation = router->generation;
}

static PgoutputColumn *
copy_columns(const Router *router, const PgoutputMessage *message)
{
	PgoutputColumn *columns = palloc(message->ncolumns * sizeof(PgoutputColumn));

	for (int i = 0; i < message->ncolumns; i++)
	{
		const char *name = message->columns[i].name;

		columns[i] = message->columns[i];
		columns[i].name =
			pstrdup(pg_any_to_server(name, (int) strlen(name), router->endpoint->encoding));
	}
	return columns;
}

static bool
has_columns(const KnownLeaf *leaf, const PgoutputColumn *columns, int ncolumns)
{
	if (leaf->ncolumns != ncolumns)
		return false;
	for (int i = 0; i < ncolumns; i++)
	{
		const PgoutputColumn *known = &leaf->columns[i];

		if (strcmp(known->name, columns[i].name) != 0 || known->type != columns[i].type ||
			known->typmod != columns[i].typmod || known->in_identity != columns[i].in_identity)
			return false;
	}
	return true;
}

/* The source repeats itself after every ANALYZE and the like, which must not count as news. */
static KnownLeaf *
learn_leaf(Router *router, const PgoutputMessage *message)
{
	MemoryContext context =
		AllocSetContextCreate(router->context, "replication leaf", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	PgoutputColumn *columns = copy_columns(router, message);
	bool known;

	MemoryContextSwitchTo(caller);

	KnownLeaf *leaf = hash_search(router->leaves, &message->relation, HASH_ENTER, &known);

	if (known && has_columns(leaf, columns, message->ncolumns))
	{
		MemoryContextDelete(context);
		return leaf;
	}
	if (known)
		MemoryContextDelete(leaf->context);
	*leaf = (KnownLeaf){.id = message->relation,
						.context = context,
						.ncolumns = message->ncolumns,
						.columns = columns};
	return leaf;
}

static KnownLeaf *
leaf_of_change(const Router *router, const PgoutputMessage *message)
{
	KnownLeaf *leaf = router->leaf;

	if (leaf == NULL || leaf->id != message->relation)
		leaf = hash_search(router->leaves, &message->relation, HASH_FIND, NULL);
	if (leaf == NULL || (message->old.present && message->old.ncells != leaf->ncolumns) ||
		(message->new.present && message->new.ncells != leaf->ncolumns))
		repl_pg_fail_protocol(router->endpoint, "a change that fits no table that it announced");
	return leaf;
}

static int
count_truncated_leaves(const Router *router, const TableFacts *facts)
{
	int count = 0;

	foreach_item (Leaf, leaf, facts->leaves)
		count += list_member_oid(router->truncated, leaf->id);
	return count;
}

static void
accept_truncate(Router *router, const PgoutputMessage *message)
{
	MemoryContext caller = MemoryContextSwitchTo(router->context);

	for (int i = 0; i < message->ntruncated; i++)
		router->truncated = lappend_oid(router->truncated, repl_pgoutput_truncated(message, i));
	foreach_item (Feed, feed, router->feeds)
		if (count_truncated_leaves(router, repl_pg_facts(feed->table)) > 0)
			router->unserved = lappend_oid(router->unserved, repl_pg_facts(feed->table)->id);
	MemoryContextSwitchTo(caller);
}

void
repl_router_accept(Router *router, const PgoutputMessage *message)
{
	router->message = message;
	router->number++;
	if (message->kind == PGOUTPUT_CHANGE)
		router->leaf = leaf_of_change(router, message);
	else if (message->kind == PGOUTPUT_RELATION)
		router->leaf = learn_leaf(router, message);
	else
		accept_truncate(router, message);
}

static bool
announce(SourceEvent *event, SourceEventKind kind, Feed *feed)
{
	*event = (SourceEvent){.kind = kind, .feed = feed, .stamp = event->stamp};
	return true;
}

/* No event tells which rows the truncation of only some partitions took. */
static bool
next_truncation(Router *router, SourceEvent *event)
{
	while (router->unserved != NIL)
	{
		Oid table = linitial_oid(router->unserved);

		router->unserved = list_delete_first(router->unserved);
		foreach_item (Feed, feed, router->feeds)
		{
			const TableFacts *facts = repl_pg_facts(feed->table);

			if (facts->id != table)
				continue;

			bool whole = count_truncated_leaves(router, facts) == list_length(facts->leaves);

			announce(event, whole ? EVENT_CHANGE : EVENT_UNSEEN, feed);
			event->change = CHANGE_TRUNCATE;
			return true;
		}
	}
	list_free(router->truncated);
	router->truncated = NIL;
	return false;
}

static bool
announce_unseen(Route *route, SourceEvent *event)
{
	route->last_unseen = event->stamp.transaction;
	return announce(event, EVENT_UNSEEN, route->feed);
}

/* False if the route has no more events for this message. */
static bool
serve(const Router *router, Route *route, SourceEvent *event)
{
	bool is_change = router->message->kind == PGOUTPUT_CHANGE;

	if (unlikely(route->told != TOLD_UNSEEN && !repl_mapping_is_exact(route->mapping)))
	{
		if (route->told == TOLD_NOTHING)
		{
			route->told = TOLD_LAYOUT;
			return announce(event, EVENT_LAYOUT, route->feed);
		}
		if (is_change)
		{
			route->told = TOLD_UNSEEN;
			return announce_unseen(route, event);
		}
	}
	route->served = router->number;
	if (!is_change)
		return false;
	announce(event, EVENT_CHANGE, route->feed);
	if (likely(repl_mapping_apply(route->mapping, router->message, event)))
		return true;
	return route->last_unseen != event->stamp.transaction && announce_unseen(route, event);
}

bool
repl_router_next(Router *router, SourceEvent *event)
{
	if (unlikely(router->message->kind == PGOUTPUT_TRUNCATE))
		return next_truncation(router, event);
	if (unlikely(router->leaf->generation != router->generation))
		renew_routes(router, router->leaf);
	foreach_item (Route, route, router->leaf->routes)
		if (route->served != router->number && serve(router, route, event))
			return true;
	return false;
}
