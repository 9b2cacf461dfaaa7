/*
 * create.c
 *	  Creates, renames, sets aside and empties target tables.
 *
 * A created table has nothing that could refuse a row the source holds, but for its key.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "nodes/parsenodes.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "derive/streams/flows.h"
#include "derive/tables/derived.h"
#include "target/table/ddl/ddl.h"

typedef struct Move
{
	Oid relation;
	const char *schema;
	const char *name;
} Move;

static inline bool
is_indexed(const Layout *layout, int column)
{
	foreach_item (LayoutIndex, index, layout->indexes)
		if (list_member_int(index->columns, column))
			return true;
	return repl_layout_is_key(layout, column);
}

/*
 * The server's own method takes five times as long as all else that is done with a large value.
 * An indexed column keeps it, since a value may have to shrink as it does on the source to fit.
 */
static bool
takes_lz4(const Layout *layout, int column)
{
#ifdef USE_LZ4
	return get_typstorage(layout->columns[column].type) == TYPSTORAGE_EXTENDED &&
		   layout->columns[column].typmod < 0 && !is_indexed(layout, column);
#else
	return false;
#endif
}

static char *
column_definitions(const Layout *layout)
{
	List *definitions = NIL;

	for (int i = 0; i < layout->ncolumns; i++)
	{
		const LayoutColumn *column = &layout->columns[i];
		bool not_null = !layout->key_may_be_null && repl_layout_is_key(layout, i);

		definitions =
			lappend(definitions, psprintf("%s %s%s%s%s", repl_ddl_quote(column->name),
										  repl_ddl_type_name(column->type, column->typmod),
										  takes_lz4(layout, i) ? " COMPRESSION lz4" : "",
										  repl_ddl_collate_clause(column->type, column->collation),
										  not_null ? " NOT NULL" : ""));
	}
	return repl_text_join(definitions, ", ", false);
}

static void
create_table(Target *target, Oid schema, const char *options)
{
	repl_ddl_run(psprintf("CREATE TABLE %s (%s)%s", repl_ddl_qualify(target->schema, target->name),
						  column_definitions(target->layout), options),
				 0, "Choose other names with target_table or a projection.");
	target->relation = get_relname_relid(target->name, schema);
}

static void
create_partitioned_table(Target *target, Oid schema)
{
	PartitionScheme scheme = repl_ddl_parse_scheme(target->partition_by);
	int position = repl_layout_find(target->layout, scheme.column);

	if (position < 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("cannot partition table %s by column \"%s\"",
					   repl_ddl_qualify(target->schema, target->name), scheme.column),
				errdetail("The table would have no such column."),
				errhint("Name one of the target's columns in partition_by."));

	PartitionStep step = repl_ddl_partition_step(&scheme, target->layout->columns[position].type);

	create_table(target, schema,
				 psprintf(" PARTITION BY %s (%s)", scheme.method, repl_ddl_quote(scheme.column)));
	if (scheme.strategy == PARTITION_STRATEGY_HASH)
		repl_ddl_add_hash_partitions(target->relation, (int) step.number);
}

static void
build_indexes(const Target *target)
{
	Target created = *target;

	created.created = true;

	List *missing = repl_target_missing_indexes(&created);

	foreach_item (char, description, missing)
		repl_target_build_index(&created, description);
	repl_target_complete(&created);
}

/* Takes the table if another flow has just created it. */
static bool
join_shared_table(Target *target, Oid schema)
{
	repl_ddl_lock_creation();
	target->relation = get_relname_relid(target->name, schema);
	if (OidIsValid(target->relation))
		repl_target_check(target);
	return OidIsValid(target->relation);
}

void
repl_target_create(Target *target)
{
	repl_ddl_check_key(target);

	Oid schema = repl_ddl_prepare_schema(target->schema);

	if (target->origin != NULL && join_shared_table(target, schema))
		return;
	if (target->partition_by != NULL)
		create_partitioned_table(target, schema);
	else
		create_table(target, schema, "");

	/* A later build would hold up other flows, or have to lock every partition. */
	if (target->origin != NULL || target->partition_by != NULL)
		build_indexes(target);
}

static void
rename_table(Oid relation, const char *name)
{
	if (strcmp(get_rel_name(relation), name) != 0)
		repl_sql_run("ALTER TABLE %s RENAME TO %s", repl_ddl_table_name(relation),
					 repl_ddl_quote(name));
}

/* The old name may be taken in the new schema, and the new name in the old. */
static void
move_table(void *arg)
{
	const Move *move = arg;

	if (repl_ddl_prepare_schema(move->schema) != get_rel_namespace(move->relation))
	{
		rename_table(move->relation, psprintf(PASSING_NAME, MyProcPid));
		repl_sql_run("ALTER TABLE %s SET SCHEMA %s", repl_ddl_table_name(move->relation),
					 repl_ddl_quote(move->schema));
	}
	rename_table(move->relation, move->name);
}

/* NULL after success, else why the table stays where it is. */
static const char *
try_move(const Target *target, Move *move)
{
	if (target->origin != NULL)
		return "other flows may share it";

	ErrorData *error = repl_attempt(move_table, move);

	return error != NULL ? error->message : NULL;
}

void
repl_target_rename(Target *target, const char *schema, const char *name)
{
	const char *from = repl_ddl_table_name(target->relation);
	const char *to = quote_qualified_identifier(schema, name);

	if (strcmp(from, to) != 0)
	{
		const char *obstacle = try_move(target, &(Move){target->relation, schema, name});

		repl_ddl_tell(target, obstacle == NULL ? psprintf("Renamed table %s to %s.", from, to)
											   : psprintf("Did not rename table %s to %s: %s.",
														  from, to, obstacle));
	}
	target->schema = get_namespace_name(get_rel_namespace(target->relation));
	target->name = get_rel_name(target->relation);
}

void
repl_target_set_aside(Target *target)
{
	const char *table = repl_ddl_table_name(target->relation);
	Oid schema = get_rel_namespace(target->relation);
	const char *name = repl_ddl_reserve_name(target->relation, NULL, "dropped");
	const char *aside = repl_ddl_qualify(get_namespace_name(schema), name);

	repl_ddl_require_on_schema(schema, "CREATE");

	/* Streams and windows would follow a renamed table, which nothing feeds any more. */
	if (target->created && target->origin == NULL && !repl_streams_use(target->relation))
	{
		repl_derived_protect(target->relation, InvalidAttrNumber,
							 psprintf("replace table %s", table));
		rename_table(target->relation, name);
		target->relation = InvalidOid;
		repl_ddl_tell(target, psprintf("Renamed table %s to %s, to keep its rows.", table, aside));
	}
	else
	{
		repl_sql_run("CREATE TABLE %s AS SELECT * FROM %s", aside, repl_ddl_own_rows(target));
		repl_ddl_tell(target, psprintf("Copied the flow's rows in table %s to %s.", table, aside));
	}
}

void
repl_target_discard_load(const Target *target)
{
	if (target->created && target->origin == NULL)
		repl_sql_run("TRUNCATE %s%s", target->partition_by != NULL ? "" : "ONLY ",
					 repl_ddl_table_name(target->relation));
	else
		repl_table_writing.delete_all(target);
}
