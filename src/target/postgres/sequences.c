/*
 * sequences.c
 *	  Moves the other side's sequences past the source's, for a cut-over to it.
 */
#include "postgres.h"

#include "target/postgres/pg_sink.h"
#include "target/postgres/remote.h"
#include "target/table/ddl/portable.h"

static List *
add_answers(List *names, PgSink *sink, const char *query)
{
	Answer *answer = repl_remote_query(sink, query);

	for (int i = 0; i < answer->rows; i++)
		names = lappend(names, repl_pg_text(answer, i, 0));
	return names;
}

static List *
add_sequences_of(List *names, PgSink *sink, const SinkTable *table, int source_column)
{
	const char *relation =
		psprintf("%s::regclass", repl_pg_literal(repl_ddl_qualify(table->schema, table->name)));

	for (int i = 0; i < table->layout->ncolumns; i++)
	{
		const LayoutColumn *column = &table->layout->columns[i];
		const char *number =
			psprintf("(SELECT attnum FROM pg_attribute WHERE attrelid = %s AND attname = %s)",
					 relation, repl_pg_literal(column->name));

		if (column->source_id == source_column)
			names = add_answers(names, sink, repl_ddl_sequences_sql(relation, number));
	}
	return names;
}

static List *
add_namesake(List *names, PgSink *sink, const char *schema, const char *name)
{
	return add_answers(
		names, sink,
		psprintf("SELECT seqrelid::regclass FROM pg_sequence WHERE seqrelid = to_regclass(%s)"
				 " AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass"
				 "   AND objid = seqrelid AND refclassid = classid AND deptype IN ('a', 'i'))",
				 repl_pg_literal(repl_ddl_qualify(schema, name))));
}

bool
repl_pg_sink_inherit_sequence(Sink *base, List *tables, const SourceSequence *sequence,
							  const char *schema)
{
	PgSink *sink = (PgSink *) base;
	List *names = add_namesake(NIL, sink, schema, sequence->name.name);

	foreach_item (SequenceUse, use, sequence->uses)
		foreach_item (SinkTable, table, tables)
			if (strcmp(table->description->id, use->by.table) == 0)
				names = add_sequences_of(names, sink, table, use->by.column);
	foreach_item (char, name, names)
		repl_remote_run(
			sink, repl_ddl_advance_sql(name, sequence, false),
			psprintf("The role of the user mapping must be able to read and set %s.", name));
	return names != NIL;
}
