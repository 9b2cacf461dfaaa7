/*
 * statements.c
 *	  Spells the SQL that takes changes from a stage "s" to its table "t".
 *
 * A table's changes are the steps of one WITH clause, each of which begins only when the one before
 * has ended, so removals come before the additions that need their room.  Foreign keys are checked,
 * and act, when the whole statement ends; so tables that refer to each other share one.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "target/postgres/writer.h"

#define MAX_PROBED_COLUMNS 2

/* One table's steps, as they are added to a statement. */
typedef struct Script
{
	const RemoteWriter *writer;
	const Selection *selection;
	List *steps;	   /* of the whole statement */
	const char *after; /* a condition that holds once the table's steps so far have ended */
} Script;

typedef char *(*Speller)(const RemoteWriter *writer, int column);

static char *
join(List *parts, const char *separator)
{
	return repl_text_join(parts, separator, false);
}

/* Joins what "spell" gives for each column; it may give NULL. */
static char *
each_column(const RemoteWriter *writer, Speller spell, const char *separator)
{
	List *parts = NIL;

	for (int i = 0; i < writer->table.layout->ncolumns; i++)
	{
		char *part = spell(writer, i);

		if (part != NULL)
			parts = lappend(parts, part);
	}
	return join(parts, separator);
}

static char *
staged_value(const RemoteWriter *writer, int column)
{
	return repl_passage_unstage(writer->sink, &writer->passages[column], psprintf("s.c%d", column));
}

static char *
written_name(const RemoteWriter *writer, int column)
{
	const Passage *passage = &writer->passages[column];

	return passage->remote->is_generated ? NULL : pstrdup(passage->name);
}

static char *
written_value(const RemoteWriter *writer, int column)
{
	const RemoteColumn *remote = writer->passages[column].remote;

	return remote->is_generated ? NULL
								: psprintf("%s::%s", staged_value(writer, column), remote->base);
}

/* Of the key too, which may have got another spelling. */
static char *
assignment(const RemoteWriter *writer, int column)
{
	const Passage *passage = &writer->passages[column];

	if (passage->remote->is_generated || passage->remote->is_always_identity)
		return NULL;
	return psprintf("%s = %s", passage->name, written_value(writer, column));
}

static char *
key_match(const RemoteWriter *writer, int column)
{
	const Passage *passage = &writer->passages[column];

	if (!passage->is_needed)
		return NULL;

	char *value = staged_value(writer, column);
	char *match = repl_passage_match(passage, value);

	return passage->is_conflated
			   ? psprintf("%s AND %s = %s", match, repl_passage_identity(passage), value)
			   : match;
}

/* No UPDATE may set such a column. */
static char *
identity_change(const RemoteWriter *writer, int column)
{
	const Passage *passage = &writer->passages[column];

	return passage->is_needed || !passage->remote->is_always_identity
			   ? NULL
			   : psprintf("t.%s IS DISTINCT FROM %s", passage->name, written_value(writer, column));
}

static char *
staged_key(const RemoteWriter *writer, int column)
{
	return writer->passages[column].is_needed ? psprintf("c%d", column) : NULL;
}

/* Changes that would find the same row must be netted with each other. */
static char *
netted_key(const RemoteWriter *writer, int column)
{
	const Passage *passage = &writer->passages[column];
	const char *collation = passage->remote->loose_collation;

	if (!passage->is_needed || !passage->is_respellable)
		return staged_key(writer, column);
	return psprintf("%s::%s%s", staged_value(writer, column), passage->remote->base,
					collation != NULL ? psprintf(" COLLATE %s", collation) : "");
}

/*
 * A subquery for the selected changes of some "kinds".  The stage has no statistics, but the
 * planner takes an inequality to hold for most rows, and the limit tells it how many there are.
 */
static char *
staged(const RemoteWriter *writer, const Selection *selection, const char *kinds)
{
	const Stage *stage = &writer->stage;
	const int64 counts[] = {stage->inserts, stage->updates, stage->deletes};
	List *conditions =
		list_make1(selection->condition != NULL ? (char *) selection->condition : "true");
	int64 most = 0;

	for (size_t i = 0; i < lengthof(counts); i++)
		if (strchr(kinds, "IUD"[i]) != NULL)
			most += counts[i];
		else
			conditions = lappend(conditions, psprintf("op <> '%c'", "IUD"[i]));
	if (stage->may_repeat_keys)
		most = repl_stage_count(stage);
	if (selection->condition != NULL)
		most = Min(most, selection->most);
	return psprintf("(SELECT * FROM %s WHERE %s LIMIT " INT64_FORMAT ") s", stage->name,
					join(conditions, " AND "), most);
}

/* In the order of the key, so that neighbours in the index and often in the table come together. */
static char *
sorted(const RemoteWriter *writer, const char *changes)
{
	return psprintf("(SELECT * FROM %s ORDER BY %s) s", changes,
					each_column(writer, staged_key, ", "));
}

/* An insert that is not a key's first change may find its row. */
char *
repl_remote_netting_sql(const RemoteWriter *writer)
{
	const char *stage = writer->stage.name;

	return psprintf(
		"WITH repeated AS MATERIALIZED (SELECT * FROM (SELECT n, max(n) OVER key AS last,"
		"   count(*) OVER key FROM %s s WINDOW key AS (PARTITION BY %s)) k WHERE count > 1),"
		" superseded AS (DELETE FROM %s WHERE n IN (SELECT n FROM repeated WHERE n < last))"
		" UPDATE %s SET op = 'U' WHERE op <> 'D' AND n IN (SELECT last FROM repeated)",
		stage, each_column(writer, netted_key, ", "), stage, stage);
}

/* Returns the step's name. */
static char *
add_step(Script *script, const char *statement)
{
	char *name = psprintf("step_%d", list_length(script->steps));

	script->steps = lappend(script->steps, psprintf("%s AS (%s)", name, statement));
	return name;
}

static void
wait_for(Script *script, const char *step)
{
	script->after = psprintf("%s AND (SELECT count(*) FROM %s) >= 0", script->after, step);
}

static char *
stored_image_part(const RemoteWriter *writer, int column)
{
	const Passage *passage = &writer->passages[column];

	return passage->is_needed ? psprintf("t.%s", passage->name) : NULL;
}

static char *
staged_image_part(const RemoteWriter *writer, int column)
{
	const Passage *passage = &writer->passages[column];

	return passage->is_needed
			   ? psprintf("%s::%s", staged_value(writer, column), passage->remote->sized)
			   : NULL;
}

/* Conditions that an index may serve, and that spare most rows the making of their image. */
static char *
probes_sql(const RemoteWriter *writer, const char *removals)
{
	List *probes = list_make1("true");

	for (int i = 0; i < writer->table.layout->ncolumns; i++)
	{
		const Passage *passage = &writer->passages[i];

		if (passage->is_needed && passage->is_exact && !passage->has_nulls &&
			passage->column->type != BOOLOID && list_length(probes) <= MAX_PROBED_COLUMNS &&
			(passage->form == WIRE_DATUM || passage->column->type == UUIDOID))
			probes = lappend(probes,
							 psprintf("t.%s IN (SELECT c%d FROM %s)", passage->name, i, removals));
	}
	return join(probes, " AND ");
}

/*
 * Rows without a key are told apart by their text, and each change removes one of the equal ones.
 */
static char *
delete_by_image_sql(const RemoteWriter *writer, const char *removals)
{
	const char *rows = writer->remote->rows;

	return psprintf(
		"DELETE FROM %s WHERE (tableoid, ctid) IN (SELECT leaf, place FROM"
		" (SELECT t.tableoid AS leaf, t.ctid AS place, g.copies,"
		"    row_number() OVER (PARTITION BY g.image) AS copy"
		"  FROM %s t JOIN (SELECT ROW(%s)::text COLLATE \"C\" AS image, count(*) AS copies"
		"    FROM %s GROUP BY 1) g ON ROW(%s)::text COLLATE \"C\" = g.image WHERE %s) found"
		" WHERE copy <= copies)",
		rows, rows, each_column(writer, staged_image_part, ", "), removals,
		each_column(writer, stored_image_part, ", "), probes_sql(writer, removals));
}

/* Such rows are from before the column was a key, and a reconcile removes them all at once. */
static char *
lacks_key(const RemoteWriter *writer, int column)
{
	const Passage *passage = &writer->passages[column];

	return writer->table.layout->nkeys > 0 && passage->is_needed && passage->has_nulls
			   ? psprintf("num_nulls(%s) > 0", passage->name)
			   : NULL;
}

static char *
delete_sql(const RemoteWriter *writer, const Selection *selection)
{
	const char *removals = staged(writer, selection, "D");

	if (writer->table.layout->nkeys == 0)
		return delete_by_image_sql(writer, removals);
	return psprintf("DELETE FROM %s t USING %s WHERE %s", writer->remote->rows,
					sorted(writer, removals), each_column(writer, key_match, " AND "));
}

/* "own" are further columns (quoted), which "from" has as o0 and so on. */
static void
add_insert(Script *script, const char *from, const List *own)
{
	List *names = list_make1(each_column(script->writer, written_name, ", "));
	List *values = list_make1(each_column(script->writer, written_value, ", "));

	if (strlen(linitial(names)) == 0)
		names = values = NIL;
	foreach_item (char, name, own)
	{
		names = lappend(names, name);
		values = lappend(values, psprintf("s.o%d", name_index));
	}
	add_step(script,
			 psprintf("INSERT INTO %s %s OVERRIDING SYSTEM VALUE SELECT %s FROM %s WHERE %s",
					  script->writer->remote->name,
					  names == NIL ? "" : psprintf("(%s)", join(names, ", ")), join(values, ", "),
					  from, script->after));
}

/* Those that the flow does not feed, and that must survive when a row is moved. */
static List *
own_columns(const RemoteWriter *writer)
{
	List *names = NIL;

	foreach_item (RemoteColumn, column, writer->remote->columns)
		if (!column->is_generated && repl_layout_find(writer->table.layout, column->name) < 0)
			names = lappend(names, repl_remote_quote(column->name));
	return names;
}

/* The first half of a move. */
static char *
add_lifting(Script *script, const char *changes, const char *condition, const List *own)
{
	List *kept = list_make1("s.*");

	foreach_item (char, name, own)
		kept = lappend(kept, psprintf("t.%s AS o%d", name, name_index));
	return add_step(script, psprintf("DELETE FROM %s t USING %s WHERE %s AND (%s) RETURNING %s",
									 script->writer->remote->rows, changes,
									 each_column(script->writer, key_match, " AND "), condition,
									 join(kept, ", ")));
}

/* A condition for the rows that are deleted and inserted in place of an update, or "". */
static const char *
moving_condition(const Script *script)
{
	const RemoteWriter *writer = script->writer;

	if (script->selection->is_careful && writer->timing != APPLY_ANY_TIME && writer->may_move_rows)
		return "true";
	return each_column(writer, identity_change, " OR ");
}

/* A row that is not there is inserted.  If keys are unique, a count tells whether there is one. */
static void
add_updates(Script *script, const char *changes)
{
	const RemoteWriter *writer = script->writer;
	const char *match = each_column(writer, key_match, " AND ");
	const char *assignments = each_column(writer, assignment, ", ");
	const char *moving = moving_condition(script);
	const char *is_missing =
		psprintf("NOT EXISTS (SELECT FROM %s t WHERE %s)", writer->remote->rows, match);
	List *own = own_columns(writer);
	char *lifted = moving[0] == '\0' ? NULL : add_lifting(script, changes, moving, own);

	if (lifted != NULL)
		wait_for(script, lifted);
	if (assignments[0] != '\0')
	{
		char *updated = add_step(
			script, psprintf("UPDATE %s t SET %s FROM %s WHERE %s AND %s AND NOT (%s) RETURNING 1",
							 writer->remote->rows, assignments, sorted(writer, changes),
							 script->after, match, lifted != NULL ? moving : "false"));

		wait_for(script, updated);
		if (repl_remote_guards_key(writer->remote, writer->table.layout))
			is_missing = psprintf("(SELECT count(*) FROM %s) < (SELECT count(*) FROM %s) AND %s",
								  updated, changes, is_missing);
	}

	/*
	 * Before any insert, since a table that is empty when this is planned is scanned for each row.
	 */
	char *missing = add_step(
		script, psprintf("SELECT * FROM %s WHERE %s AND %s", changes, script->after, is_missing));

	wait_for(script, missing);
	if (lifted != NULL)
		add_insert(script, psprintf("%s s", lifted), own);
	add_insert(script, psprintf("%s s", missing), NIL);
}

static void
add_additions(Script *script)
{
	const RemoteWriter *writer = script->writer;
	const Stage *stage = &writer->stage;
	bool overwrites = script->selection->is_careful && writer->may_meet_keys && !writer->is_loading;

	if (writer->table.layout->nkeys > 0 &&
		(stage->updates > 0 || (stage->inserts > 0 && (overwrites || stage->may_repeat_keys))))
		add_updates(script, staged(writer, script->selection, overwrites ? "IU" : "U"));
	if (stage->inserts > 0 && !overwrites)
		add_insert(script, staged(writer, script->selection, "I"), NIL);
}

/* For want of statistics on the stage, the planner would then hash the whole table. */
static bool
have_key_indexes(List *writers)
{
	foreach_item (RemoteWriter, writer, writers)
		if (!writer->has_key_index)
			return false;
	return true;
}

/*
 * Unless its stage was netted, a table may lose a key and gain it again, which takes two
 * statements.
 */
char *
repl_remote_apply_sql(List *writers, const Selection *selection)
{
	Script script = {.selection = selection};
	List *statements = NIL;

	foreach_item (RemoteWriter, writer, writers)
	{
		const char *keyless = each_column(writer, lacks_key, " OR ");

		script.writer = writer;
		script.after = "true";
		if (keyless[0] != '\0')
			statements = lappend(
				statements, psprintf("DELETE FROM %s WHERE %s", writer->remote->rows, keyless));
		if (writer->stage.deletes > 0 && writer->timing == APPLY_TOGETHER)
			wait_for(&script,
					 add_step(&script, psprintf("%s RETURNING 1", delete_sql(writer, selection))));
		else if (writer->stage.deletes > 0)
			statements = lappend(statements, delete_sql(writer, selection));
		add_additions(&script);
	}
	if (script.steps != NIL)
		statements = lappend(statements, psprintf("WITH %s SELECT", join(script.steps, ", ")));
	if (have_key_indexes(writers))
		statements =
			lappend(lcons("SET LOCAL enable_hashjoin = off", statements), "RESET enable_hashjoin");
	return join(statements, "; ");
}

static char *
misfit_case(const RemoteWriter *writer, int column)
{
	const Passage *passage = &writer->passages[column];

	if (passage->is_exact || passage->remote->is_generated)
		return NULL;
	return psprintf("WHEN %s THEN %d", repl_passage_misfit(passage, staged_value(writer, column)),
					column);
}

char *
repl_remote_misfit_sql(const RemoteWriter *writer, const Selection *selection)
{
	const char *cases = each_column(writer, misfit_case, " ");

	return cases[0] == '\0' ? NULL
							: psprintf("SELECT min(CASE %s END) FROM %s", cases,
									   staged(writer, selection, "IUD"));
}

char *
repl_remote_duplicate_sql(const RemoteWriter *writer, const RemoteIndex *index,
						  const Selection *selection)
{
	List *names = NIL;
	List *matches = NIL;

	foreach_item (char, name, index->columns)
	{
		int column = repl_layout_find(writer->table.layout, name);

		names = lappend(names, psprintf("t.%s", repl_remote_quote(name)));
		matches = lappend(matches, column < 0 ? psprintf("num_nulls(%s) = 0", (char *) llast(names))
											  : repl_passage_match(&writer->passages[column],
																   staged_value(writer, column)));
	}
	if (names == NIL)
		return NULL;
	return psprintf("SELECT FROM %s t WHERE EXISTS (SELECT FROM %s WHERE %s)"
					" GROUP BY %s HAVING count(*) > 1 LIMIT 1",
					writer->remote->rows, staged(writer, selection, "IU"), join(matches, " AND "),
					join(names, ", "));
}
