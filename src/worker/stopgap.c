/*
 * stopgap.c
 *	  Reads a column as text while a backlog has values that its new type refuses.
 *
 * The source describes only its present, so the first DDL in a backlog brings all later ones into
 * force.  A table that keeps every version cannot leave the changes in between to a reconcile.  Its
 * description therefore calls the column text, which holds any value, until a review shows that the
 * stream has passed the DDL.  The target follows both steps as it does any change of type.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"

#include "source/document.h"
#include "support/support.h"
#include "worker/stopgap.h"

#define TEXT_KEY CppAsString2(TEXTOID)
/* Without a binary form, so that the cells of any type come as text. */
#define TEXT_TYPE "{\"kind\": \"builtin\", \"schema\": \"pg_catalog\", \"name\": \"text\"}"
#define MARK "\"is_stopgap\": true"
#define NO_MARK "\"is_stopgap\": null" /* of the same length */
#define TEXT_COLUMN "{\"type\": \"" TEXT_KEY "\", \"typmod\": -1, \"collation\": null, " MARK "}"

static Datum
parse_json(const char *text)
{
	return PointerGetDatum(repl_document_parse(text));
}

static Datum
path_to(const char *member, const char *element)
{
	Datum steps[] = {CStringGetTextDatum(member), CStringGetTextDatum(element)};

	return PointerGetDatum(construct_array(steps, 2, TEXTOID, -1, false, TYPALIGN_INT));
}

static SourceTable *
with_text_at(const SourceTable *description, int position)
{
	Datum document = parse_json(description->document);
	Datum path = path_to("columns", psprintf("%d", position));
	Datum column =
		DirectFunctionCall2(jsonb_concat, DirectFunctionCall2(jsonb_extract_path, document, path),
							parse_json(TEXT_COLUMN));

	document = DirectFunctionCall4(jsonb_set, document, path, column, BoolGetDatum(true));
	document = DirectFunctionCall4(jsonb_set, document, path_to("types", TEXT_KEY),
								   parse_json(TEXT_TYPE), BoolGetDatum(true));
	return repl_description_parse(repl_value_text(JSONBOID, document));
}

static bool
has_stopgap(const SourceTable *description)
{
	return strstr(description->document, MARK) != NULL;
}

SourceTable *
repl_stopgap_carry_over(const SourceTable *before, SourceTable *now)
{
	if (!has_stopgap(before) || strcmp(before->id, now->id) != 0)
		return now;

	List *columns = repl_document_objects(&repl_document_parse(before->document)->root, "columns");

	foreach_item (JsonbContainer, column, columns)
	{
		int position = repl_description_position(now, before->columns[column_index].id);

		if (position >= 0 && repl_document_flag(column, "is_stopgap"))
			now = with_text_at(now, position);
	}
	return now;
}

static bool
is_text(const SourceColumn *column)
{
	return column->type->kind == SOURCE_TYPE_BUILTIN && strcmp(column->type->name, "text") == 0;
}

/* Only PostgreSQL's streams give a change with the types of its own time. */
static bool
keeps_versions(const Run *run, const FlowTable *table)
{
	return (table->write_mode == WRITE_APPEND || table->write_mode == WRITE_HISTORY) &&
		   repl_table_streams(table) && !table->reads_events && !run->source->ids_are_names &&
		   !run->flow->sap_dictionary && run->flow->origin == NULL;
}

bool
repl_stopgap_may_be_due(const Run *run, const FlowTable *table)
{
	return keeps_versions(run, table) && table->progress.phase == PHASE_PENDING &&
		   table->progress.intact;
}

bool
repl_stopgap_may_help(const Run *run, const Route *route, const char *column)
{
	const SourceTable *description = route->feed->table;
	int position = column == NULL ? -1 : repl_description_find(description, column);

	return position >= 0 && !is_text(&description->columns[position]) &&
		   repl_stopgap_may_be_due(run, route->table);
}

static bool
is_retyped(const SourceTable *before, const SourceColumn *column)
{
	int position = repl_description_position(before, column->id);

	return position >= 0 && (before->columns[position].typmod != column->typmod ||
							 strcmp(before->columns[position].type->name, column->type->name) != 0);
}

bool
repl_stopgap_begin(Run *run, Route *route, const char *column, bool if_retyped)
{
	FlowTable *table = route->table;
	const SourceTable *before = route->feed->table;

	if (column == NULL || !keeps_versions(run, table))
		return false;

	SourceTable *now = repl_source_describe(run->source, table->source);

	if (now == NULL || strcmp(now->id, before->id) != 0)
		return false;
	now = repl_stopgap_carry_over(before, now);

	int position = repl_description_find(now, column);

	if (position < 0 || is_text(&now->columns[position]) ||
		(if_retyped && !is_retyped(before, &now->columns[position])))
		return false;
	repl_event(run->flow, table->label, "schema change",
			   psprintf("column \"%s\" is read as text until the backlog is applied, since its new "
						"type refuses an earlier value",
						column));
	repl_follow_table(run, table, route, with_text_at(now, position));
	return true;
}

void
repl_stopgaps_end(Run *run)
{
	foreach_item (Route, route, run->routes)
	{
		if (!has_stopgap(route->feed->table))
			continue;

		char *document = MemoryContextStrdup(route->context, route->feed->table->document);

		for (char *mark; (mark = strstr(document, MARK)) != NULL;)
			memcpy(mark, NO_MARK, sizeof(NO_MARK) - 1);
		route->table->description = route->feed->table->document = document;
		route->feed->table->fingerprint = "";
	}
}
