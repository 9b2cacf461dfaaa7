/*
 * derived.c
 *	  The SQL calls that create, refresh and drop derived tables.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "api/api.h"
#include "derive/tables/derivation.h"
#include "derive/tables/derived.h"
#include "worker/shared.h"

PG_FUNCTION_INFO_V1(repl_create_derived_table);
PG_FUNCTION_INFO_V1(repl_refresh_derived_table);
PG_FUNCTION_INFO_V1(repl_drop_derived_table);

static RangeVar *
argument_name(FunctionCallInfo fcinfo)
{
	TableName name = repl_parse_table_name(repl_argument_text(fcinfo, 0, "name"), "name");

	repl_shared_require();
	repl_require_writable(fcinfo);
	return makeRangeVar((char *) name.schema, (char *) name.name, -1);
}

static DerivedTable *
argument_table(FunctionCallInfo fcinfo)
{
	RangeVar *name = argument_name(fcinfo);
	Oid relation = RangeVarGetRelid(name, NoLock, true);
	DerivedTable *table = OidIsValid(relation) ? repl_derived_find(relation) : NULL;

	if (table == NULL)
		ereport(ERROR,
				errcode(OidIsValid(relation) ? ERRCODE_WRONG_OBJECT_TYPE : ERRCODE_UNDEFINED_TABLE),
				errmsg("there is no derived table \"%s\"", name->relname),
				errhint("The view replication.derived_tables lists them."));
	if (!has_privs_of_role(GetUserId(), repl_relation_owner(relation)))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, name->relname);
	return table;
}

Datum
repl_create_derived_table(PG_FUNCTION_ARGS)
{
	repl_derived_create(argument_name(fcinfo), repl_argument_text(fcinfo, 1, "query"),
						repl_argument_schedule(fcinfo, 2));
	PG_RETURN_VOID();
}

Datum
repl_refresh_derived_table(PG_FUNCTION_ARGS)
{
	repl_derived_refresh(argument_table(fcinfo));
	PG_RETURN_VOID();
}

Datum
repl_drop_derived_table(PG_FUNCTION_ARGS)
{
	Oid relation = argument_table(fcinfo)->relation;
	bool cascades = !PG_ARGISNULL(1) && PG_GETARG_BOOL(1);

	repl_sql_run("DROP TABLE %s%s", repl_relation_name(relation), cascades ? " CASCADE" : "");
	PG_RETURN_VOID();
}
