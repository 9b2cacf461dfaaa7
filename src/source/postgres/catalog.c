/*
 * catalog.c
 *	  Reads the source's catalog: descriptions, fingerprints and listings.
 *
 * Each call is one statement, so it sees one state of the catalog.  All that concerns one table is
 * in subqueries on its pg_class row "c", which keeps the cost linear whatever the catalog's
 * statistics say.  Functions that lock tables, such as pg_partition_tree(), are avoided; the one
 * exception is pg_get_expr(), for generated columns.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "compat.h"
#include "source/postgres/pg_source.h"
#include "support/support.h"

#define IS_LIVE "a.attnum > 0 AND NOT a.attisdropped"

/* MD5 is not available in FIPS mode. */
static char *
hash_sql(const char *text)
{
	return psprintf("left(encode(sha256(textsend(%s)), 'hex'), 32)", text);
}

/*
 * Anybody may name a publication like ours, so it counts only for its owner's tables.  A dump takes
 * its comment to a database where the oids are those of other tables.
 */
const char repl_pg_remembered_sql[] =
	"remembered AS MATERIALIZED ("
	" SELECT p.pubname AS publication, l.oid AS relid, m[2] AS identity, m[3]::oid AS index"
	" FROM pg_publication p,"
	"   regexp_matches(obj_description(p.oid, 'pg_publication'),"
	"     '\\m([0-9]{1,10}):([dni]):([0-9]{1,10})\\M', 'g') m,"
	"   LATERAL (SELECT oid, relowner FROM pg_class"
	"     WHERE oid = least(m[1]::int8, 4294967295)::oid OFFSET 0) l"
	" WHERE starts_with(p.pubname, 'replication_') AND m[3]::int8 <= 4294967295"
	"   AND pg_has_role(p.pubowner, l.relowner, 'USAGE')"
	"   AND strpos(obj_description(p.oid, 'pg_publication'), " OID_SCOPE_SQL ") > 0)";

static const char leaves_sql[] =
	"CASE WHEN c.relkind <> 'p' THEN ARRAY[c.oid] ELSE ARRAY("
	" WITH RECURSIVE tree AS (SELECT c.oid, c.relkind UNION ALL"
	"   SELECT i.inhrelid, (SELECT relkind FROM pg_class WHERE oid = i.inhrelid)"
	"   FROM tree JOIN pg_inherits i ON i.inhparent = tree.oid"
	"   WHERE tree.relkind = 'p' AND NOT i.inhdetachpending)"
	" SELECT oid FROM tree WHERE relkind <> 'p' ORDER BY oid) END";

/* The types of columns that are not built in, and all that they are made of. */
static const char types_sql[] =
	"ARRAY(WITH RECURSIVE used (oid) AS ("
	"   SELECT a.atttypid FROM pg_attribute a"
	"   WHERE a.attrelid = c.oid AND " IS_LIVE " AND a.atttypid >= 10000"
	"  UNION SELECT part FROM used, LATERAL (SELECT * FROM pg_type WHERE oid = used.oid OFFSET 0) t,"
	"     LATERAL (SELECT t.typbasetype UNION ALL SELECT t.typelem"
	"       UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid"
	"       UNION ALL SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid"
	"       UNION ALL SELECT a.atttypid FROM pg_attribute a"
	"         WHERE a.attrelid = t.typrelid AND " IS_LIVE ") parts (part)"
	"   WHERE t.oid >= 10000 AND part <> 0)"
	" SELECT oid FROM used ORDER BY oid)";

/* Setting FULL unmarks the identity's index, and that must not change the key. */
static const char key_index_sql[] =
	"(SELECT i.indexrelid FROM pg_index i"
	" WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid"
	"   AND i.indpred IS NULL AND i.indexprs IS NULL"
	"   AND NOT EXISTS (SELECT FROM pg_attribute a WHERE a.attrelid = c.oid"
	"     AND a.attnum = ANY (" KEY_COLUMNS ") AND NOT " HAS_NO_NULLS " OFFSET 0)"
	" ORDER BY i.indisreplident"
	"     OR c.relreplident = 'f' AND i.indexrelid IN (SELECT index FROM remembered) DESC,"
	"   i.indisprimary DESC, i.indimmediate DESC, i.indexrelid LIMIT 1)";

char *
repl_pg_columns_mark_sql(const char *table)
{
	return hash_sql(psprintf("ARRAY(SELECT (a.attnum, a.attname, a.atttypid, a.atttypmod,"
							 " a.attgenerated) FROM pg_attribute a"
							 " WHERE a.attrelid = %s AND " IS_LIVE " ORDER BY a.attnum)::text",
							 table));
}

char *
repl_pg_types_mark_sql(const char *types)
{
	return hash_sql(psprintf(
		"(SELECT string_agg((t.oid, t.typname,"
		" (SELECT nspname FROM pg_namespace WHERE oid = t.typnamespace),"
		" ARRAY(SELECT (e.oid, e.enumlabel)::text FROM pg_enum e"
		"   WHERE e.enumtypid = t.oid ORDER BY e.enumsortorder),"
		" ARRAY(SELECT (a.attnum, a.attname, a.atttypid, a.atttypmod, a.attcollation)::text"
		"   FROM pg_attribute a WHERE a.attrelid = t.typrelid AND " IS_LIVE
		"   ORDER BY a.attnum))::text, '' ORDER BY t.oid)"
		" FROM pg_type t WHERE t.oid = ANY (%s))",
		types));
}

/* Gives each row "c" its schema "n" and its "parts". */
static char *
parts_sql(void)
{
	return psprintf("JOIN pg_namespace n ON n.oid = c.relnamespace,"
					" LATERAL (SELECT %s AS leaves, %s AS types, %s AS key_index OFFSET 0) parts",
					leaves_sql, types_sql, key_index_sql);
}

/* Any change to a column writes its pg_attribute row, so the row's xmin stands for all of it. */
static char *
fingerprint_sql(void)
{
	return hash_sql(psprintf(
		"(c.oid, n.nspname, c.relname, parts.key_index, %s,"
		" ARRAY(SELECT (a.attnum, a.xmin, CASE WHEN a.atthasdef THEN (SELECT oid"
		"     FROM pg_attrdef WHERE adrelid = c.oid AND adnum = a.attnum) END)::text"
		"   FROM pg_attribute a WHERE a.attrelid = c.oid AND " IS_LIVE " ORDER BY a.attnum),"
		" ARRAY(SELECT (l.oid, l.relnamespace::regnamespace, l.relname, l.relfilenode)::text"
		"   FROM pg_class l WHERE l.oid = ANY (parts.leaves) ORDER BY l.oid),"
		" ARRAY(SELECT i.indexrelid FROM pg_index i"
		"   WHERE i.indrelid = c.oid AND i.indisvalid ORDER BY 1))::text",
		repl_pg_types_mark_sql("parts.types")));
}

/* The column that holds the locale has changed its name twice. */
static char *
collation_sql(const char *collation, const char *usual)
{
	return psprintf(
		"(SELECT json_build_object('name', o.collname, 'provider', o.collprovider,"
		"   'schema', (SELECT nspname FROM pg_namespace WHERE oid = o.collnamespace),"
		"   'locale', coalesce(to_json(o) ->> 'colllocale', to_json(o) ->> 'colliculocale',"
		"     o.collcollate),"
		"   'ctype', CASE o.collprovider WHEN 'c' THEN o.collctype END,"
		"   'deterministic', o.collisdeterministic)"
		" FROM pg_collation o WHERE o.oid = %s AND o.oid <> %s)",
		collation, usual);
}

/* In the form of a collation. */
static const char locale_sql[] =
	"(SELECT json_build_object('name', 'default', 'schema', 'pg_catalog', 'deterministic', true,"
	"   'provider', coalesce(j ->> 'datlocprovider', 'c'),"
	"   'locale', coalesce(j ->> 'datlocale', j ->> 'daticulocale', d.datcollate),"
	"   'ctype', coalesce(j ->> 'datlocale', j ->> 'daticulocale', d.datctype))"
	" FROM pg_database d, to_json(d) j WHERE d.datname = current_database())";

/* What columns and the fields of composites have in common, from the pg_attribute row "a". */
static char *
attribute_members_sql(void)
{
	return psprintf(
		"'id', a.attnum, 'name', a.attname, 'type', a.atttypid::text, 'typmod', a.atttypmod,"
		" 'collation', %s",
		collation_sql("a.attcollation",
					  "(SELECT typcollation FROM pg_type WHERE oid = a.atttypid)"));
}

static char *
columns_sql(void)
{
	return psprintf(
		"(SELECT json_agg(json_build_object(%s,"
		"   'not_null', " HAS_NO_NULLS ", 'may_be_unsent', a.attlen = -1,"
		"   'generated', CASE WHEN a.attgenerated <> '' THEN pg_get_expr(d.adbin, c.oid) END,"
		"   'generation', CASE WHEN a.attgenerated <> '' THEN %s END,"
		"   'collation_id', a.attcollation::int8, 'stamp', a.xmin::text::int8,"
		"   'default_id', coalesce(d.oid, 0)::int8,"
		"   'has_missing', (SELECT bool_or(atthasmissing) FROM pg_attribute"
		"     WHERE attrelid = ANY (parts.leaves) AND attname = a.attname))"
		"   ORDER BY a.attnum)"
		" FROM pg_attribute a"
		" LEFT JOIN pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum"
		" WHERE a.attrelid = c.oid AND " IS_LIVE ")",
		attribute_members_sql(), hash_sql("d.adbin::text"));
}

static const char type_kind_sql[] =
	"CASE WHEN t.oid < 16384 AND s.nspname = 'pg_catalog' THEN 'builtin'"
	" WHEN (SELECT typarray FROM pg_type WHERE oid = t.typelem) = t.oid THEN 'array'"
	" WHEN x.extname IS NOT NULL THEN 'extension'"
	" ELSE CASE t.typtype WHEN 'e' THEN 'enum' WHEN 'd' THEN 'domain' WHEN 'c' THEN 'composite'"
	"   WHEN 'r' THEN 'range' WHEN 'm' THEN 'multirange' ELSE 'opaque' END END";

/*
 * The built-in types named here hold oids, depend on the client's encoding, have no binary form,
 * or cannot receive some value that they send.  Nor may one side's infinite interval, which is new
 * in 17, become the other's finite one.
 */
static const char type_is_binary_sql[] =
	"CASE WHEN k.kind = 'builtin' THEN t.typname !~"
	"   '^_?(reg.*|aclitem|xml|tsquery|gtsvector|int2vector|oidvector|pg_(?!lsn|snapshot).*)$'"
	"   AND (t.typname !~ '^_?interval$' OR " INFINITE_INTERVALS_SQL
	"     = (current_setting('server_version_num')::int4 >= 170000))"
	" ELSE k.kind NOT IN ('extension', 'opaque') END";

static char *
type_sql(void)
{
	return psprintf(
		"json_build_object('kind', k.kind, 'schema', s.nspname, 'name', t.typname,"
		" 'extension', x.extname, 'binary', %s,"
		" 'base', coalesce(r.rngsubtype, nullif(t.typbasetype, 0), nullif(t.typelem, 0),"
		"   (SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid))::text,"
		" 'base_typmod', t.typtypmod, 'base_collation', %s,"
		" 'multirange_name', (SELECT typname FROM pg_type WHERE oid = r.rngmultitypid),"
		" 'is_row', (SELECT relkind <> 'c' FROM pg_class WHERE oid = t.typrelid),"
		" 'labels', (SELECT json_agg(json_build_object('id', e.oid::int8, 'name', e.enumlabel)"
		"   ORDER BY e.enumsortorder) FROM pg_enum e WHERE e.enumtypid = t.oid),"
		" 'fields', (SELECT json_agg(json_build_object(%s) ORDER BY a.attnum)"
		"   FROM pg_attribute a WHERE a.attrelid = t.typrelid AND " IS_LIVE "))",
		type_is_binary_sql,
		collation_sql("coalesce(r.rngcollation, t.typcollation)",
					  "(SELECT typcollation FROM pg_type"
					  " WHERE oid = coalesce(r.rngsubtype, t.typbasetype))"),
		attribute_members_sql());
}

static char *
all_types_sql(void)
{
	return psprintf(
		"(SELECT json_object_agg(t.oid, %s ORDER BY t.oid)"
		" FROM pg_type t JOIN pg_namespace s ON s.oid = t.typnamespace"
		" LEFT JOIN pg_range r ON r.rngtypid = t.oid,"
		" LATERAL (SELECT (SELECT e.extname FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid"
		"   WHERE d.classid = 'pg_type'::regclass AND d.objid = t.oid AND d.deptype = 'e')"
		"   AS extname OFFSET 0) x,"
		" LATERAL (SELECT %s AS kind OFFSET 0) k"
		" WHERE t.oid = ANY (parts.types ||"
		"   ARRAY(SELECT a.atttypid FROM pg_attribute a WHERE a.attrelid = c.oid AND " IS_LIVE
		")))",
		type_sql(), type_kind_sql);
}

static const char index_members_sql[] =
	"'key', (SELECT " KEY_COLUMNS " FROM pg_index i WHERE i.indexrelid = parts.key_index),"
	" 'key_is_exact', (SELECT indimmediate FROM pg_index WHERE indexrelid = parts.key_index),"
	" 'indexes', (SELECT json_agg(json_build_object('columns', " KEY_COLUMNS ","
	"     'method', (SELECT m.amname FROM pg_class x JOIN pg_am m ON m.oid = x.relam"
	"       WHERE x.oid = i.indexrelid)) ORDER BY i.indexrelid)"
	"   FROM pg_index i WHERE i.indrelid = c.oid AND i.indisvalid AND i.indpred IS NULL"
	"     AND 0 < ALL (i.indkey::int2[]) AND i.indexrelid IS DISTINCT FROM parts.key_index)";

static char *
document_sql(void)
{
	return psprintf(
		"json_strip_nulls(json_build_object('version', 1, 'id', c.oid::text,"
		" 'schema', n.nspname, 'name', c.relname, 'fingerprint', %s, 'columns', %s, 'types', %s,"
		" %s, 'partitioned', c.relkind = 'p', 'columns_mark', %s, 'types_mark', %s,"
		" 'last_column', c.relnatts,"
		" 'is_view', CASE WHEN c.relkind IN ('v', 'm') THEN true END,"
		" 'marked_types', parts.types::text, 'locale', %s,"
		" 'leaves', (SELECT json_agg(json_build_object('id', l.oid::int8, 'name', l.relname,"
		"     'schema', (SELECT nspname FROM pg_namespace WHERE oid = l.relnamespace),"
		"     'filenode', l.relfilenode::int8) ORDER BY l.oid)"
		"   FROM pg_class l WHERE l.oid = ANY (parts.leaves))))",
		fingerprint_sql(), columns_sql(), all_types_sql(), index_members_sql,
		repl_pg_columns_mark_sql("c.oid"), repl_pg_types_mark_sql("parts.types"), locale_sql);
}

static const char relation_kind_sql[] =
	"CASE c.relkind WHEN 'r' THEN CASE WHEN c.relispartition THEN 'partition' ELSE 'table' END"
	" WHEN 'p' THEN 'partitioned table' WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view'"
	" WHEN 'f' THEN 'foreign table' WHEN 'S' THEN 'sequence' WHEN 'c' THEN 'type'"
	" WHEN 't' THEN 'TOAST table' ELSE 'index' END";

/* Two arrays, of the TableNames' schemas and of their names. */
static char *
name_arrays_sql(List *names)
{
	List *schemas = NIL;
	List *tables = NIL;

	foreach_item (TableName, name, names)
	{
		schemas = lappend(schemas, (char *) name->schema);
		tables = lappend(tables, (char *) name->name);
	}
	return psprintf("%s, %s", repl_pg_array(schemas, "name"), repl_pg_array(tables, "name"));
}

/* A query for the oid, which may be null, and the "place" of each table in those arrays. */
static char *
named_tables_sql(const char *arrays)
{
	return psprintf("SELECT (SELECT oid FROM pg_class WHERE relname = w.name AND relnamespace ="
					"   (SELECT oid FROM pg_namespace WHERE nspname = w.schema)) AS oid, w.place"
					" FROM unnest(%s) WITH ORDINALITY w (schema, name, place)",
					arrays);
}

static char *
descriptions_sql(const char *arrays)
{
	return psprintf("WITH %s SELECT found.* FROM (%s OFFSET 0) named LEFT JOIN LATERAL ("
					" SELECT %s, CASE WHEN c.relkind IN ('r', 'p', 'v', 'm') THEN %s END"
					" FROM pg_class c %s WHERE c.oid = named.oid OFFSET 0) found ON true"
					" ORDER BY named.place",
					repl_pg_remembered_sql, named_tables_sql(arrays), relation_kind_sql,
					document_sql(), parts_sql());
}

/* For one table, planning is most of the work.  A session that asks twice may well ask often. */
static char *
lone_description_sql(Connection *control, TableName *name)
{
	if (control->lone_descriptions == 1)
		repl_pg_query(control, psprintf("PREPARE describe (name, name) AS %s",
										descriptions_sql("ARRAY[$1], ARRAY[$2]")));
	if (control->lone_descriptions++ == 0)
		return descriptions_sql(name_arrays_sql(list_make1(name)));
	return psprintf("EXECUTE describe (%s, %s)", repl_pg_literal(name->schema),
					repl_pg_literal(name->name));
}

static void
refuse_kind(const TableName *name, const char *kind)
{
	ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("cannot replicate %s %s", kind,
				   quote_qualified_identifier(name->schema, name->name)),
			errdetail("Only tables and views can be replicated."),
			errhint("Name the tables that hold the rows."));
}

List *
repl_pg_describe(Source *source, List *names)
{
	PgSource *self = (PgSource *) source;
	List *tables = NIL;

	if (names == NIL)
		return NIL;
	repl_pg_await_deliveries(self, repl_pg_control(self));

	Answer *answer = repl_pg_ask(
		self, list_length(names) == 1 ? lone_description_sql(repl_pg_control(self), linitial(names))
									  : descriptions_sql(name_arrays_sql(names)));

	for (int i = 0; i < list_length(names); i++)
	{
		const char *kind = repl_pg_optional(answer, i, 0);
		const char *document = repl_pg_optional(answer, i, 1);

		if (kind != NULL && document == NULL)
			refuse_kind(list_nth(names, i), kind);
		if (kind != NULL && strcmp(((TableName *) list_nth(names, i))->schema, "pg_catalog") == 0)
			refuse_kind(list_nth(names, i), "system catalog");
		tables = lappend(tables, document == NULL ? NULL : repl_description_parse(document));
	}
	return tables;
}

static char *
surveyed_tables_sql(List *schemas, List *feeds)
{
	List *names = NIL;
	List *ids = NIL;

	foreach_item (Feed, feed, feeds)
	{
		TableName *name = palloc(sizeof(TableName));

		*name = (TableName){feed->table->schema, feed->table->name};
		names = lappend(names, name);
		ids = lappend_oid(ids, repl_pg_facts(feed->table)->id);
	}
	return psprintf("SELECT oid FROM (%s) named UNION SELECT unnest(%s)"
					" UNION SELECT oid FROM pg_class WHERE relkind IN ('r', 'p') AND relnamespace"
					"   IN (SELECT oid FROM pg_namespace WHERE nspname = ANY (%s))",
					named_tables_sql(name_arrays_sql(names)), repl_pg_oid_array(ids),
					repl_pg_array(schemas, "name"));
}

List *
repl_pg_survey(Source *source, List *schemas, List *feeds)
{
	PgSource *self = (PgSource *) source;
	List *sightings = NIL;
	Answer *answer = repl_pg_ask(
		self, psprintf("WITH %s SELECT n.nspname, c.relname, c.oid, %s, %s,"
					   "   c.relkind IN ('r', 'p') AND NOT c.relispartition"
					   "   AND NOT EXISTS (SELECT FROM pg_depend"
					   "     WHERE classid = 'pg_class'::regclass AND objid = c.oid"
					   "     AND deptype = 'e' OFFSET 0), c.relkind IN ('v', 'm')"
					   " FROM pg_class c %s WHERE c.oid IN (%s)"
					   " AND c.relkind IN ('r', 'p', 'v', 'm')"
					   " ORDER BY 1, 2",
					   repl_pg_remembered_sql, fingerprint_sql(), self->capture->mark_sql(source),
					   parts_sql(), surveyed_tables_sql(schemas, feeds)));

	for (int i = 0; i < answer->rows; i++)
	{
		Sighting *sighting = palloc(sizeof(Sighting));

		sighting->table = (TableName){repl_pg_text(answer, i, 0), repl_pg_text(answer, i, 1)};
		sighting->id = repl_pg_text(answer, i, 2);
		sighting->fingerprint = repl_pg_text(answer, i, 3);
		sighting->capture_mark = repl_pg_optional(answer, i, 4);
		sighting->standalone = repl_pg_flag(answer, i, 5);
		sighting->is_view = repl_pg_flag(answer, i, 6);
		sightings = lappend(sightings, sighting);
	}
	return sightings;
}

static char *
listing_sql(void)
{
	return psprintf(
		"WITH %s SELECT n.nspname, c.relname, %s, coalesce(size.rows, -1), coalesce(size.bytes, 0),"
		"   (SELECT string_agg(quote_ident(a.attname), ', ' ORDER BY k.place)"
		"    FROM pg_index i, unnest(" KEY_COLUMNS ") WITH ORDINALITY k (attnum, place),"
		"      pg_attribute a"
		"    WHERE i.indexrelid = parts.key_index AND a.attrelid = c.oid AND a.attnum = k.attnum)"
		" FROM pg_class c %s,"
		"   LATERAL (SELECT sum(l.reltuples::int8) FILTER (WHERE l.reltuples >= 0) AS rows,"
		"     sum(%s) AS bytes FROM pg_class l WHERE l.oid = ANY (parts.leaves)) size"
		" WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')"
		"   AND n.nspname !~ '^(pg_|information_schema$|replication_[0-9a-f]{16}$)'"
		"   AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')"
		" ORDER BY 1, 2",
		repl_pg_remembered_sql, relation_kind_sql, parts_sql(), repl_pg_size_sql(true));
}

List *
repl_pg_browse(Source *source)
{
	Answer *answer = repl_pg_ask((PgSource *) source, listing_sql());
	List *listings = NIL;

	for (int i = 0; i < answer->rows; i++)
	{
		SourceListing *listing = palloc(sizeof(SourceListing));

		listing->table = (TableName){repl_pg_text(answer, i, 0), repl_pg_text(answer, i, 1)};
		listing->kind = repl_pg_text(answer, i, 2);
		listing->rows = repl_pg_integer(answer, i, 3);
		listing->bytes = repl_pg_integer(answer, i, 4);
		listing->key = repl_pg_optional(answer, i, 5);
		listings = lappend(listings, listing);
	}
	return listings;
}
