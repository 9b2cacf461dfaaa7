/*
 * outlets.c
 *	  Where each outbound table goes, and what it was last sent.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/lsyscache.h"

#include "catalog/outbox.h"
#include "catalog/query.h"

static const char *const state_names[] = {"new", "loading", "open", NULL};

/* The table may have been removed from its flow, which leaves it its description's name. */
Outlet *
repl_outlet_read(int table)
{
	List *rows =
		QUERY("SELECT o.target_schema, o.target_name,"
			  " COALESCE(t.source_schema, o.description::json ->> 'schema', o.target_schema),"
			  " COALESCE(t.source_name, o.description::json ->> 'name', o.target_name),"
			  " s.created, o.server, o.description, o.state, o.shipped, o.layout, o.latest_layout,"
			  " o.is_bare"
			  " FROM replication.outlets o JOIN replication.table_states s USING (table_id)"
			  " LEFT JOIN replication.flow_tables t ON t.id = o.table_id"
			  " WHERE o.table_id = $1::int",
			  repl_number(table));

	if (rows == NIL)
		return NULL;

	char **row = linitial(rows);
	Outlet *outlet = palloc(sizeof(Outlet));

	*outlet = (Outlet){
		.table = {table,
				  row[0],
				  row[1],
				  repl_to_flag(row[11]),
				  {row[2], row[3]},
				  .created = repl_to_flag(row[4])},
		.label = quote_qualified_identifier(row[2], row[3]),
		.server = row[5],
		.description = row[6],
		.state = repl_choice("state", row[7], state_names),
		.shipped = repl_to_number(row[8]),
		.layout = row[9],
		.latest_layout = row[10],
	};
	return outlet;
}

#define NAMES_IN(layout)                                                                           \
	"ARRAY(SELECT c ->> 0 FROM json_array_elements(" layout "::json -> 'columns') c)"

void
repl_outlet_store(const Flow *flow, const SinkTable *table, const char *location)
{
	QUERY("INSERT INTO replication.outlets AS o (table_id, flow_id, server, target_schema,"
		  " target_name, location, layout, latest_layout, is_bare, description, names)"
		  " VALUES ($1::int, $2::int, $3, $4, $5, $6, $7, $7, $8::bool, $9, " NAMES_IN(
			  "$7") ")"
					" ON CONFLICT (table_id) DO UPDATE SET latest_layout = $7, description = $9,"
					" layout = CASE o.state WHEN 'new' THEN $7 ELSE o.layout END,"
					" names = ARRAY(SELECT DISTINCT unnest(o.names || excluded.names))"
					" WHERE o.latest_layout <> $7 OR o.description <> $9",
		  repl_number(table->id), repl_number(flow->id), flow->target, table->schema, table->name,
		  location, repl_layout_to_text(table), repl_flag(table->is_bare),
		  table->description->document);
}

Contest *
repl_outlet_contest(const Flow *flow, int table, const char *location)
{
	List *rows =
		QUERY("SELECT format('%I.%I', t.source_schema, t.source_name), f.name"
			  " FROM replication.outlets o JOIN replication.table_states s USING (table_id)"
			  " JOIN replication.flow_tables t ON t.id = o.table_id"
			  " JOIN replication.flows f ON f.id = t.flow_id"
			  " WHERE o.location = $2 AND (o.server = $1 OR $2 ~ '^[a-z0-9]+://')"
			  " AND o.table_id <> $3::int"
			  " AND f.wanted <> 'dropped' AND s.phase <> 'gone'",
			  flow->target, location, repl_number(table));

	if (rows == NIL)
		return NULL;

	char **row = linitial(rows);
	Contest *contest = palloc(sizeof(Contest));

	*contest = (Contest){table, location, row[0], row[1]};
	return contest;
}

bool
repl_outlet_reuses_name(int table, List *names)
{
	return QUERY(
			   "SELECT 1 FROM replication.outlets WHERE table_id = $1::int AND names && $2::text[]",
			   repl_number(table), repl_texts(names)) != NIL;
}

void
repl_outlet_set_state(int table, OutletState state)
{
	QUERY("UPDATE replication.outlets SET state = $2 WHERE table_id = $1::int", repl_number(table),
		  state_names[state]);
}

void
repl_outlet_store_shipped(int table, int64 parcel, const char *layout)
{
	QUERY("UPDATE replication.outlets SET shipped = $2::int8, layout = COALESCE($3, layout)"
		  " WHERE table_id = $1::int",
		  repl_number(table), repl_number(parcel), layout);
}

/* Types are pg_catalog's, whose OIDs are the same in every release. */
char *
repl_layout_to_text(const SinkTable *table)
{
	const Layout *layout = table->layout;
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfoString(&text, "{\"table\": ");
	escape_json(&text, table->description->id);
	appendStringInfoString(&text, ", \"columns\": [");
	for (int i = 0; i < layout->ncolumns; i++)
	{
		const LayoutColumn *column = &layout->columns[i];

		appendStringInfoString(&text, i > 0 ? ", [" : "[");
		escape_json(&text, column->name);
		appendStringInfo(&text, ", %d, %u, %d, %s, %d]", column->source_id, column->type,
						 column->typmod, column->comparable ? "true" : "false",
						 repl_layout_key_position(layout, i));
	}
	appendStringInfoString(&text, "]}");
	return text.data;
}

Layout *
repl_layout_from_text(const char *text, const char *relative_to)
{
	List *rows =
		QUERY("SELECT c ->> 0,"
			  " CASE WHEN (SELECT $1::json ->> 'table' = $2::json ->> 'table') THEN c ->> 1 END,"
			  " c ->> 2, c ->> 3, c ->> 4, c ->> 5"
			  " FROM jsonb_array_elements($1::jsonb -> 'columns') c",
			  text, relative_to);
	Layout *layout = palloc0(sizeof(Layout));

	layout->columns = palloc0(list_length(rows) * sizeof(LayoutColumn));
	layout->keys = palloc0(list_length(rows) * sizeof(int));
	foreach_item (char *, row, rows)
	{
		LayoutColumn *column = &layout->columns[layout->ncolumns++];
		Oid type = (Oid) repl_to_number(row[2]);
		int key_position = (int) repl_to_number(row[5]);

		*column = (LayoutColumn){.name = row[0],
								 .source_id = (int) repl_to_number(row[1]),
								 .comparable = repl_to_flag(row[4])};
		repl_layout_set_type(column, type, (int32) repl_to_number(row[3]), get_typcollation(type));
		if (key_position >= 0)
		{
			layout->keys[key_position] = row_index;
			layout->nkeys++;
		}
	}
	return layout;
}
