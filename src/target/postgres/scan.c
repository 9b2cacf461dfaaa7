/*
 * scan.c
 *	  Reads rows back from the other side, in the layout's types.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "source/postgres/copy.h"
#include "target/postgres/passage.h"
#include "transform/decode.h"

typedef struct Reading
{
	MemoryContext context;
	const Layout *layout;
	const Passage *passages;
	Decoder *decoders;
	Row *row;
} Reading;

static Reading
plan_reading(const Layout *layout, const Passage *passages)
{
	Reading reading = {CurrentMemoryContext, layout, passages,
					   palloc(layout->ncolumns * sizeof(Decoder)), repl_row_create(layout)};

	for (int i = 0; i < layout->ncolumns; i++)
		repl_decoder_init(&reading.decoders[i],
						  &(LocalType){layout->columns[i].type, -1, .stand_in = false},
						  GetDatabaseEncoding(), psprintf("target column %s", passages[i].name));
	return reading;
}

static void
decode_row(Reading *reading, Wire *wire)
{
	Row *row = reading->row;

	for (int i = 0; i < reading->layout->ncolumns; i++)
	{
		Cell cell = wire_cell(wire, reading->passages[i].is_text ? CELL_TEXT : CELL_BINARY);

		row->nulls[i] = cell.state == CELL_NULL || wire->broken;
		if (!row->nulls[i] && !repl_decode_quickly(&reading->decoders[i], &cell, &row->values[i]))
			row->values[i] = repl_decode_slowly(&reading->decoders[i], &cell, reading->context);
	}
	row->basis = wire_cell(wire, CELL_BINARY).state == CELL_NULL ? 0 : BASIS_OF_STRAY;
}

void
repl_remote_read(Connection *connection, const Layout *layout, const Passage *passages,
				 const char *query, RowCallback callback, void *arg)
{
	Reading reading = plan_reading(layout, passages);
	MemoryContext per_row = repl_context_create(CurrentMemoryContext, "replication remote row");
	Wire wire;

	repl_pg_send(connection, psprintf("COPY (%s) TO STDOUT (FORMAT binary)", query));
	for (CopyOut copy = repl_pg_copy_begin(connection, layout->ncolumns + 1);
		 repl_pg_copy_next(&copy, &wire);)
	{
		MemoryContextSwitchTo(per_row);
		decode_row(&reading, &wire);
		MemoryContextSwitchTo(reading.context);
		if (unlikely(!wire_is_done(&wire)))
			repl_pg_fail_protocol(connection->endpoint, "a malformed row");
		callback(arg, reading.row);
		MemoryContextReset(per_row);
	}
	MemoryContextDelete(per_row);
}

/* An array of the text of one column's values. */
static char *
texts_sql(const LayoutColumn *column, int position, const List *rows)
{
	List *texts = NIL;
	Oid output;
	bool is_varlena;

	getTypeOutputInfo(column->type, &output, &is_varlena);
	foreach_item (Row, row, rows)
		texts = lappend(texts, OidOutputFunctionCall(output, row->values[position]));
	return repl_pg_array(texts, "text");
}

/* A key that the column could not hold must find nothing, so such a column is cast to ours. */
const char *
repl_remote_keys_condition(const Layout *layout, const Passage *passages, const List *keys)
{
	List *arrays = NIL;
	List *names = NIL;
	List *matches = NIL;

	if (keys == NIL)
		return "true";
	for (int i = 0; i < layout->nkeys; i++)
	{
		const Passage *passage = &passages[layout->keys[i]];
		const char *value = psprintf("s.k%d::%s", i, passage->type);

		arrays = lappend(arrays, texts_sql(passage->column, layout->keys[i], keys));
		names = lappend(names, psprintf("k%d", i));
		matches = lappend(matches, passage->is_exact
									   ? repl_passage_match(passage, value)
									   : psprintf("%s = %s", repl_passage_stored(passage), value));
	}
	return psprintf("EXISTS (SELECT FROM unnest(%s) s (%s) WHERE %s)",
					repl_text_join(arrays, ", ", false), repl_text_join(names, ", ", false),
					repl_text_join(matches, " AND ", false));
}

static char *
rows_query(const Layout *layout, const Passage *passages, const RemoteTable *remote)
{
	const char *misread = repl_passages_misread(passages, layout->ncolumns, false);
	List *values = NIL;

	for (int i = 0; i < layout->ncolumns; i++)
		values =
			lappend(values, repl_passage_wire(&passages[i], repl_passage_stored(&passages[i])));
	values = lappend(values, psprintf("nullif(%s, false)", misread != NULL ? misread : "false"));
	return psprintf("SELECT %s FROM %s t", repl_text_join(values, ", ", false), remote->rows);
}

RemoteTable *
repl_remote_inspect_for_scan(PgSink *sink, const SinkTable *table)
{
	RemoteTable *remote = repl_remote_inspect(sink, table);

	if (remote == NULL)
		repl_remote_fail_gap(sink, table, "It no longer exists.");
	repl_remote_check_columns(sink, table, remote);
	return remote;
}

void
repl_remote_scan(Sink *base, const SinkTable *table, List *keys, RowCallback callback, void *arg)
{
	PgSink *sink = (PgSink *) base;
	const Layout *layout = table->layout;
	RemoteTable *remote = repl_remote_inspect_for_scan(sink, table);
	Passage *passages = repl_passages_plan(sink, table, remote);
	const char *query = psprintf("%s WHERE %s", rows_query(layout, passages, remote),
								 repl_remote_keys_condition(layout, passages, keys));

	repl_remote_read(repl_remote_reader(sink), layout, passages, query, callback, arg);
}
