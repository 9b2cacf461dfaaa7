/*
 * inspect.c
 *	  Reads what the other database's catalog says about a table.
 *
 * Its users may alter the table at any time, so each shipment asks again, by a prepared statement.
 */
#include "postgres.h"

#include "source/document.h"
#include "target/postgres/remote.h"
#include "target/table/ddl/ddl.h"

/* A JSON array of the names of those columns of a table, for names_in(). */
#define NAMES_SQL(table, numbers)                                                                  \
	"(SELECT json_agg(json_build_object('name', attname) ORDER BY place)"                          \
	" FROM unnest(" numbers ") WITH ORDINALITY listed (number, place), pg_attribute"               \
	" WHERE attrelid = " table " AND attnum = number)"

/* These are about the pg_class row "c", and "tree.members", which adds its partitions. */

static const char columns_sql[] =
	"SELECT json_agg(json_build_object('name', a.attname,"
	"   'type', format_type(a.atttypid, a.atttypmod), 'base', format_type(t.oid, -1),"
	"   'sized', format_type(t.oid, below.typmod), 'base_id', t.oid::int8,"
	"   'base_typmod', below.typmod, 'is_enum', t.typtype = 'e',"
	"   'holds_labels', 'e' IN (t.typtype, (SELECT typtype FROM pg_type WHERE oid = t.typelem)),"
	"   'equality', (SELECT format('OPERATOR(%s.=)', oprnamespace::regnamespace) FROM pg_operator"
	"     WHERE oprname = '=' AND oprleft = t.oid AND oprright = t.oid"
	"       AND oprnamespace = t.typnamespace),"
	"   'loose_collation', (SELECT oid::regcollation::text FROM pg_collation"
	"     WHERE oid = a.attcollation AND NOT collisdeterministic),"
	"   'generated', a.attgenerated <> '', 'identity', a.attidentity <> '',"
	"   'always_identity', a.attidentity = 'a', 'not_null', a.attnotnull,"
	"   'has_default', a.atthasdef"
	"     OR (SELECT typdefault IS NOT NULL FROM pg_type WHERE oid = a.atttypid)) ORDER BY a.attnum)"
	" FROM pg_attribute a,"
	"   LATERAL (WITH RECURSIVE layer (type, typmod, depth) AS (SELECT a.atttypid, a.atttypmod, 0"
	"     UNION ALL SELECT d.typbasetype, d.typtypmod, depth + 1 FROM layer, LATERAL"
	"       (SELECT * FROM pg_type WHERE oid = layer.type AND typtype = 'd' OFFSET 0) d)"
	"     SELECT * FROM layer ORDER BY depth DESC LIMIT 1) below,"
	"   LATERAL (SELECT * FROM pg_type WHERE oid = below.type OFFSET 0) t"
	" WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped";

static const char indexes_sql[] =
	"SELECT json_agg(json_build_object('name', i.indexrelid::regclass::text,"
	"   'constraint', (SELECT quote_ident(conname) FROM pg_constraint"
	"     WHERE conrelid = i.indrelid AND conindid = i.indexrelid AND contype <> 'f'),"
	"   'method', (SELECT m.amname FROM pg_class x JOIN pg_am m ON m.oid = x.relam"
	"     WHERE x.oid = i.indexrelid),"
	"   'unique', i.indisunique, 'primary', i.indisprimary, 'of_partition', i.indrelid <> c.oid,"
	"   'excludes', i.indisexclusion, 'deferrable', NOT i.indimmediate,"
	"   'columns', CASE WHEN i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL THEN " NAMES_SQL(
		"i.indrelid",
		"(i.indkey::int2[])[0:i.indnkeyatts - 1]") " END) ORDER BY i.indexrelid)"
												   " FROM pg_index i WHERE i.indrelid = ANY (tree.members)"
												   "   AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = i.indexrelid AND i.indrelid <> c.oid)";

/* A foreign key has triggers at both ends, and those are found by an index. */
static const char foreign_keys_sql[] =
	"SELECT json_agg(json_build_object('name', k.conname,"
	"   'leaves', k.conrelid = ANY (tree.members), 'arrives', k.confrelid = ANY (tree.members),"
	"   'cascades', k.confdeltype NOT IN ('a', 'r'),"
	"   'cascades_updates', k.confupdtype NOT IN ('a', 'r'),"
	"   'referenced', " NAMES_SQL(
		"k.confrelid",
		"k.confkey") ") ORDER BY k.oid)"
					 " FROM pg_constraint k WHERE k.contype = 'f' AND k.oid = ANY (ARRAY("
					 "   SELECT tgconstraint FROM pg_trigger WHERE tgrelid = ANY (tree.members) AND tgenabled <> 'D'))";

/* Before PostgreSQL 15, a partition's copy of a trigger counts as internal. */
static const char triggers_sql[] =
	"SELECT json_agg(json_build_object('table', tgrelid::regclass::text,"
	"   'name', quote_ident(tgname)) ORDER BY oid)"
	" FROM pg_trigger WHERE tgrelid = ANY (tree.members) AND tgenabled = 'O'"
	"   AND (NOT tgisinternal OR tgparentid <> 0 AND tgconstraint = 0)";

const char *
repl_remote_inspection_sql(void)
{
	return psprintf(
		"PREPARE inspect (name, name) AS SELECT (SELECT json_build_object("
		"   'is_table', c.relkind IN ('r', 'p'), 'is_partitioned', c.relkind = 'p',"
		"   'is_durable', NOT EXISTS (SELECT FROM pg_class WHERE oid = ANY (tree.members)"
		"     AND (relpersistence <> 'p' OR relkind = 'f')),"
		"   'is_ours', pg_has_role(c.relowner, 'USAGE'),"
		"   'may_write', has_schema_privilege(c.relnamespace, 'USAGE')"
		"     AND has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'INSERT')"
		"     AND has_table_privilege(c.oid, 'UPDATE') AND has_table_privilege(c.oid, 'DELETE'),"
		"   'has_row_security', row_security_active(c.oid),"
		"   'has_rules', EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_enabled = 'O'),"
		"   'columns', (%s), 'indexes', (%s), 'foreign_keys', (%s), 'triggers', (%s))"
		" FROM pg_class c, LATERAL (SELECT ARRAY(WITH RECURSIVE member (oid) AS (SELECT c.oid"
		"   UNION ALL SELECT inhrelid FROM member, LATERAL (SELECT inhrelid FROM pg_inherits"
		"     WHERE inhparent = member.oid AND c.relkind = 'p' OFFSET 0) child)"
		"   TABLE member) AS members OFFSET 0) tree"
		" WHERE c.relname = $2 AND c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1))",
		columns_sql, indexes_sql, foreign_keys_sql, triggers_sql);
}

char *
repl_remote_document_sql(const SinkTable *table)
{
	return psprintf("EXECUTE inspect (%s, %s)", repl_pg_literal(table->schema),
					repl_pg_literal(table->name));
}

static List *
parse_each(JsonbContainer *object, const char *member, void *(*parse)(JsonbContainer *) )
{
	List *items = repl_document_objects(object, member);
	List *parsed = NIL;

	foreach_item (JsonbContainer, item, items)
		parsed = lappend(parsed, parse(item));
	return parsed;
}

static void *
parse_name(JsonbContainer *object)
{
	return repl_document_text(object, "name");
}

static void *
parse_column(JsonbContainer *object)
{
	RemoteColumn *column = palloc(sizeof(RemoteColumn));
	const char *equality = repl_document_optional_text(object, "equality");

	*column = (RemoteColumn){
		.name = repl_document_text(object, "name"),
		.type = repl_document_text(object, "type"),
		.base = repl_document_text(object, "base"),
		.sized = repl_document_text(object, "sized"),
		.base_id = (Oid) repl_document_integer(object, "base_id"),
		.base_typmod = (int32) repl_document_integer(object, "base_typmod"),
		.holds_labels = repl_document_flag(object, "holds_labels"),
		.is_enum = repl_document_flag(object, "is_enum"),
		.equality = equality != NULL ? equality : "=",
		.loose_collation = repl_document_optional_text(object, "loose_collation"),
		.is_generated = repl_document_flag(object, "generated"),
		.is_identity = repl_document_flag(object, "identity"),
		.is_always_identity = repl_document_flag(object, "always_identity"),
		.not_null = repl_document_flag(object, "not_null"),
		.has_default = repl_document_flag(object, "has_default"),
	};
	return column;
}

static void *
parse_index(JsonbContainer *object)
{
	RemoteIndex *index = palloc(sizeof(RemoteIndex));

	*index = (RemoteIndex){
		.name = repl_document_text(object, "name"),
		.constraint = repl_document_optional_text(object, "constraint"),
		.method = repl_document_text(object, "method"),
		.columns = parse_each(object, "columns", parse_name),
		.is_unique = repl_document_flag(object, "unique"),
		.is_primary = repl_document_flag(object, "primary"),
		.excludes = repl_document_flag(object, "excludes"),
		.is_deferrable = repl_document_flag(object, "deferrable"),
		.is_of_partition = repl_document_flag(object, "of_partition"),
	};
	return index;
}

static void *
parse_foreign_key(JsonbContainer *object)
{
	RemoteForeignKey *key = palloc(sizeof(RemoteForeignKey));

	*key = (RemoteForeignKey){
		.name = repl_document_text(object, "name"),
		.leaves = repl_document_flag(object, "leaves"),
		.arrives = repl_document_flag(object, "arrives"),
		.cascades = repl_document_flag(object, "cascades"),
		.cascades_updates = repl_document_flag(object, "cascades_updates"),
		.referenced = parse_each(object, "referenced", parse_name),
	};
	return key;
}

static void *
parse_trigger(JsonbContainer *object)
{
	RemoteTrigger *trigger = palloc(sizeof(RemoteTrigger));

	*trigger =
		(RemoteTrigger){repl_document_text(object, "table"), repl_document_text(object, "name")};
	return trigger;
}

RemoteTable *
repl_remote_parse(const PgSink *sink, const SinkTable *table, const char *document)
{
	JsonbContainer *root = &repl_document_parse(document)->root;
	RemoteTable *remote = palloc(sizeof(RemoteTable));

	*remote = (RemoteTable){
		.document = pstrdup(document),
		.name = repl_ddl_qualify(table->schema, table->name),
		.is_table = repl_document_flag(root, "is_table"),
		.is_durable = repl_document_flag(root, "is_durable"),
		.is_partitioned = repl_document_flag(root, "is_partitioned"),
		.is_ours = repl_document_flag(root, "is_ours"),
		.may_write = repl_document_flag(root, "may_write"),
		.has_row_security = repl_document_flag(root, "has_row_security"),
		.columns = parse_each(root, "columns", parse_column),
		.indexes = parse_each(root, "indexes", parse_index),
	};
	remote->rows = remote->is_partitioned ? remote->name : psprintf("ONLY %s", remote->name);
	if (!sink->is_replica)
	{
		remote->foreign_keys = parse_each(root, "foreign_keys", parse_foreign_key);
		remote->triggers = parse_each(root, "triggers", parse_trigger);
		remote->has_rules = repl_document_flag(root, "has_rules");
	}
	return remote;
}

RemoteTable *
repl_remote_inspect(PgSink *sink, const SinkTable *table)
{
	const char *document =
		repl_pg_optional(repl_remote_query(sink, repl_remote_document_sql(table)), 0, 0);

	return document == NULL ? NULL : repl_remote_parse(sink, table, document);
}

RemoteColumn *
repl_remote_find_column(const RemoteTable *remote, const char *name)
{
	foreach_item (RemoteColumn, column, remote->columns)
		if (strcmp(column->name, name) == 0)
			return column;
	return NULL;
}

List *
repl_remote_key_names(const Layout *layout)
{
	List *names = NIL;

	for (int i = 0; i < layout->nkeys; i++)
		names = lappend(names, (char *) layout->columns[layout->keys[i]].name);
	return names;
}

bool
repl_remote_same_names(const List *a, const List *b)
{
	foreach_item (char, name, a)
		if (repl_text_position(b, name) < 0)
			return false;
	return list_length(a) == list_length(b);
}

static bool
has_key_index(const RemoteTable *remote, const Layout *layout, bool any_will_do)
{
	List *key = repl_remote_key_names(layout);

	foreach_item (RemoteIndex, index, remote->indexes)
		if (key != NIL && index->is_unique && (any_will_do || !index->is_of_partition) &&
			repl_remote_same_names(index->columns, key))
			return true;
	return false;
}

bool
repl_remote_indexes_key(const RemoteTable *remote, const Layout *layout)
{
	return has_key_index(remote, layout, true);
}

bool
repl_remote_guards_key(const RemoteTable *remote, const Layout *layout)
{
	return has_key_index(remote, layout, false);
}
