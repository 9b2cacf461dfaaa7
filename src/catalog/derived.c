/*
 * derived.c
 *	  Reads and writes the definitions and states of derived tables.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "storage/bufmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "catalog/derived.h"
#include "catalog/query.h"
#include "catalog/records.h"

#define DEFINITION                                                                                 \
	"SELECT id, relation::oid, definition::oid, schedule, reason, settings, inputs::oid[],"        \
	" states::oid[], indexes FROM replication.derivations"

static List *
to_texts(char *array)
{
	return repl_text_elements(OidInputFunctionCall(F_ARRAY_IN, array, TEXTOID, -1), "a list");
}

static List *
to_oids(char *array)
{
	List *texts = to_texts(array);
	List *oids = NIL;

	foreach_item (char, text, texts)
		oids = lappend_oid(oids, atooid(text));
	return oids;
}

static char *
from_oids(const List *oids)
{
	List *texts = NIL;

	for (int i = 0; i < list_length(oids); i++)
		texts = lappend(texts, repl_number(list_nth_oid(oids, i)));
	return psprintf("{%s}", repl_text_join(texts, ",", false));
}

bool
repl_derived_may_exist(void)
{
	Oid catalog = get_relname_relid("derivations", get_namespace_oid("replication", true));
	Relation table = OidIsValid(catalog) && repl_catalog_exists()
						 ? try_relation_open(catalog, AccessShareLock)
						 : NULL;

	if (table == NULL)
		return false;

	bool has_pages = RelationGetNumberOfBlocks(table) > 0;

	relation_close(table, AccessShareLock);
	return has_pages;
}

int
repl_derived_next_id(void)
{
	return (int) repl_to_number(
		QUERY_VALUE("SELECT nextval($1::regclass)", "replication.derivations_id_seq"));
}

void
repl_derived_insert(const DerivedTable *table, const char *settings)
{
	QUERY("INSERT INTO replication.derivations"
		  " VALUES ($1::int, $2::oid, $3::oid, $4, $5, $6::jsonb, $7::oid[], $8::oid[], '{}')",
		  repl_number(table->id), repl_number(table->relation), repl_number(table->definition),
		  table->schedule, table->reason, settings, from_oids(table->inputs),
		  from_oids(table->states));
	QUERY("INSERT INTO replication.derivation_states (id) VALUES ($1::int)",
		  repl_number(table->id));
}

void
repl_derived_store_indexes(int id, const List *indexes)
{
	foreach_item (char, name, indexes)
		QUERY("UPDATE replication.derivations SET indexes = indexes || $2 WHERE id = $1::int",
			  repl_number(id), name);
}

static DerivedTable *
to_table(List *rows)
{
	if (rows == NIL)
		return NULL;

	char **row = linitial(rows);
	DerivedTable *table = palloc(sizeof(DerivedTable));

	*table = (DerivedTable){.id = (int) repl_to_number(row[0]),
							.relation = atooid(row[1]),
							.definition = atooid(row[2]),
							.schedule = row[3],
							.reason = row[4],
							.settings = repl_settings_parse(row[5]),
							.inputs = to_oids(row[6]),
							.states = to_oids(row[7]),
							.indexes = to_texts(row[8])};
	return table;
}

DerivedTable *
repl_derived_read(int id)
{
	if (!repl_derived_may_exist())
		return NULL;
	return to_table(QUERY(DEFINITION " WHERE id = $1::int", repl_number(id)));
}

DerivedTable *
repl_derived_find(Oid relation)
{
	return to_table(QUERY(DEFINITION " WHERE relation = $1::oid", repl_number(relation)));
}

List *
repl_derived_delete(int id)
{
	QUERY("DELETE FROM replication.derivation_states WHERE id = $1::int", repl_number(id));

	char *unused =
		QUERY_VALUE("DELETE FROM replication.derivations d WHERE id = $1::int RETURNING ARRAY("
					" SELECT unnest(d.indexes) EXCEPT"
					" SELECT unnest(o.indexes) FROM replication.derivations o WHERE o.id <> d.id)",
					repl_number(id));

	return unused == NULL ? NIL : to_texts(unused);
}

List *
repl_derived_incremental(void)
{
	return repl_query_ids(
		repl_query("SELECT id FROM replication.derivations WHERE schedule IS NULL", 0, NULL));
}

List *
repl_derived_callers(Oid function)
{
	return repl_query_ids(QUERY(
		"WITH RECURSIVE reached (class, object) AS (VALUES ('pg_proc'::regclass::oid, $1::oid) UNION"
		"  SELECT CASE WHEN w.oid IS NULL THEN p.classid ELSE 'pg_class'::regclass::oid END,"
		"   coalesce(w.ev_class, p.objid) FROM reached r"
		"  JOIN pg_depend p ON p.refclassid = r.class AND p.refobjid = r.object AND p.classid IN"
		"   ('pg_rewrite'::regclass, 'pg_proc'::regclass, 'pg_operator'::regclass)"
		"  LEFT JOIN pg_rewrite w ON p.classid = 'pg_rewrite'::regclass AND w.oid = p.objid)"
		" SELECT id FROM replication.derivations WHERE schedule IS NULL"
		" AND definition IN (SELECT object FROM reached WHERE class = 'pg_class'::regclass)",
		repl_number(function)));
}

List *
repl_row_type_holders(Oid relation)
{
	return to_oids(QUERY_VALUE(
		"WITH RECURSIVE reached (type, holder) AS ("
		"  SELECT reltype, NULL::oid FROM pg_class WHERE oid = $1::oid UNION"
		"  SELECT coalesce(c.reltype, p.objid), c.oid FROM reached r"
		"  JOIN pg_depend p ON p.refclassid = 'pg_type'::regclass AND p.refobjid = r.type"
		"   AND (p.classid = 'pg_type'::regclass OR p.objsubid > 0)"
		"  LEFT JOIN pg_class c ON p.objsubid > 0 AND c.oid = p.objid)"
		" SELECT ARRAY(SELECT oid FROM pg_class"
		"  WHERE relkind = 'r' AND oid IN (SELECT holder FROM reached) ORDER BY oid)",
		repl_number(relation)));
}

/* One that calls a user's function is not ours, and could depend on the caller's search_path. */
List *
repl_hashing_indexes(Oid table)
{
	return to_oids(QUERY_VALUE(
		"SELECT ARRAY(SELECT c.oid FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid"
		" JOIN pg_am m ON m.oid = c.relam"
		" JOIN pg_class root ON root.oid = coalesce(pg_partition_root(c.oid), c.oid)"
		" WHERE i.indrelid = $1::oid AND NOT EXISTS (SELECT FROM pg_depend p"
		"   WHERE p.classid = 'pg_class'::regclass AND p.objid = c.oid"
		"    AND p.refclassid = 'pg_proc'::regclass)"
		"  AND CASE WHEN $1::oid IN ("
		"    SELECT unnest(states || relation) FROM replication.derivations UNION ALL"
		"    SELECT unnest(ARRAY[state, relation]) FROM replication.stream_items)"
		"   AND m.amname = 'btree'"
		"   THEN starts_with(pg_get_expr(i.indexprs, i.indrelid), 'hash_record_extended(')"
		"   ELSE m.amname = 'hash' AND starts_with(root.relname, 'replication_derived_') END)",
		repl_number(table)));
}

Oid
repl_derived_reader(Oid relation, AttrNumber column, bool only_incremental)
{
	return (Oid) repl_to_number(
		QUERY_VALUE(WITH_READERS "SELECT d.relation::oid FROM replication.derivations d"
								 " WHERE d.definition IN (SELECT readers.id FROM readers)"
								 "  AND (d.schedule IS NULL OR NOT $3::bool) ORDER BY d.id LIMIT 1",
					repl_number(relation), repl_number(column), repl_flag(only_incremental)));
}

/* An input may have thousands of triggers, so their names are given as a range of the index. */
List *
repl_derived_parts(int id, bool tied)
{
	List *rows = QUERY(
		"SELECT part.class::oid, part.object, d.relation::oid FROM replication.derivations d,"
		" LATERAL (SELECT 'pg_class'::regclass, unnest(d.states || d.definition)::oid"
		"  UNION ALL SELECT 'pg_class'::regclass, indexrelid FROM pg_index"
		"   WHERE indrelid = ANY (d.states || d.relation)"
		"    AND starts_with((SELECT relname FROM pg_class WHERE oid = indexrelid),"
		"                    'replication_derived_' || d.id || '_rows')"
		"  UNION ALL SELECT 'pg_trigger'::regclass, oid FROM pg_trigger"
		"   WHERE tgrelid = ANY (d.inputs || d.states || d.relation) AND tgparentid = 0"
		"    AND tgname > ('replication_derived_' || d.id || '_')::name"
		"    AND tgname < ('replication_derived_' || d.id || '_~')::name) part (class, object)"
		" WHERE $1::int IN (0, d.id) AND $2::bool = EXISTS (SELECT FROM pg_depend"
		"  WHERE classid = part.class AND objid = part.object AND deptype = 'i')"
		" AND EXISTS (SELECT FROM pg_class WHERE oid = d.relation)",
		repl_number(id), repl_flag(tied));
	List *parts = NIL;

	foreach_item (char *, row, rows)
	{
		DerivedPart *part = palloc(sizeof(DerivedPart));

		*part = (DerivedPart){{atooid(row[0]), atooid(row[1]), 0}, atooid(row[2])};
		parts = lappend(parts, part);
	}
	return parts;
}

#define IS_SUSPENDED                                                                               \
	" schedule IS NULL AND id IN"                                                                  \
	" (SELECT id FROM replication.derivation_states WHERE last_error IS NOT NULL)"

bool
repl_derived_any_suspended(void)
{
	return repl_derived_may_exist() &&
		   repl_query("SELECT 1 FROM replication.derivations WHERE" IS_SUSPENDED, 0, NULL) != NIL;
}

Oid
repl_derived_suspended_beneath(int id)
{
	return (Oid) repl_to_number(
		QUERY_VALUE("WITH RECURSIVE reached AS (SELECT id, relation, schedule, inputs"
					"  FROM replication.derivations WHERE id = $1::int"
					"  UNION SELECT d.id, d.relation, d.schedule, d.inputs FROM reached r"
					"  JOIN replication.derivations d ON d.relation = ANY (r.inputs))"
					" SELECT relation::oid FROM reached WHERE" IS_SUSPENDED,
					repl_number(id)));
}

DerivedState
repl_derived_read_state(int id)
{
	List *rows = QUERY("SELECT written_by, last_error IS NOT NULL"
					   " FROM replication.derivation_states WHERE id = $1::int",
					   repl_number(id));
	char **row = rows == NIL ? (char *[]){NULL, NULL} : linitial(rows);

	return (DerivedState){FullTransactionIdFromU64(repl_to_number(row[0])), repl_to_flag(row[1])};
}

void
repl_derived_note_written(int id, bool recomputed)
{
	QUERY("UPDATE replication.derivation_states SET written_by = pg_current_xact_id(),"
		  " written_at = clock_timestamp(), last_error = NULL,"
		  " recomputes = recomputes + $2::bool::int, increments = increments + (NOT $2::bool)::int"
		  " WHERE id = $1::int",
		  repl_number(id), repl_flag(recomputed));
}

void
repl_derived_note_error(int id, const char *error)
{
	QUERY("UPDATE replication.derivation_states SET last_error = $2 WHERE id = $1::int",
		  repl_number(id), error);
}

void
repl_derived_store_next_refresh(int id, TimestampTz time)
{
	QUERY("UPDATE replication.derivation_states SET next_refresh = $2::timestamptz"
		  " WHERE id = $1::int",
		  repl_number(id), repl_time(time));
}

int
repl_derived_next_due(TimestampTz *time)
{
	List *rows =
		repl_query("SELECT id, to_json(next_refresh) #>> '{}'"
				   " FROM replication.derivation_states JOIN replication.derivations USING (id)"
				   " WHERE next_refresh IS NOT NULL ORDER BY next_refresh LIMIT 1",
				   0, NULL);

	if (rows == NIL)
		return 0;
	*time = repl_to_time(((char **) linitial(rows))[1]);
	return (int) repl_to_number(repl_query_first(rows));
}
