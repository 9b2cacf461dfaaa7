/*
 * results.c
 *	  Writes the difference between an output's table and its newly computed rows, and announces it.
 *
 * Columns go by position, here c1..., so users may rename them and add their own.
 */
#include "postgres.h"

#include "commands/async.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/lsyscache.h"

#include "derive/streams/recipe.h"

/* More changes than this in one round are announced by one notification. */
#define MOST_NOTIFICATIONS 1000
#define LONGEST_PAYLOAD 7900

static const char *
column_name(const Recipe *recipe, int position)
{
	return quote_identifier(
		get_attname(recipe->output->relation, (AttrNumber) (position + 1), false));
}

static char *
column_names(const Recipe *recipe, const char *prefix)
{
	List *names = NIL;

	for (int i = 0; i < recipe->ncolumns; i++)
		names = lappend(names, psprintf("%s%s", prefix, column_name(recipe, i)));
	return repl_text_join(names, ", ", false);
}

static char *
column_numbers(const Recipe *recipe, const char *stem)
{
	return repl_sql_numbered(stem, recipe->ncolumns) + strlen(", ");
}

char *
repl_results_keys(const Recipe *recipe, const char *prefix)
{
	StringInfoData keys;

	initStringInfo(&keys);
	for (int i = 0; i < recipe->nkeys; i++)
		appendStringInfo(&keys, ", %s%s", prefix,
						 column_name(recipe, list_nth_int(recipe->key_columns, i)));
	return keys.data;
}

static char *
key_numbers(const Recipe *recipe, const char *stem)
{
	StringInfoData keys;

	initStringInfo(&keys);
	for (int i = 0; i < recipe->nkeys; i++)
		appendStringInfo(&keys, ", %s%d", stem, list_nth_int(recipe->key_columns, i) + 1);
	return keys.data;
}

static char *
present_rows(const Recipe *recipe)
{
	return psprintf("SELECT r.* FROM " SCOPE_NAME
					" t, LATERAL (SELECT %s, r.ctid AS id FROM ONLY %s r"
					" WHERE %s AND r.%s BETWEEN t.since AND t.until OFFSET 0) r",
					column_names(recipe, "r."), repl_relation_name(recipe->output->relation),
					repl_sql_same_keys(repl_results_keys(recipe, "r."),
									   repl_sql_numbered("t.k", recipe->nkeys)),
					column_name(recipe, recipe->time_column));
}

/* Equal events are equal rows, which pair up by their rank. */
static char *
ranked(const Recipe *recipe, const char *query)
{
	return psprintf("(SELECT *, row_number() OVER (PARTITION BY c%d%s ORDER BY c%d) AS rank"
					" FROM (%s) q (%s))",
					recipe->time_column + 1, key_numbers(recipe, "c"), recipe->order_column + 1,
					query, column_numbers(recipe, "c"));
}

/* A cast to a domain may stand in the query, where the table has the base type. */
static char *
with_table_types(const Recipe *recipe, const char *query)
{
	List *values = NIL;

	for (int i = 1; i <= recipe->ncolumns; i++)
	{
		Oid type = get_atttype(recipe->output->relation, (AttrNumber) i);

		values = lappend(values, psprintf("c%d::%s", i, format_type_with_typemod(type, -1)));
	}
	return psprintf("SELECT %s FROM (%s) q (%s)", repl_text_join(values, ", ", false), query,
					column_numbers(recipe, "c"));
}

static char *
changes(const Recipe *recipe, const char *query)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "SELECT o.id, CASE WHEN n.rank IS NULL THEN 'delete'"
								 " WHEN o.rank IS NULL THEN 'insert' ELSE 'update' END AS change");
	for (int i = 1; i <= recipe->ncolumns; i++)
		appendStringInfo(&sql, ", CASE WHEN n.rank IS NULL THEN o.c%d ELSE n.c%d END AS c%d", i, i,
						 i);
	appendStringInfo(&sql, " FROM %s n FULL JOIN %s o ON n.c%d = o.c%d AND n.rank = o.rank AND %s",
					 ranked(recipe, with_table_types(recipe, query)),
					 ranked(recipe, present_rows(recipe)), recipe->time_column + 1,
					 recipe->time_column + 1,
					 repl_sql_same_keys(key_numbers(recipe, "n.c"), key_numbers(recipe, "o.c")));
	appendStringInfo(&sql, " WHERE pg_catalog.record_image_ne(ROW(%s), ROW(%s))",
					 column_numbers(recipe, "n.c"), column_numbers(recipe, "o.c"));
	return sql.data;
}

static uint64
count_changes(const char *change)
{
	bool isnull;

	repl_round_read(
		psprintf("SELECT count(*) FROM replication_changes WHERE change = '%s'", change));
	return DatumGetUInt64(SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &isnull));
}

/* A row that someone else has just updated has another ctid, and would be passed over. */
static void
apply(const Recipe *recipe, const char *change, const char *statement)
{
	uint64 expected = count_changes(change);

	if (expected > 0 && repl_round_run(statement) < expected && strcmp(change, "insert") != 0)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("a row of table \"%s\" was changed while it was being written",
					   get_rel_name(recipe->output->relation)),
				errhint("The work is done again by itself."));
}

static void
apply_changes(const Recipe *recipe)
{
	const char *table = repl_relation_name(recipe->output->relation);

	apply(recipe, "delete",
		  psprintf("DELETE FROM ONLY %s r USING replication_changes c"
				   " WHERE c.change = 'delete' AND r.ctid = c.id",
				   table));
	apply(recipe, "update",
		  psprintf("UPDATE ONLY %s r SET (%s) = ROW(%s) FROM replication_changes c"
				   " WHERE c.change = 'update' AND r.ctid = c.id",
				   table, column_names(recipe, ""), column_numbers(recipe, "c.c")));
	apply(recipe, "insert",
		  psprintf("INSERT INTO %s (%s) SELECT %s FROM replication_changes WHERE change = 'insert'",
				   table, column_names(recipe, ""), column_numbers(recipe, "c")));
}

/* Either of the last two may be NULL. */
static void
notify(const StreamItem *output, const char *change, const char *row)
{
	StringInfoData payload;

	initStringInfo(&payload);
	appendStringInfoString(&payload, "{\"table\":");
	escape_json(&payload, repl_relation_name(output->relation));
	if (change != NULL)
		appendStringInfo(&payload, ",\"change\":\"%s\"", change);
	if (row != NULL && payload.len + strlen(row) <= LONGEST_PAYLOAD)
		appendStringInfo(&payload, ",\"row\":%s", row);
	appendStringInfoChar(&payload, '}');
	Async_Notify(output->channel, payload.data);
}

static void
announce_changes(const Recipe *recipe)
{
	uint64 count = repl_round_read(
		psprintf("SELECT c.change, pg_catalog.left(pg_catalog.row_to_json(r.*)::text, %d)"
				 " FROM replication_changes c, LATERAL (SELECT %s) r (%s) ORDER BY c.c%d",
				 LONGEST_PAYLOAD, column_numbers(recipe, "c.c"), column_names(recipe, ""),
				 recipe->time_column + 1));

	for (uint64 i = 0; i < count; i++)
		notify(recipe->output, SPI_getvalue(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, 1),
			   SPI_getvalue(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, 2));
}

void
repl_results_write(Round *round, const char *query)
{
	const Recipe *recipe = round->recipe;
	uint64 count = repl_round_keep(round, "replication_changes", changes(recipe, query));

	if (count == 0)
		return;
	apply_changes(recipe);
	if (recipe->output->channel != NULL && count > MOST_NOTIFICATIONS)
		notify(recipe->output, NULL, NULL);
	else if (recipe->output->channel != NULL)
		announce_changes(recipe);
}
