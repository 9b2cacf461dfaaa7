/*
 * events.c
 *	  Fits a table to a source of events, whose rows are JSON documents and a few facts.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_type.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"

#include "flow/modes.h"
#include "flow/route.h"
#include "support/support.h"

static bool
is_json(Oid type)
{
	return getBaseType(type) == JSONBOID || getBaseType(type) == JSONOID;
}

/* Without the column's length or scale, to which a cast would cut the value. */
static char *
field_as(Relation target, Form_pg_attribute column)
{
	const char *name = NameStr(column->attname);
	const char *field = quote_literal_cstr(name);
	Oid type = getBaseType(column->atttypid);
	const char *row_type = format_type_be_qualified(target->rd_rel->reltype);

	/* Given a null for a row, it would check the other columns' nulls against their domains. */
	if (type_is_array(type) || type_is_rowtype(type))
		return psprintf("(pg_catalog.jsonb_populate_record(ROW((NULL::%s).*)::%s, "
						"pg_catalog.jsonb_build_object(%s, " EVENT_COLUMN " -> %s))).%s",
						row_type, row_type, field, field, quote_identifier(name));
	return psprintf(
		is_json(type) ? "NULLIF(" EVENT_COLUMN " -> %s, 'null')::%s"
					  : "(" EVENT_COLUMN " ->> %s)::%s",
		field,
		format_type_extended(type, -1, FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY));
}

/* NULL if the column has none. */
static char *
default_of(Relation target, Form_pg_attribute column)
{
	Node *value = build_column_default(target, column->attnum);

	if (value == NULL)
		return NULL;
	return deparse_expression(value, NIL, false, false);
}

/* A column that is named like one of the source's is that, unless it is an ordinary "message". */
static bool
is_copied(const SourceTable *description, Form_pg_attribute column)
{
	return repl_description_has(description, NameStr(column->attname)) &&
		   (strcmp(NameStr(column->attname), EVENT_COLUMN) != 0 || is_json(column->atttypid));
}

static char *
project_column(Route *route, Shape *shape, Relation target, Form_pg_attribute column)
{
	const char *name = NameStr(column->attname);
	const char *value = field_as(target, column);
	const char *usual = default_of(target, column);

	route->wants_fields = true;
	if (usual == NULL)
		return psprintf("%s AS %s", value, quote_identifier(name));

	/* A key that events need not bring tells no two of them to be the same. */
	if (repl_text_position(shape->fallback_key, name) >= 0)
		shape->fallback_key = NIL;
	return psprintf("CASE WHEN " EVENT_COLUMN " ? %s THEN %s ELSE %s END AS %s",
					quote_literal_cstr(name), value, usual, quote_identifier(name));
}

/* By the origin or the write mode. */
static bool
is_added(const Route *route, const char *name)
{
	Layout added = repl_mode_layout(route->table, &(Layout){.columns = &(LayoutColumn){0}});

	return repl_layout_find(&added, name) >= 0 ||
		   (route->flow->origin != NULL && strcmp(name, ORIGIN_COLUMN) == 0);
}

/* Each column of the target takes the field of its name, or its default where that is missing. */
static char *
projection_by_name(Route *route, Shape *shape)
{
	Relation target = table_open(route->target.relation, AccessShareLock);
	List *items = NIL;

	for (int i = 0; i < RelationGetNumberOfAttributes(target); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(target), i);
		const char *name = NameStr(column->attname);

		if (column->attisdropped || column->attgenerated != '\0' ||
			column->attidentity == ATTRIBUTE_IDENTITY_ALWAYS || is_added(route, name))
			continue;
		items = lappend(items, is_copied(route->feed->table, column)
								   ? pstrdup(quote_identifier(name))
								   : project_column(route, shape, target, column));
	}
	table_close(target, NoLock);
	return repl_text_join(items, ", ", false);
}

void
repl_events_shape(Route *route, Shape *shape)
{
	shape->key_is_place = true;
	route->wants_fields = false;
	if (shape->projection == NULL && OidIsValid(route->target.relation) && !route->target.created)
		shape->projection = projection_by_name(route, shape);
}

static const char *
beginning_of(const Feed *feed)
{
	const TableProgress *progress = &((const Route *) feed->owner)->table->progress;

	return progress->phase == PHASE_REPLICATING || progress->phase == PHASE_HELD ? progress->storage
																				 : NULL;
}

void
repl_events_plan_feed(Route *route)
{
	route->feed->beginning = beginning_of;
	route->feed->skips_backlog = route->table->skips_backlog;
	route->feed->wants_fields = route->wants_fields;
}
