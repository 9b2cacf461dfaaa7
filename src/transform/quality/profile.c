/*
 * profile.c
 *	  profile() and value_pattern().
 *
 * Each column is grouped by the executor, which spills as it needs to, and all figures come from
 * the groups.  So they are exact, and a pattern is worked out once for each distinct value.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/typcache.h"

#include "transform/characters.h"
#include "transform/quality/rows.h"
#include "transform/spelling.h"

#define LONGEST_PATTERN 60

/* Takes the value, what it is from, its name and type, whether it has a range, and a limit. */
#define PROFILE_QUERY                                                                                  \
	"WITH groups AS MATERIALIZED ("                                                                    \
	"  SELECT v, v::pg_catalog.text COLLATE pg_catalog.\"C\" AS t, pg_catalog.count(*) AS n"           \
	"  FROM (SELECT %s AS v FROM %s source (%s)) s GROUP BY v)"                                        \
	" SELECT %s::pg_catalog.text, %s::pg_catalog.text,"                                                \
	"  coalesce(pg_catalog.sum(n), 0)::bigint,"                                                        \
	"  coalesce(pg_catalog.sum(n) FILTER (WHERE t IS NULL), 0)::bigint,"                               \
	"  coalesce(pg_catalog.sum(n) FILTER (WHERE pg_catalog.btrim(t, E' \\t\\r\\n') = ''), 0)::bigint," \
	"  pg_catalog.count(t),"                                                                           \
	"  (SELECT t FROM groups WHERE %s AND t IS NOT NULL ORDER BY v LIMIT 1),"                          \
	"  (SELECT t FROM groups WHERE %s AND t IS NOT NULL ORDER BY v DESC LIMIT 1),"                     \
	"  (SELECT coalesce(pg_catalog.jsonb_agg(p ORDER BY rows DESC, pattern), '[]') FROM ("             \
	"    SELECT replication.value_pattern(t) AS pattern, pg_catalog.sum(n) AS rows FROM groups"        \
	"    WHERE t IS NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT %d) p)"                               \
	" FROM groups"

PG_FUNCTION_INFO_V1(repl_value_pattern);
PG_FUNCTION_INFO_V1(repl_profile);

Datum
repl_value_pattern(PG_FUNCTION_ARGS)
{
	Datum head = DirectFunctionCall3(text_substr, PG_GETARG_DATUM(0), Int32GetDatum(1),
									 Int32GetDatum(LONGEST_PATTERN + 1));
	Characters value = repl_characters_read(TextDatumGetCString(head));

	for (int i = 0; i < value.length; i++)
		value.codes[i] = repl_character_class(value.codes[i]);

	char *pattern = repl_characters_text(value.codes, 0, Min(value.length, LONGEST_PATTERN));

	PG_RETURN_TEXT_P(
		cstring_to_text(value.length > LONGEST_PATTERN ? psprintf("%s...", pattern) : pattern));
}

/* Columns go by their numbers, since a query's names may repeat. */
static char *
profile_query(const char *from, Form_pg_attribute column, int max_patterns)
{
	bool has_order = OidIsValid(lookup_type_cache(column->atttypid, TYPECACHE_LT_OPR)->lt_opr);
	const char *has_range = has_order ? "true" : "false";
	StringInfoData aliases;

	initStringInfo(&aliases);
	for (int i = 1; i < column->attnum; i++)
		appendStringInfo(&aliases, "skipped_%d, ", i);
	appendStringInfoString(&aliases, "\"profiled column\"");
	return psprintf(
		PROFILE_QUERY, has_order ? "\"profiled column\"" : "\"profiled column\"::pg_catalog.text",
		from, aliases.data, quote_literal_cstr(NameStr(column->attname)),
		quote_literal_cstr(format_type_with_typemod(column->atttypid, column->atttypmod)),
		has_range, has_range, max_patterns);
}

Datum
repl_profile(PG_FUNCTION_ARGS)
{
	const char *from = repl_rows_from(repl_spell_argument(fcinfo, 0));
	int max_patterns = PG_GETARG_INT32(1);

	if (max_patterns < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("max_patterns must not be negative"));
	InitMaterializedSRF(fcinfo, 0);
	SPI_connect();

	TupleDesc columns = repl_rows_columns(from);

	for (int i = 0; i < columns->natts; i++)
	{
		SPI_execute(profile_query(from, TupleDescAttr(columns, i), max_patterns), true, 0);
		tuplestore_puttuple(((ReturnSetInfo *) fcinfo->resultinfo)->setResult,
							SPI_tuptable->vals[0]);
		SPI_freetuptable(SPI_tuptable);
	}
	SPI_finish();
	return (Datum) 0;
}
