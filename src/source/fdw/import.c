/*
 * import.c
 *	  Asks a wrapper how it would import remote tables, and makes temporary foreign tables of that.
 *
 * Asking writes nothing, so it can be repeated to notice DDL.  Of the wrapper's command we keep the
 * columns and options: a default or a constraint would be the source's SQL.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "commands/tablecmds.h"
#include "foreign/fdwapi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_type.h"
#include "parser/parser.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "source/fdw/fdw_source.h"
#include "support/support.h"

typedef struct Inquiry
{
	FdwSource *source;
	ImportForeignSchema_function import;
	ImportForeignSchemaStmt *statement;
	List *commands;
} Inquiry;

static void
require_table_definition(bool holds)
{
	if (!holds)
		ereport(ERROR, errcode(ERRCODE_FDW_ERROR),
				errmsg("the foreign-data wrapper imports something other than a plain table"),
				errhint("Create the foreign table yourself, and add that to the flow."));
}

/* Such as an enum of the source's, a type that is unknown here is read as text. */
static TypeName *
known_type(const TypeName *name)
{
	Oid type = LookupTypeNameOid(NULL, name, true);

	return OidIsValid(type) ? (TypeName *) name : makeTypeNameFromOid(TEXTOID, -1);
}

static CreateForeignTableStmt *
parse_command(const char *command)
{
	List *statements = raw_parser(command, RAW_PARSE_DEFAULT);

	require_table_definition(list_length(statements) == 1 &&
							 IsA(linitial_node(RawStmt, statements)->stmt, CreateForeignTableStmt));

	CreateForeignTableStmt *create = (void *) linitial_node(RawStmt, statements)->stmt;

	require_table_definition(create->base.inhRelations == NIL &&
							 list_length(create->base.tableElts) <= MaxHeapAttributeNumber);
	foreach_item (ColumnDef, column, create->base.tableElts)
	{
		require_table_definition(IsA(column, ColumnDef));
		column->typeName = known_type(column->typeName);
		column->constraints = NIL;
		column->collClause = NULL;
	}
	return create;
}

static void
inquire(void *arg)
{
	Inquiry *inquiry = arg;

	repl_fdw_watch_begin(inquiry->source);
	inquiry->commands = inquiry->import(inquiry->statement, inquiry->source->server);
	repl_fdw_watch_end();
}

static ImportForeignSchemaStmt *
make_statement(const FdwSource *source, const char *schema, List *names)
{
	ImportForeignSchemaStmt *statement = makeNode(ImportForeignSchemaStmt);

	statement->server_name = pstrdup(source->base.config.server);
	statement->remote_schema = pstrdup(schema);
	statement->local_schema = "pg_temp";
	statement->list_type = names == NIL ? FDW_IMPORT_SCHEMA_ALL : FDW_IMPORT_SCHEMA_LIMIT_TO;
	foreach_item (char, name, names)
		statement->table_list = lappend(statement->table_list, makeRangeVar(NULL, name, -1));
	return statement;
}

List *
repl_fdw_import(FdwSource *source, const char *schema, List *names)
{
	Inquiry inquiry = {source, GetFdwRoutineByServerId(source->server)->ImportForeignSchema,
					   make_statement(source, schema, names), NIL};
	ErrorData *error = inquiry.import == NULL ? NULL : repl_attempt(inquire, &inquiry);
	List *imports = NIL;

	if (error != NULL && error->sqlerrcode != ERRCODE_FDW_SCHEMA_NOT_FOUND)
		ReThrowError(error);
	foreach_item (char, command, inquiry.commands)
	{
		Import *import = palloc(sizeof(Import));

		*import = (Import){{schema, parse_command(command)->base.relation->relname}, command};
		if (IsImportableForeignTable(import->name.name, inquiry.statement))
			imports = lappend(imports, import);
	}
	return imports;
}

TupleDesc
repl_fdw_import_columns(const char *command)
{
	List *columns = parse_command(command)->base.tableElts;
	TupleDesc descriptor = CreateTemplateTupleDesc(list_length(columns));

	foreach_item (ColumnDef, column, columns)
	{
		Oid type;
		int32 typmod;

		typenameTypeIdAndMod(NULL, column->typeName, &type, &typmod);
		TupleDescInitEntry(descriptor, (AttrNumber) (column_index + 1), column->colname, type,
						   typmod, 0);
	}
	return descriptor;
}

/*
 * A restricted operation may create no temporary table, lest it hide one of the session's.  This
 * one has a name of ours, and in a user's session it ends with the transaction.
 */
static Oid
create_table(const FdwSource *source, const char *command, RangeVar *name)
{
	CreateForeignTableStmt *create = parse_command(command);
	PlannedStmt statement = {.type = T_PlannedStmt,
							 .commandType = CMD_UTILITY,
							 .utilityStmt = (Node *) create,
							 .stmt_location = -1};
	Oid user;
	int restrictions;

	create->base.relation = copyObject(name);
	create->servername = pstrdup(source->base.config.server);
	GetUserIdAndSecContext(&user, &restrictions);
	SetUserIdAndSecContext(user, restrictions & ~SECURITY_RESTRICTED_OPERATION);
	ProcessUtility(&statement, command, false, PROCESS_UTILITY_SUBCOMMAND, NULL, NULL,
				   None_Receiver, NULL);
	SetUserIdAndSecContext(user, restrictions);
	CommandCounterIncrement();

	Oid table = RangeVarGetRelid(name, NoLock, false);

	if (!AmBackgroundWorkerProcess())
		register_on_commit_action(table, ONCOMMIT_DROP);
	return table;
}

Relation
repl_fdw_import_open(FdwSource *source, const char *command)
{
	uint64 hash = repl_text_hash(command, (uint64) source->server << 32 | GetUserId());
	TableName name = {"pg_temp", psprintf("replication_%016" PRIx64, hash)};
	Oid table = repl_fdw_local_table(source->server, name);

	if (!OidIsValid(table))
		table = create_table(source, command,
							 makeRangeVar((char *) name.schema, (char *) name.name, -1));
	return table_open(table, AccessShareLock);
}
