/*
 * check.c
 *	  Refuses a shard that would alter or lose our values, or take one row for another.
 *
 * The wrapper tells nothing of the real table, so we ask over a connection of our own.  We do so
 * after writing, when the wrapper's transaction there keeps the table from being altered.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "storage/latch.h"
#include "storage/lock.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "source/postgres/connection.h"
#include "support/support.h"
#include "target/shards/statements.h"

/*
 * Each column's name and type, its Essence, and whether its collation is nondeterministic.  The
 * fields of composite types follow it, each under a path of positions such as ".2.1".
 */
#define COLUMNS_SQL                                                                                \
	"WITH RECURSIVE layer (name, path, shown, is_loose, type, typmod, is_array, depth) AS ("       \
	"  SELECT attname, '', format_type(atttypid, atttypmod), attcollation IN"                      \
	"   (SELECT oid FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic),"      \
	"   atttypid, atttypmod, false, 0"                                                             \
	"  FROM pg_attribute WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped"     \
	" UNION ALL SELECT name, below.*, depth + 1"                                                   \
	"  FROM layer, LATERAL (SELECT * FROM pg_type WHERE oid = type OFFSET 0) t, LATERAL ("         \
	"   SELECT path, shown, is_loose, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,"    \
	"    CASE typtype WHEN 'd' THEN typtypmod ELSE typmod END, is_array OR typtype <> 'd'"         \
	"   WHERE typtype = 'd' OR typelem <> 0 AND typlen < 0"                                        \
	"   UNION ALL SELECT path || '.' || row_number() OVER (ORDER BY attnum),"                      \
	"    format_type(atttypid, atttypmod), false, atttypid, atttypmod, false"                      \
	"   FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped) below)"   \
	" SELECT DISTINCT ON (name, path) name, shown, type::int8, typname, typmod, is_array,"         \
	"  typtype = 'e', is_loose, path"                                                              \
	" FROM layer, LATERAL (SELECT * FROM pg_type WHERE oid = type OFFSET 0) t"                     \
	" ORDER BY name, path, depth DESC"

#define CHILDREN_SQL "SELECT FROM pg_inherits WHERE inhparent = to_regclass(%s) LIMIT 1"

/* The wrapper leaves these settings as the shard has them, which our connection does not. */
#define HABITS_SQL                                                                                 \
	"SET LOCAL array_nulls TO DEFAULT; SET LOCAL synchronous_commit TO DEFAULT;"                   \
	" SET LOCAL lc_monetary TO DEFAULT;"                                                           \
	" SELECT current_setting('array_nulls') = 'off',"                                              \
	"  current_setting('synchronous_commit') = 'off', (-1234.56)::money::text <> '-$1,234.56'"

/* A type below its domains and its array. */
typedef struct Essence
{
	Oid id; /* the same on both sides only for a built-in type */
	const char *name;
	int32 typmod;
	bool is_array;
	bool is_enum;
} Essence;

typedef struct Link
{
	Oid server;
	Oid user;
	const char *options;
	Connection *connection;
} Link;

static List *idle_links;

static Essence
essence_of(Oid type, int32 typmod)
{
	type = getBaseTypeAndTypmod(type, &typmod);
	if (type_is_array(type) && get_typlen(type) < 0)
	{
		Essence element = essence_of(get_element_type(type), typmod);

		element.is_array = true;
		return element;
	}

	HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));

	if (tuple == NULL)
		elog(ERROR, "cache lookup failed for type %u", type);

	Essence essence = {type, pstrdup(NameStr(((Form_pg_type) GETSTRUCT(tuple))->typname)),
					   .typmod = typmod};

	ReleaseSysCache(tuple);
	return essence;
}

static bool
is_integer(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID;
}

/* The lowest eleven bits, with a sign. */
static int
scale_of(int32 typmod)
{
	return (((typmod - VARHDRSZ) & 0x7ff) ^ 1024) - 1024;
}

/* For one type on both sides, and a column that has a modifier. */
static bool
modifier_keeps_values(Essence column, int32 declared)
{
	switch (column.id)
	{
		case NUMERICOID:
			return declared >= 0 && scale_of(column.typmod) >= scale_of(declared);
		case TIMEOID:
		case TIMETZOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return column.typmod >= (declared < 0 ? MAX_TIMESTAMP_PRECISION : declared);
		case VARCHAROID:
		case BPCHAROID:
		case VARBITOID:
			return declared >= 0 && column.typmod >= declared;
		default:
			return column.typmod == declared;
	}
}

/* Does the column take each value as it is, or else raise an error? */
static bool
keeps_values(Essence column, Essence declared)
{
	bool is_text = column.id == TEXTOID || (column.id == VARCHAROID && column.typmod < 0);

	if (column.is_array != declared.is_array)
		return is_text && !column.is_array;
	if (is_text || column.is_enum)
		return true;
	if (strcmp(column.name, declared.name) == 0)
		return column.typmod < 0 || modifier_keeps_values(column, declared.typmod);
	if (is_integer(declared.id) && column.id == NUMERICOID)
		return column.typmod < 0 || scale_of(column.typmod) >= 0;
	return (is_integer(declared.id) && is_integer(column.id)) ||
		   (declared.id == FLOAT4OID && column.id == FLOAT8OID);
}

/* An idle connection has nothing to say but that it was ended. */
static bool
is_alive(const Link *link)
{
	return repl_source_wait_socket(PQsocket(link->connection->pg), WL_SOCKET_READABLE, 0) == 0;
}

/* It belongs to the current memory context, so an error closes it. */
static Link *
take_link(const ForeignServer *server, Oid user)
{
	List *mapping = GetUserMapping(user, server->serverid)->options;
	const char *options = nodeToString(list_make2(server->options, mapping));

	foreach_item (Link, link, idle_links)
	{
		if (link->server != server->serverid || link->user != user)
			continue;
		idle_links = list_delete_ptr(idle_links, link);
		MemoryContextSetParent(GetMemoryChunkContext(link), CurrentMemoryContext);
		if (strcmp(link->options, options) == 0 && is_alive(link))
			return link;
		break;
	}

	MemoryContext caller = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "replication shard", ALLOCSET_SMALL_SIZES));
	Link *link = palloc(sizeof(Link));

	*link = (Link){server->serverid, user, pstrdup(options),
				   repl_pg_connect(repl_pg_shard_endpoint(server, user, mapping), false)};
	MemoryContextSwitchTo(caller);
	return link;
}

static void
keep_link(Link *link)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	idle_links = lappend(idle_links, link);
	MemoryContextSetParent(GetMemoryChunkContext(link), TopMemoryContext);
	MemoryContextSwitchTo(caller);
}

static const char *
option_or(List *options, const char *name, const char *fallback)
{
	foreach_item (DefElem, option, options)
		if (strcmp(option->defname, name) == 0)
			return defGetString(option);
	return fallback;
}

static bool
is_loose(const LayoutColumn *column)
{
	return OidIsValid(column->collation) && !get_collation_isdeterministic(column->collation);
}

static const char *
server_name(const ForeignTable *part)
{
	return GetForeignServer(part->serverid)->servername;
}

/* Its row among the columns, or -1. */
static int
find_value(const Answer *columns, const char *name, const char *path)
{
	for (int i = 0; i < columns->rows; i++)
		if (strcmp(repl_pg_text(columns, i, 0), name) == 0 &&
			strcmp(repl_pg_text(columns, i, 8), path) == 0)
			return i;
	return -1;
}

/* For the column or field in that row, which is of "type" here. */
static void
check_type(const ForeignTable *part, const char *column, Oid type, int32 typmod,
		   const Answer *columns, int row)
{
	const char *path = repl_pg_text(columns, row, 8);
	Essence declared = essence_of(type, typmod);
	Essence real = {(Oid) repl_pg_integer(columns, row, 2), repl_pg_text(columns, row, 3),
					(int32) repl_pg_integer(columns, row, 4), repl_pg_flag(columns, row, 5),
					repl_pg_flag(columns, row, 6)};

	if (!keeps_values(real, declared))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("server \"%s\" could round or cut the values of column \"%s\" of "
					   "foreign table \"%s\"",
					   server_name(part), column, get_rel_name(part->relid)),
				errdetail("%s is of type %s here, and of type %s there.",
						  path[0] == '\0' ? "The column" : "A field of it",
						  format_type_with_typemod(type, typmod), repl_pg_text(columns, row, 1)),
				errhint("Give it the same type on both sides."));
	if (get_typtype(declared.id) != TYPTYPE_COMPOSITE)
		return;

	TupleDesc fields = lookup_rowtype_tupdesc_copy(declared.id, -1);
	int position = 0;

	for (int i = 0; i < fields->natts; i++)
	{
		Form_pg_attribute field = TupleDescAttr(fields, i);

		if (field->attisdropped)
			continue;

		int inner =
			find_value(columns, repl_pg_text(columns, row, 0), psprintf("%s.%d", path, ++position));

		if (inner >= 0)
			check_type(part, column, field->atttypid, field->atttypmod, columns, inner);
	}
}

static void
check_column(const ForeignTable *part, const Layout *layout, int position, const Answer *columns)
{
	const LayoutColumn *column = &layout->columns[position];
	List *options = GetForeignColumnOptions(part->relid, get_attnum(part->relid, column->name));
	int row = find_value(columns, option_or(options, "column_name", column->name), "");

	if (row < 0)
		return;
	check_type(part, column->name, column->type, column->typmod, columns, row);
	if (repl_pg_flag(columns, row, 7) && repl_layout_is_key(layout, position) && !is_loose(column))
		ereport(
			ERROR, errcode(ERRCODE_COLLATION_MISMATCH),
			errmsg("server \"%s\" could take two keys of foreign table \"%s\" for one",
				   server_name(part), get_rel_name(part->relid)),
			errdetail("Column \"%s\" has a nondeterministic collation only there.", column->name),
			errhint("Give it the source's collation on both sides."));
}

static bool
has_money(const Answer *columns)
{
	for (int i = 0; i < columns->rows; i++)
		if (repl_pg_integer(columns, i, 2) == MONEYOID)
			return true;
	return false;
}

static void
refuse_setting(const ForeignTable *part, const char *name, const char *wanted, const char *harm)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("setting %s of server \"%s\" could %s in foreign table \"%s\"", name,
				   server_name(part), harm, get_rel_name(part->relid)),
			errhint("Change it there, or put '-c %s=%s' in the foreign server's \"options\".", name,
					wanted));
}

/* An update sends its values in arrays, so array_nulls bears on any column. */
static void
check_settings(const ForeignTable *part, const Answer *habits, const Answer *columns)
{
	if (repl_pg_flag(habits, 0, 0))
		refuse_setting(part, "array_nulls", "on", "turn nulls into text");
	if (repl_pg_flag(habits, 0, 1))
		refuse_setting(part, "synchronous_commit", "on", "let a crash lose rows");
	if (repl_pg_flag(habits, 0, 2) && has_money(columns))
		refuse_setting(part, "lc_monetary", "C", "alter amounts of money");
}

static void
check_part(const ForeignWriter *writer, const ForeignTable *part)
{
	const ForeignServer *server = GetForeignServer(part->serverid);

	if (strcmp(GetForeignDataWrapper(server->fdwid)->fdwname, "postgres_fdw") != 0)
		return;

	const char *schema =
		option_or(part->options, "schema_name", get_namespace_name(get_rel_namespace(part->relid)));
	const char *name = repl_pg_literal(quote_qualified_identifier(
		schema, option_or(part->options, "table_name", get_rel_name(part->relid))));
	Link *link = take_link(server, writer->owner);
	const Answer *columns = repl_pg_query(link->connection, psprintf(COLUMNS_SQL, name));
	const Answer *habits = repl_pg_query(link->connection, HABITS_SQL);
	bool confuses_rows = list_member_oid(writer->changed_by_ctid, part->relid) &&
						 repl_pg_query(link->connection, psprintf(CHILDREN_SQL, name))->rows > 0;

	keep_link(link);
	check_settings(part, habits, columns);
	for (int i = 0; i < writer->layout->ncolumns; i++)
		check_column(part, writer->layout, i, columns);
	if (confuses_rows)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("server \"%s\" could change the wrong rows of foreign table \"%s\"",
				   server->servername, get_rel_name(part->relid)),
			errdetail("The table has partitions or children there. For a column such as an enum, "
					  "postgres_fdw finds rows by their ctid, which repeats in each of them."),
			errhint("Make a foreign table for each of those, or use built-in types."));
}

void
repl_foreign_check_key(const Target *target, const LayoutColumn *stored)
{
	const Layout *layout = target->layout;

	for (int i = 0; i < layout->nkeys; i++)
		if (is_loose(&stored[layout->keys[i]]) && !is_loose(&layout->columns[layout->keys[i]]))
			ereport(
				ERROR, errcode(ERRCODE_COLLATION_MISMATCH),
				errmsg("target \"%s\" could take two of the source's keys for one", target->name),
				errdetail("Column \"%s\" has a nondeterministic collation.",
						  stored[layout->keys[i]].name),
				errhint("Give it the source's collation, here and on the other servers."));
}

/* Statements lock only the partitions that they write to. */
void
repl_foreign_check_shards(const ForeignWriter *writer)
{
	List *parts = repl_foreign_parts(writer->target->relation);

	for (int i = 0; i < list_length(parts); i++)
	{
		LOCKTAG tag;

		SET_LOCKTAG_RELATION(tag, MyDatabaseId, list_nth_oid(parts, i));
		if (LockHeldByMe(&tag, RowExclusiveLock, false))
			check_part(writer, GetForeignTable(list_nth_oid(parts, i)));
	}
}
