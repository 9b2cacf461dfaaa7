/*
 * strays.c
 *	  Removes the rows that others have written, and that no change of ours could single out.
 *
 * We find rows by their key, in our types.  So a delete would take both of two rows that share a
 * key, and would miss one whose key only reads like ours, as 1.2 does like 1.
 */
#include "postgres.h"

#include "target/postgres/passage.h"

static void
remove_doubles(PgSink *sink, const Layout *layout, const Passage *passages, const char *rows,
			   const char *among)
{
	List *parts = NIL;

	for (int i = 0; i < layout->nkeys; i++)
		parts = lappend(parts, repl_passage_identity(&passages[layout->keys[i]]));

	const char *key = repl_text_join(parts, ", ", false);

	repl_remote_query(sink,
					  psprintf("DELETE FROM %s WHERE (tableoid, ctid) IN (SELECT leaf, place"
							   " FROM (SELECT tableoid, ctid, row_number() OVER (PARTITION BY %s)"
							   "   FROM %s t WHERE num_nulls(%s) = 0 AND %s) t (leaf, place, copy)"
							   " WHERE copy > 1)",
							   rows, key, rows, key, among));
}

void
repl_remote_remove_strays(Sink *base, const SinkTable *table, List *keys)
{
	PgSink *sink = (PgSink *) base;
	const Layout *layout = table->layout;
	RemoteTable *remote = repl_remote_inspect_for_scan(sink, table);
	Passage *passages = repl_passages_plan(sink, table, remote);
	const char *misread = repl_passages_misread(passages, layout->ncolumns, true);
	bool may_have_doubles = layout->nkeys > 0 && !repl_remote_guards_key(remote, layout);

	if (misread == NULL && !may_have_doubles)
		return;

	const char *among = repl_remote_keys_condition(layout, passages, keys);

	if (misread != NULL)
		repl_remote_query(
			sink, psprintf("DELETE FROM %s t WHERE (%s) AND %s", remote->rows, misread, among));
	if (may_have_doubles)
		remove_doubles(sink, layout, passages, remote->rows, among);
}
