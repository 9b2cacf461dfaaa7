/*
 * handover.c
 *	  Reads what a cut-over needs: open writers, sequences, defaults and constraints.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "source/handover.h"
#include "source/postgres/pg_source.h"
#include "support/support.h"

static char *
table_ids_sql(List *feeds)
{
	List *ids = NIL;

	foreach_item (Feed, feed, feeds)
		ids = lappend_oid(ids, repl_pg_facts(feed->table)->id);
	return repl_pg_oid_array(ids);
}

char *
repl_pg_find_writer(Source *source, List *feeds)
{
	return repl_pg_lock_holder((PgSource *) source, repl_pg_writes_sql(repl_pg_leaf_ids(feeds)));
}

typedef enum SequenceColumn
{
	SEQUENCE_SCHEMA,
	SEQUENCE_NAME,
	SEQUENCE_BYTES,
	SEQUENCE_START,
	SEQUENCE_INCREMENT,
	SEQUENCE_LEAST,
	SEQUENCE_MOST,
	SEQUENCE_CACHE,
	SEQUENCE_CYCLES,
	SEQUENCE_IS_READABLE,
	SEQUENCE_IS_NEW, /* the row is the sequence's first */
	USE_TABLE,
	USE_COLUMN,
	USE_IDENTITY,
	USE_IS_DEFAULT,
	USE_OWNS
} SequenceColumn;

static char *
sequences_sql(List *schemas, List *feeds)
{
	char *tables = table_ids_sql(feeds);

	return psprintf(
		"WITH links AS (SELECT objid AS sequence, refobjid AS relid, refobjsubid AS attnum,"
		"     true AS owns, false AS is_default"
		"   FROM pg_depend WHERE classid = 'pg_class'::regclass AND refclassid = classid"
		"     AND refobjid = ANY (%s) AND deptype IN ('a', 'i')"
		"   UNION ALL SELECT d.refobjid, f.adrelid, f.adnum, false, pg_get_expr(f.adbin, f.adrelid)"
		"     = format('nextval(%%L::regclass)', d.refobjid::regclass)"
		"   FROM pg_attrdef f JOIN pg_depend d ON d.objid = f.oid"
		"     AND (d.classid, d.refclassid) = ('pg_attrdef'::regclass, 'pg_class'::regclass)"
		"   WHERE f.adrelid = ANY (%s)),"
		" uses AS (SELECT sequence, relid, attnum, bool_or(owns) AS owns,"
		"   bool_or(is_default) AS is_default FROM links GROUP BY 1, 2, 3)"
		" SELECT n.nspname, c.relname, t.typlen, s.seqstart, s.seqincrement, s.seqmin, s.seqmax,"
		"   s.seqcache, s.seqcycle,"
		"   has_schema_privilege(n.oid, 'USAGE') AND has_sequence_privilege(c.oid, 'SELECT'),"
		"   row_number() OVER place = 1, u.relid, u.attnum, a.attidentity, u.is_default, u.owns"
		" FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid"
		" JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_type t ON t.oid = s.seqtypid"
		" LEFT JOIN uses u ON u.sequence = c.oid"
		" LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (u.relid, u.attnum)"
		" WHERE u.relid IS NOT NULL OR n.nspname = ANY (%s) AND NOT EXISTS (SELECT FROM pg_depend"
		"   WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype IN ('a', 'i', 'e'))"
		" WINDOW place AS (PARTITION BY c.oid ORDER BY u.owns DESC, u.relid, u.attnum)"
		" ORDER BY c.oid, row_number() OVER place",
		tables, tables, repl_pg_array(schemas, "name"));
}

/* pg_sequences does not tell where a sequence stands that was set and not used since. */
static void
read_position(PgSource *source, SourceSequence *sequence)
{
	Answer *answer = repl_pg_ask(
		source, psprintf("SELECT last_value, is_called FROM %s",
						 quote_qualified_identifier(sequence->name.schema, sequence->name.name)));

	sequence->last_value = repl_pg_integer(answer, 0, 0);
	sequence->is_called = repl_pg_flag(answer, 0, 1);
}

static SourceSequence *
sequence_at(PgSource *source, const Answer *answer, int row)
{
	SourceSequence *sequence = palloc(sizeof(SourceSequence));

	*sequence = (SourceSequence){
		.name = {repl_pg_text(answer, row, SEQUENCE_SCHEMA),
				 repl_pg_text(answer, row, SEQUENCE_NAME)},
		.bytes = (int) repl_pg_integer(answer, row, SEQUENCE_BYTES),
		.start = repl_pg_integer(answer, row, SEQUENCE_START),
		.increment = repl_pg_integer(answer, row, SEQUENCE_INCREMENT),
		.least = repl_pg_integer(answer, row, SEQUENCE_LEAST),
		.most = repl_pg_integer(answer, row, SEQUENCE_MOST),
		.cache = repl_pg_integer(answer, row, SEQUENCE_CACHE),
		.cycles = repl_pg_flag(answer, row, SEQUENCE_CYCLES),
		.is_readable = repl_pg_flag(answer, row, SEQUENCE_IS_READABLE),
	};
	if (sequence->is_readable)
		read_position(source, sequence);
	return sequence;
}

static SequenceUse *
use_at(const Answer *answer, int row)
{
	SequenceUse *use = palloc(sizeof(SequenceUse));

	*use = (SequenceUse){
		.by = {repl_pg_text(answer, row, USE_TABLE),
			   (int) repl_pg_integer(answer, row, USE_COLUMN)},
		.identity = repl_pg_text(answer, row, USE_IDENTITY)[0],
		.is_default = repl_pg_flag(answer, row, USE_IS_DEFAULT),
		.owns = repl_pg_flag(answer, row, USE_OWNS),
	};
	return use;
}

List *
repl_pg_sequences(Source *source, List *schemas, List *feeds)
{
	Answer *answer = repl_pg_ask((PgSource *) source, sequences_sql(schemas, feeds));
	List *sequences = NIL;

	for (int row = 0; row < answer->rows; row++)
	{
		if (sequences == NIL || repl_pg_flag(answer, row, SEQUENCE_IS_NEW))
			sequences = lappend(sequences, sequence_at((PgSource *) source, answer, row));

		SourceSequence *sequence = llast(sequences);

		if (repl_pg_optional(answer, row, USE_TABLE) != NULL)
			sequence->uses = lappend(sequence->uses, use_at(answer, row));
	}
	return sequences;
}

/*
 * Each query for rules gives the columns below, from the CTE "given" (tables, types).  Rules run
 * in the order of "step": generated columns are made anew first, and foreign keys need unique ones.
 */
typedef enum RuleColumn
{
	RULE_STEP,
	RULE_KIND, /* a RuleKind */
	RULE_LABEL,
	RULE_TEXT, /* then, for each table: its id, its columns, and the text after it */
} RuleColumn;

#define COLUMNS_PER_TABLE 3
#define NO_TABLE "NULL::oid, NULL::int2[], ''"
/* The numbers of the columns in the expression whose internal form is "tree". */
#define VARIABLES "ARRAY(SELECT m[1]::int2 FROM regexp_matches(tree, ':varattno (\\d+)', 'g') m)"

static const char defaults_sql[] =
	"SELECT (attgenerated = '')::int, 0, format('the default of %s.%I', adrelid::regclass, attname),"
	"   'ALTER TABLE ', adrelid, adnum || " VARIABLES ","
	"   format(CASE attgenerated WHEN '' THEN ' ALTER %1$I SET DEFAULT %3$s'"
	"     ELSE ' DROP %1$I, ADD %1$I %2$s GENERATED ALWAYS AS (%3$s) STORED' END,"
	"     attname, format_type(atttypid, atttypmod), pg_get_expr(adbin, adrelid)), " NO_TABLE
	" FROM given, pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum),"
	"   concat(adbin) tree"
	" WHERE adrelid = ANY (given.tables)";

static const char not_nulls_sql[] =
	"SELECT 2, 1, format('NOT NULL of %s.%I', attrelid::regclass, attname), 'ALTER TABLE ',"
	"   attrelid, ARRAY[attnum], format(' ALTER %I SET NOT NULL', attname), " NO_TABLE
	" FROM given, pg_attribute a"
	" WHERE attrelid = ANY (given.tables) AND attnum > 0 AND NOT attisdropped AND " HAS_NO_NULLS;

/* The target has a primary key already, which may be another. */
static const char constraints_sql[] =
	"SELECT 3, CASE WHEN contype = 'p' AND condeferrable THEN 4"
	"     WHEN contype IN ('p', 'u') THEN 2 ELSE 3 END,"
	"   format('constraint %I of %s', conname, conrelid::regclass), 'ALTER TABLE ', conrelid, conkey,"
	"   format(' ADD CONSTRAINT %I %s', conname,"
	"     regexp_replace(pg_get_constraintdef(oid), '^PRIMARY KEY(?!.* DEFERRABLE)', 'UNIQUE')),"
	" " NO_TABLE " FROM given, pg_constraint"
	" WHERE conrelid = ANY (given.tables) AND contype IN ('p', 'u', 'c', 'x')";

static const char unique_indexes_sql[] =
	"SELECT 3, CASE WHEN indexprs IS NULL AND indpred IS NULL THEN 2 ELSE 3 END,"
	"   format('unique index %s', indexrelid::regclass), 'CREATE UNIQUE INDEX ON ', indrelid,"
	"   indkey::int2[] || " VARIABLES ","
	"   substring(pg_get_indexdef(indexrelid) FROM ' USING \\w+ \\(.*'), " NO_TABLE
	" FROM given, pg_index, concat(indexprs, indpred) tree"
	" WHERE indrelid = ANY (given.tables) AND indisunique AND indisvalid"
	"   AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid AND contype <> 'f')";

static const char foreign_keys_sql[] =
	"SELECT 4, 3, format('constraint %I of %s', conname, conrelid::regclass), 'ALTER TABLE ',"
	"   conrelid, conkey,"
	"   format(' ADD CONSTRAINT %I %s) REFERENCES ', conname, split_part(whole, middle, 1)),"
	"   confrelid, confkey, '(' || split_part(whole, middle, 2)"
	" FROM given, pg_constraint, pg_get_constraintdef(oid) whole,"
	"   format(') REFERENCES %s(', confrelid::regclass) middle"
	" WHERE conrelid = ANY (given.tables) AND contype = 'f' AND conparentid = 0";

/* PostgreSQL cannot check the stored values of a domain that is part of another type. */
static const char domains_sql[] =
	"SELECT 1, 3, '', format('ALTER DOMAIN %s %s', t.oid::regtype, clause), " NO_TABLE ", " NO_TABLE
	" FROM given, pg_type t, LATERAL (SELECT EXISTS (SELECT FROM pg_type o"
	"     WHERE o.oid = ANY (given.types) AND t.oid IN (SELECT o.typelem"
	"       UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = o.typrelid"
	"       UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = o.oid))) p (is_part),"
	"   LATERAL (SELECT 'SET DEFAULT ' || pg_get_expr(t.typdefaultbin, 0)"
	"   UNION ALL SELECT CASE WHEN is_part"
	"     THEN 'ADD CONSTRAINT has_value CHECK (num_nulls(VALUE) = 0) NOT VALID'"
	"     ELSE 'SET NOT NULL' END WHERE t.typnotnull"
	"   UNION ALL SELECT format('ADD CONSTRAINT %I %s%s', conname, pg_get_constraintdef(oid),"
	"       CASE WHEN is_part AND convalidated THEN ' NOT VALID' END)"
	"     FROM pg_constraint WHERE contypid = t.oid AND contype = 'c') c (clause)"
	" WHERE t.oid = ANY (given.types) AND t.typtype = 'd' AND clause IS NOT NULL";

/* The types that users defined, and that we therefore may have created. */
static char *
given_sql(List *feeds)
{
	List *types = NIL;

	foreach_item (Feed, feed, feeds)
		types = lappend(types, (char *) repl_pg_facts(feed->table)->types);
	return psprintf("WITH given AS (SELECT %s AS tables, ARRAY(SELECT type"
					" FROM unnest(%s) list, unnest(list::oid[]) type WHERE type >= 16384"
					" EXCEPT SELECT objid FROM pg_depend"
					"   WHERE classid = 'pg_type'::regclass AND deptype = 'e') AS types)",
					table_ids_sql(feeds), repl_pg_array(types, "text"));
}

static const char drop_schemas_sql[] =
	"SELECT set_config('search_path', string_agg(DISTINCT schema::regnamespace::text, ', '), true)"
	" FROM given, LATERAL (SELECT relnamespace FROM pg_class WHERE oid = ANY (given.tables)"
	"   UNION ALL SELECT typnamespace FROM pg_type WHERE oid = ANY (given.types)) s (schema);";

/* The cursor binds our own names before the search path changes, which decides what is printed. */
static char *
rules_sql(List *feeds, bool unqualified)
{
	char *given = given_sql(feeds);

	return psprintf("DECLARE rules CURSOR FOR %s %s UNION ALL %s UNION ALL %s UNION ALL %s"
					" UNION ALL %s UNION ALL %s ORDER BY 1, 3, 4; %s FETCH ALL FROM rules",
					given, defaults_sql, not_nulls_sql, constraints_sql, unique_indexes_sql,
					foreign_keys_sql, domains_sql,
					unqualified ? psprintf("%s %s", given, drop_schemas_sql) : "");
}

/* "numbers" is the text of an array, in which 0 stands for an expression. */
static List *
add_columns(List *columns, const char *table, char *numbers)
{
	char *rest;

	if (table == NULL || numbers == NULL || (numbers = strchr(numbers, '{')) == NULL)
		return columns;
	for (char *number = strtok_r(numbers, "{,}", &rest); number != NULL;
		 number = strtok_r(NULL, "{,}", &rest))
	{
		ColumnId *column = palloc(sizeof(ColumnId));

		*column = (ColumnId){table, (int) strtol(number, NULL, 10)};
		if (column->column > 0)
			columns = lappend(columns, column);
	}
	return columns;
}

static SourceRule *
rule_at(const Answer *answer, int row)
{
	SourceRule *rule = palloc0(sizeof(SourceRule));

	rule->kind = (RuleKind) repl_pg_integer(answer, row, RULE_KIND);
	rule->label = repl_pg_text(answer, row, RULE_LABEL);
	rule->texts[0] = repl_pg_text(answer, row, RULE_TEXT);
	for (int i = 0; i < RULE_TABLES; i++)
	{
		int first = RULE_TEXT + 1 + i * COLUMNS_PER_TABLE;

		rule->tables[i] = repl_pg_optional(answer, row, first);
		rule->columns =
			add_columns(rule->columns, rule->tables[i], repl_pg_optional(answer, row, first + 1));
		rule->texts[i + 1] = repl_pg_text(answer, row, first + 2);
	}
	return rule;
}

List *
repl_pg_rules(Source *source, List *feeds, bool unqualified)
{
	Answer *answer = repl_pg_ask((PgSource *) source, rules_sql(feeds, unqualified));
	List *rules = NIL;

	for (int row = 0; row < answer->rows; row++)
		rules = lappend(rules, rule_at(answer, row));
	return rules;
}
