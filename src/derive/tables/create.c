/*
 * create.c
 *	  Creates a derived table, with the view that holds its query and the tables for its groups.
 *
 * Through the view, PostgreSQL itself follows renames, protects what the query needs, and dumps it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_type.h"
#include "catalog/toasting.h"
#include "commands/tablecmds.h"
#include "commands/view.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/analyze.h"
#include "parser/parse_relation.h"
#include "tcop/tcopprot.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "derive/columns.h"
#include "derive/tables/derivation.h"
#include "derive/tables/derived.h"
#include "support/support.h"

typedef struct Creation
{
	DerivedTable table;
	Query *query;
	Tree *tree;
} Creation;

static _Noreturn void
refuse_query(const char *problem)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
			errmsg("the query of a derived table %s", problem),
			errhint("Give one SELECT that returns columns, and only reads tables that last."));
}

static Query *
parse_query(const char *text)
{
	ErrorContextCallback frame = {error_context_stack, repl_error_point_into, (void *) text};

	error_context_stack = &frame;

	List *statements = pg_parse_query(text);
	RawStmt *raw = list_length(statements) == 1 ? linitial(statements) : NULL;

	if (raw == NULL || !IsA(raw->stmt, SelectStmt))
		refuse_query("must be one SELECT");

	Query *query = parse_analyze_fixedparams(raw, text, NULL, 0, NULL);

	error_context_stack = frame.previous;
	if (query->commandType != CMD_SELECT || query->hasModifyingCTE)
		refuse_query("must not write");
	if (isQueryUsingTempRelation(query))
		refuse_query("must not read a temporary table");
	if (ExecCleanTargetListLength(query->targetList) == 0)
		refuse_query("must have a column");
	return query;
}

/* A trigger slows its table's writers and can fail them, so that takes the right to create one. */
static void
plant_tree(void *arg)
{
	Creation *creation = arg;
	Tree *tree = repl_tree_build(creation->query);
	char *denial = repl_tree_denial(tree, GetUserId());

	if (denial != NULL)
		repl_tree_refuse(denial);
	foreach_item (InputTable, input, tree->inputs)
		if (pg_class_aclcheck(input->relation, GetUserId(), ACL_TRIGGER) != ACLCHECK_OK)
			repl_tree_refuse(
				psprintf("reads \"%s\", on which role \"%s\" lacks the TRIGGER privilege",
						 get_rel_name(input->relation), GetUserNameFromId(GetUserId(), false)));
	creation->tree = tree;
}

/* Writers are waited out, and the query is looked at again now that nothing can change. */
static void
choose_incremental(Creation *creation)
{
	plant_tree(creation);
	foreach_item (InputTable, input, creation->tree->inputs)
		creation->table.inputs = lappend_oid(creation->table.inputs, input->relation);
	repl_lock_together(creation->table.inputs, ShareRowExclusiveLock);
	plant_tree(creation);
	creation->table.reason = "The query's changes follow from those of its inputs.";
}

static void
choose_scheduled(Creation *creation)
{
	ErrorData *error = repl_rehearse(plant_tree, creation);

	creation->tree = NULL;
	creation->table.reason =
		error != NULL && error->detail != NULL ? error->detail : "A schedule was given.";
}

static ColumnDef *
column_definition(const char *name, Oid type, int32 typmod, Oid collation)
{
	if (type_is_collatable(type) && !OidIsValid(collation))
		ereport(ERROR, errcode(ERRCODE_INDETERMINATE_COLLATION),
				errmsg("could not determine the collation of column \"%s\"", name),
				errhint("Use the COLLATE clause to set the collation explicitly."));
	return makeColumnDef(name, type, typmod, collation);
}

static List *
allow_nulls(List *columns)
{
	foreach_item (ColumnDef, column, columns)
	{
		TypeName *type = column->typeName;
		Oid allowing = repl_type_allowing_null(type->typeOid, &type->typemod);

		/* An array's bytes name its type, so the query's would not equal the stored ones. */
		if (allowing != type->typeOid && type_is_array(type->typeOid))
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a derived table cannot hold type %s", format_type_be(type->typeOid)),
				errdetail(
					"A query can put nulls into such an array, and a dump of those could not be restored."),
				errhint("Cast the array to %s in the query.", format_type_be(allowing)));
		type->typeOid = allowing;
	}
	return columns;
}

static List *
query_columns(const Query *query)
{
	List *columns = NIL;

	foreach_item (TargetEntry, target, query->targetList)
	{
		Node *value = (Node *) target->expr;

		if (!target->resjunk)
			columns = lappend(columns, column_definition(target->resname, exprType(value),
														 exprTypmod(value), exprCollation(value)));
	}
	return columns;
}

static Oid
define_relation(RangeVar *name, char kind, List *columns, Oid owner)
{
	CreateStmt *statement = makeNode(CreateStmt);

	statement->relation = name;
	statement->tableElts = columns;

	Oid relation = DefineRelation(statement, kind, owner, NULL, NULL).objectId;

	CommandCounterIncrement();
	if (kind == RELKIND_RELATION)
		NewRelationCreateToastTable(relation, (Datum) 0);
	return relation;
}

static RoleScope
enter_superuser(void)
{
	RoleScope scope = repl_role_enter(BOOTSTRAP_SUPERUSERID);

	repl_setting_override("search_path", "pg_catalog, pg_temp");
	return scope;
}

/* In our schema, where only a superuser may create.  None of the user's code runs meanwhile. */
static Oid
define_part(const Creation *creation, const char *purpose, char kind, List *columns)
{
	RoleScope scope = enter_superuser();
	char *name = psprintf("derived_%d_%s", creation->table.id, purpose);
	Oid part = define_relation(makeRangeVar("replication", name, -1), kind, columns, scope.user);

	repl_relation_make_private(part);
	repl_sql_run("COMMENT ON %s %s IS 'Internal: part of a derived table.'",
				 kind == RELKIND_VIEW ? "VIEW" : "TABLE", repl_relation_name(part));
	repl_role_leave(scope);
	return part;
}

static void
define_state(Creation *creation, Operator *group)
{
	RoleScope scope = repl_role_enter(GetUserId());

	repl_setting_override("search_path", "pg_catalog, pg_temp");

	TupleDesc descriptor =
		repl_tree_describe(creation->tree, repl_group_state_sql(creation->tree, group));
	List *columns = NIL;

	repl_role_leave(scope);
	for (int i = 1; i < descriptor->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(descriptor, i);

		columns = lappend(columns, makeColumnDef(NameStr(attribute->attname), attribute->atttypid,
												 attribute->atttypmod, attribute->attcollation));
	}

	Oid state = define_part(creation, psprintf("state%d", list_length(creation->table.states) + 1),
							RELKIND_RELATION, allow_nulls(columns));

	creation->table.states = lappend_oid(creation->table.states, state);
	group->grouping->state = repl_store_describe(state, repl_group_key_positions(group), true);
}

static Oid
define_table(RangeVar *name, const Query *query)
{
	Oid schema = RangeVarGetCreationNamespace(name);

	if (isAnyTempNamespace(schema) || schema == repl_own_schema())
		ereport(
			ERROR, errcode(ERRCODE_INVALID_SCHEMA_NAME),
			errmsg("cannot create a derived table in schema \"%s\"", get_namespace_name(schema)),
			errhint("Name another schema."));
	return define_relation(name, RELKIND_RELATION, allow_nulls(query_columns(query)), GetUserId());
}

/* Without a replica identity, a publication of all tables would refuse its updates. */
static void
equip(const Store *store, int id, int number)
{
	RoleScope scope = enter_superuser();

	repl_sql_run("ALTER TABLE %s REPLICA IDENTITY FULL", store->name);
	repl_store_create_index(store, psprintf(DERIVED_PREFIX "%d_rows%d", id, number));
	repl_guard_install(id, store->relation);
	repl_sql_run("ANALYZE %s", store->name);
	repl_role_leave(scope);
}

/* The tree's SQL reads tables directly, and so would pass over the rights on views. */
static void
check_rights(const Creation *creation)
{
	repl_sql_run("SELECT FROM %s LIMIT 0", repl_relation_name(creation->table.definition));
}

static void
define_all(Creation *creation, RangeVar *name)
{
	DerivedTable *table = &creation->table;

	table->relation = define_table(name, creation->query);
	table->definition =
		define_part(creation, "query", RELKIND_VIEW, query_columns(creation->query));
	StoreViewQuery(table->definition, copyObject(creation->query), false);
	CommandCounterIncrement();
	check_rights(creation);
	if (creation->tree != NULL)
		foreach_item (Operator, group, creation->tree->groups)
			define_state(creation, group);
	repl_derived_insert(table, repl_derivation_settings());
}

static void
equip_all(const Creation *creation)
{
	const DerivedTable *table = &creation->table;
	const Tree *tree = creation->tree;

	equip(repl_store_describe(table->relation, tree == NULL ? NIL : repl_tree_key(tree), false),
		  table->id, 0);
	if (tree == NULL)
		return;
	foreach_item (Operator, group, tree->groups)
		equip(group->grouping->state, table->id, group_index + 1);
	repl_capture_install(table->id, tree);
	repl_derived_store_indexes(table->id, repl_tree_index(tree, table->id));
}

void
repl_derived_create(RangeVar *name, const char *query, const char *schedule)
{
	Creation creation = {.table.schedule = schedule, .query = parse_query(query)};

	if (schedule == NULL)
		choose_incremental(&creation);
	else
		choose_scheduled(&creation);
	creation.table.id = repl_derived_next_id();
	define_all(&creation, name);
	repl_derived_refresh(&creation.table);
	equip_all(&creation);
	repl_derived_tie_parts(creation.table.id);
}
