/*
 * leaves.c
 *	  Finds out how far each leaf is captured, and what it would take.
 *
 * A table's own replica identity is the one that it has, unless that is FULL and some flow
 * remembers another.  Judging by it keeps flows that come and go from disturbing each other.
 */
#include "postgres.h"

#include "source/postgres/log/log.h"
#include "support/support.h"

typedef enum StateColumn
{
	STATE_ID,
	STATE_NAME,
	STATE_WANTED,
	STATE_NEEDS_FULL,
	STATE_IS_FULL,
	STATE_PUBLISHED,
	STATE_NARROWED,
	STATE_REMEMBERED,
	STATE_REMEMBERED_BY_OTHERS,
	STATE_OWN_IDENTITY,
	STATE_RESTORE_CLAUSE,
	STATE_HAS_PUBLICATION,
	STATE_LOGGED,
	STATE_OWNED,
	STATE_COLUMN_LIST,
	STATE_HAS_VIRTUAL,
	STATE_OMITS_GENERATED,
	STATE_STRANDED
} StateColumn;

/* From 18 on, a published table with such a column and REPLICA IDENTITY FULL refuses updates. */
#define HAS_VIRTUAL                                                                                \
	"EXISTS (SELECT FROM pg_attribute WHERE attrelid = l.oid AND attgenerated = 'v' OFFSET 0)"

/* Gives the pg_class row "l" its "own" identity, and its row "r" in the flow's publication. */
static char *
leaf_joins_sql(const PgSource *source)
{
	return psprintf(
		"LEFT JOIN pg_publication_rel r ON r.prrelid = l.oid"
		"   AND r.prpubid = (SELECT oid FROM pg_publication WHERE pubname = %s)"
		/* An object is searched by its keys, where a CTE would be read again for each table. */
		" LEFT JOIN LATERAL (SELECT entry ->> 0 AS identity, (entry ->> 1)::oid AS index"
		"   FROM (SELECT (SELECT jsonb_object_agg(relid, jsonb_build_array(identity, index)"
		"       ORDER BY publication DESC) FROM remembered) -> l.oid::text AS entry) found"
		"   WHERE l.relreplident = 'f' OFFSET 0) m ON true"
		" CROSS JOIN LATERAL (SELECT coalesce(m.identity, l.relreplident::text) AS identity,"
		"   coalesce(m.index, (SELECT indexrelid FROM pg_index"
		"     WHERE indrelid = l.oid AND indisreplident), 0) AS index,"
		"   l.oid IN (SELECT relid FROM remembered WHERE publication = %s) AS remembered) own",
		repl_log_literal(source), repl_log_literal(source));
}

/* A table that leaves the publication, or gets a row filter there, gets another row in it. */
char *
repl_log_mark_sql(Source *source)
{
	return psprintf(
		"(SELECT CASE WHEN count(r.oid) = count(*)"
		"     AND bool_or(l.relreplident = 'f' AND " HAS_VIRTUAL ") IS NOT TRUE"
		"   THEN '1 ' || hashtextextended(concat("
		"   string_agg((r.oid, CASE WHEN own.remembered THEN (l.relreplident, 0)::text"
		"     ELSE (own.identity, own.index)::text END)::text, '' ORDER BY l.oid)), 0) END"
		" FROM pg_class l %s WHERE l.oid = ANY (parts.leaves))",
		leaf_joins_sql((PgSource *) source));
}

bool
repl_log_needs_whole_rows(const Feed *feed)
{
	const SourceTable *table = feed->table;

	for (int i = 0; i < list_length(table->key); i++)
		if (table->columns[list_nth_int(table->key, i)].generated != NULL)
			return true;
	return feed->whole_old_rows || table->key == NIL || !table->key_is_exact;
}

/* The names of the key's columns; none if whole rows are needed. */
static char *
sufficient_key_sql(const Feed *feed)
{
	const SourceTable *table = feed->table;
	List *names = NIL;

	for (int i = 0; i < list_length(table->key) && !repl_log_needs_whole_rows(feed); i++)
		names = lappend(names, (char *) table->columns[list_nth_int(table->key, i)].name);
	return repl_pg_array(names, "name");
}

/* A query for each wanted leaf, with the key that serves all of its feeds, or an empty one. */
static char *
wanted_sql(List *feeds)
{
	StringInfoData rows;

	initStringInfo(&rows);
	foreach_item (Feed, feed, feeds)
		appendStringInfo(&rows, ", (%s, %s)", repl_pg_oid_array(repl_pg_leaf_ids(list_make1(feed))),
						 sufficient_key_sql(feed));
	return psprintf("SELECT oid, CASE WHEN min(key) = max(key) THEN min(key) ELSE '{}' END AS key"
					" FROM (VALUES ('{}'::oid[], '{}'::name[])%s) feed (leaves, key),"
					"   unnest(leaves) oid GROUP BY oid",
					rows.data);
}

static const char needs_full_sql[] =
	"w.oid IS NOT NULL AND own.identity <> 'f' AND NOT EXISTS (SELECT FROM pg_index i,"
	"   LATERAL (SELECT ARRAY(SELECT attname FROM pg_attribute"
	"     WHERE attrelid = l.oid AND attnum = ANY (" KEY_COLUMNS ")) AS names) k"
	" WHERE i.indrelid = l.oid AND i.indisvalid AND i.indimmediate"
	"   AND CASE own.identity WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indexrelid = own.index END"
	"   AND k.names @> w.key AND k.names <@ w.key)";

/* Published without any identity, so that the source refuses its updates. */
static const char stranded_sql[] =
	"r.oid IS NOT NULL AND l.relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_index"
	" WHERE indrelid = l.oid AND indisvalid AND indimmediate"
	"   AND CASE l.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)";

static const char restore_clause_sql[] =
	"CASE own.identity WHEN 'n' THEN 'NOTHING' ELSE coalesce("
	" (SELECT 'USING INDEX ' || quote_ident(x.relname)"
	"  FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid"
	"  WHERE own.identity = 'i' AND i.indexrelid = own.index AND i.indrelid = l.oid"
	"    AND NOT EXISTS (SELECT FROM pg_attribute"
	"      WHERE attrelid = l.oid AND attnum = ANY (" KEY_COLUMNS ") AND NOT attnotnull)),"
	" 'DEFAULT') END";

/* Column lists and row filters came with version 15, hence the detour through JSON. */
static const char column_list_sql[] =
	"(SELECT min(p.pubname::text)"
	" FROM (SELECT l.oid UNION ALL SELECT relid::oid FROM pg_partition_ancestors(l.oid)) up (oid),"
	"   LATERAL (SELECT * FROM pg_publication_rel WHERE prrelid = up.oid OFFSET 0) o"
	"   JOIN pg_publication p ON p.oid = o.prpubid"
	" WHERE o.oid IS DISTINCT FROM r.oid AND (p.pubupdate OR p.pubdelete)"
	"   AND to_json(o) ->> 'prattrs' IS NOT NULL)";

/* Only 18 has "pubgencols".  There, FULL needs every publication to have the stored columns. */
static const char omits_generated_sql[] =
	"CASE WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = l.oid AND attgenerated = 's')"
	" THEN (SELECT min(p.pubname::text) FROM pg_publication p"
	"   WHERE (p.pubupdate OR p.pubdelete) AND to_json(p) ->> 'pubgencols' = 'n'"
	"   AND EXISTS (SELECT FROM pg_get_publication_tables(p.pubname::text) t WHERE t.relid = l.oid"
	"     OR t.relid IN (SELECT relid FROM pg_partition_ancestors(l.oid)))) END";

static char *
states_sql(const PgSource *source, List *feeds)
{
	const char *name = repl_log_literal(source);

	return psprintf(
		"WITH %s, wanted AS (%s), ours AS (SELECT oid FROM pg_publication WHERE pubname = %s)"
		" SELECT l.oid, format('%%s.%%I', l.relnamespace::regnamespace, l.relname),"
		"   w.oid IS NOT NULL, %s, l.relreplident = 'f', r.oid IS NOT NULL,"
		"   coalesce(to_json(r) ->> 'prattrs', to_json(r) ->> 'prqual') IS NOT NULL, own.remembered,"
		"   l.oid IN (SELECT relid FROM remembered WHERE publication <> %s),"
		"   concat_ws(':', l.oid, own.identity, own.index), %s, EXISTS (TABLE ours),"
		"   l.relkind = 'r' AND l.relpersistence = 'p' AND l.oid >= 16384,"
		"   pg_has_role(l.relowner, 'USAGE'), %s, " HAS_VIRTUAL ", %s, %s"
		" FROM pg_class l LEFT JOIN wanted w ON w.oid = l.oid %s"
		" WHERE l.oid IN (SELECT oid FROM wanted"
		"   UNION SELECT prrelid FROM pg_publication_rel WHERE prpubid = (TABLE ours)"
		"   UNION SELECT relid FROM remembered WHERE publication = %s)"
		" ORDER BY l.oid",
		repl_pg_remembered_sql, wanted_sql(feeds), name, needs_full_sql, name, restore_clause_sql,
		column_list_sql, omits_generated_sql, stranded_sql, leaf_joins_sql(source), name);
}

static void
find_problem(LeafState *leaf, const Answer *answer, int row)
{
	const char *publication = repl_pg_optional(answer, row, STATE_COLUMN_LIST);
	const char *omitting = repl_pg_optional(answer, row, STATE_OMITS_GENERATED);

	if (!repl_pg_flag(answer, row, STATE_LOGGED))
	{
		leaf->problem = "the table is unlogged, foreign or a system catalog, so its changes cannot "
						"be decoded";
		leaf->remedy = UNLOGGED_REMEDY;
	}
	else if (!repl_pg_flag(answer, row, STATE_OWNED))
	{
		leaf->problem =
			"the role of the user mapping does not own the table, so it cannot publish it";
		leaf->remedy = "On the source, make that role a member of the table's owner.";
	}
	else if (leaf->needs_full && !leaf->is_full && publication != NULL)
	{
		leaf->problem = psprintf("the table needs REPLICA IDENTITY FULL, under which its updates "
								 "would fail, since publication \"%s\" has a column list for it",
								 publication);
		leaf->remedy =
			"Remove that column list, or copy the table by its key and without a filter.";
	}
	else if (leaf->needs_full && !leaf->is_full && omitting != NULL)
	{
		leaf->problem = psprintf("the table needs REPLICA IDENTITY FULL, under which its updates "
								 "would fail, since publication \"%s\" omits its generated columns",
								 omitting);
		leaf->remedy =
			"Give that publication publish_generated_columns = stored, or use capture => 'trigger'.";
	}
	else if (leaf->obstructs)
	{
		leaf->problem = "the table has a virtual generated column and needs REPLICA IDENTITY FULL, "
						"so its updates would fail while it is published";
		leaf->remedy =
			"Use capture => 'trigger', or copy the table by its key and without a filter.";
	}
}

static LeafState *
read_state(const Answer *answer, int row, bool wants_stranded)
{
	LeafState *leaf = palloc0(sizeof(LeafState));

	leaf->id = (Oid) repl_pg_integer(answer, row, STATE_ID);
	leaf->name = repl_pg_text(answer, row, STATE_NAME);
	leaf->wanted = repl_pg_flag(answer, row, wants_stranded ? STATE_STRANDED : STATE_WANTED);
	leaf->needs_full =
		repl_pg_flag(answer, row, wants_stranded ? STATE_STRANDED : STATE_NEEDS_FULL);
	leaf->is_full = repl_pg_flag(answer, row, STATE_IS_FULL);
	leaf->published = repl_pg_flag(answer, row, STATE_PUBLISHED);
	leaf->narrowed = repl_pg_flag(answer, row, STATE_NARROWED);
	leaf->remembered = repl_pg_flag(answer, row, STATE_REMEMBERED);
	leaf->remembered_by_others = repl_pg_flag(answer, row, STATE_REMEMBERED_BY_OTHERS);
	leaf->own_identity = repl_pg_text(answer, row, STATE_OWN_IDENTITY);
	leaf->restore_sql = psprintf("ALTER TABLE ONLY %s REPLICA IDENTITY %s", leaf->name,
								 repl_pg_text(answer, row, STATE_RESTORE_CLAUSE));
	leaf->has_publication = repl_pg_flag(answer, row, STATE_HAS_PUBLICATION);
	leaf->obstructs =
		(leaf->needs_full || leaf->is_full) && repl_pg_flag(answer, row, STATE_HAS_VIRTUAL);
	if (leaf->wanted)
		find_problem(leaf, answer, row);
	return leaf;
}

static List *
read_states(PgSource *source, List *feeds, bool wants_stranded)
{
	Answer *answer = repl_pg_ask(source, states_sql(source, feeds));
	List *leaves = NIL;

	for (int row = 0; row < answer->rows; row++)
		leaves = lappend(leaves, read_state(answer, row, wants_stranded));
	return leaves;
}

List *
repl_log_leaf_states(PgSource *source, List *feeds)
{
	return feeds == NIL && source->is_pristine ? NIL : read_states(source, feeds, false);
}

List *
repl_log_stranded_states(PgSource *source)
{
	return read_states(source, NIL, true);
}
