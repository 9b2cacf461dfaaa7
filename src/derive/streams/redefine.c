/*
 * redefine.c
 *	  Refuses DDL after which a stream or a window would give wrong results.
 *
 * CREATE OR REPLACE VIEW may change a window's query only in ways that its state still fits.
 * The state has a column for each key and aggregate, in the order in which the query has them.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "commands/event_trigger.h"
#include "miscadmin.h"
#include "parser/analyze.h"
#include "rewrite/rewriteManip.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "catalog/records.h"
#include "derive/streams/recipe.h"

PG_FUNCTION_INFO_V1(repl_check_redefinition);

static Recipe
break_down(StreamItem *window, Query *query)
{
	Oid stream = repl_item_read(window->stream_id)->relation;
	Recipe recipe = {window, stream, .time = repl_event_time(stream)};

	repl_window_break_down(&recipe, query);

	/* Before PostgreSQL 16, a stored view's range table starts with two entries of its own. */
	recipe.breakdown.stored = copyObject(recipe.breakdown.stored);
	OffsetVarNodes((Node *) recipe.breakdown.stored, -recipe.breakdown.stream_index, 0);
	return recipe;
}

static void
check_query(StreamItem *window, Query *present, const ViewStmt *statement)
{
	RawStmt *raw = makeNode(RawStmt);

	raw->stmt = copyObject(statement->query);

	Recipe old = break_down(window, present);
	Recipe new = break_down(window, parse_analyze_fixedparams(raw, "", NULL, 0, NULL));

	if (!equal(old.breakdown.stored, new.breakdown.stored) || old.ncolumns != new.ncolumns ||
		!equal(old.key_columns, new.key_columns))
		ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("the new query does not fit the state of window \"%s\"",
					   get_rel_name(window->relation)),
				errdetail("It must have the same columns and keys, and the same aggregates in "
						  "the same order."),
				errhint("Guard a division with NULLIF or HAVING. For other changes, create a new "
						"window."));
}

/* A restore may replace a view of its own making, which reads no table. */
static void
check_view(const ViewStmt *statement)
{
	Oid view =
		get_relname_relid(statement->view->relname, RangeVarGetCreationNamespace(statement->view));
	StreamItem *output = OidIsValid(view) ? repl_item_defined_by(view) : NULL;

	if (output == NULL || repl_item_is_pattern(output) ||
		!has_privs_of_role(GetUserId(), repl_relation_owner(view)))
		return;

	Query *present = repl_definition_read(view);

	if (repl_definition_tables(present) != NIL)
		check_query(output, present, statement);
}

/* Rows that are routed through a parent fire no statement trigger of the partition. */
static void
check_attachment(const AlterTableCmd *command)
{
	Oid table = RangeVarGetRelid(castNode(PartitionCmd, command->def)->name, NoLock, true);
	const StreamItem *item = OidIsValid(table) ? repl_item_find(table) : NULL;

	if (item != NULL && item->id == item->stream_id)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("stream \"%s\" cannot be a partition", get_rel_name(table)),
				errdetail("Rows that are inserted through its parent would not be events."),
				errhint("Call drop_stream first, or feed the stream from that table with a flow."));
}

Datum
repl_check_redefinition(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "check_redefinition() was not called as an event trigger");

	Node *statement = ((EventTriggerData *) fcinfo->context)->parsetree;
	List *commands = IsA(statement, AlterTableStmt) ? ((AlterTableStmt *) statement)->cmds : NIL;

	if (IsA(statement, ViewStmt) && ((ViewStmt *) statement)->replace && repl_catalog_exists())
		check_view((ViewStmt *) statement);
	foreach_item (AlterTableCmd, command, commands)
		if (command->subtype == AT_AttachPartition && repl_catalog_exists())
			check_attachment(command);
	PG_RETURN_VOID();
}
