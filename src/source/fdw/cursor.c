/*
 * cursor.c
 *	  Queries a foreign table, and takes its rows straight from the executor, one at a time.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "parser/parse_relation.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "source/fdw/fdw_source.h"

struct Cursor
{
	FdwSource *source;
	MemoryContext context;
	QueryDesc *query;
};

char *
repl_fdw_relation_name(Relation relation)
{
	return quote_qualified_identifier(get_namespace_name_or_temp(RelationGetNamespace(relation)),
									  RelationGetRelationName(relation));
}

Form_pg_attribute
repl_fdw_column(Relation relation, const char *name)
{
	int number = attnameAttNum(relation, name, false);

	if (number <= 0)
		elog(ERROR, "foreign table lacks its described column \"%s\"", name);
	return TupleDescAttr(RelationGetDescr(relation), number - 1);
}

/* A wrapper opens nothing for a query that is only to be explained. */
static void
start_on_csv(QueryDesc *query)
{
	ExecutorStart(query, EXEC_FLAG_EXPLAIN_ONLY);
	for (PlanState *node = query->planstate; node != NULL; node = outerPlanState(node))
		if (IsA(node, ForeignScanState))
			repl_csv_take_over((ForeignScanState *) node);
}

static QueryDesc *
start_query(const char *sql, bool is_csv)
{
	List *queries =
		pg_analyze_and_rewrite_fixedparams(linitial(pg_parse_query(sql)), sql, NULL, 0, NULL);
	QueryDesc *query =
		CreateQueryDesc(pg_plan_query(linitial(queries), sql, 0, NULL), sql, GetActiveSnapshot(),
						InvalidSnapshot, None_Receiver, NULL, NULL, 0);

	if (is_csv)
		start_on_csv(query);
	else
		ExecutorStart(query, 0);
	return query;
}

Cursor *
repl_fdw_cursor_open(FdwSource *source, Relation table, List *columns, const char *condition)
{
	MemoryContext context = repl_context_create(CurrentMemoryContext, "replication cursor");
	MemoryContext caller = MemoryContextSwitchTo(context);
	Cursor *cursor = palloc(sizeof(Cursor));
	char *sql = psprintf("SELECT %s FROM ONLY %s WHERE %s", repl_text_join(columns, ", ", true),
						 repl_fdw_relation_name(table), condition);

	repl_fdw_watch_begin(source);
	*cursor = (Cursor){source, context, start_query(sql, repl_csv_can_read(source, table))};
	repl_fdw_watch_end();
	MemoryContextSwitchTo(caller);
	return cursor;
}

/* A wrapper may find out only now that the data was cut short. */
static void
close_cursor(Cursor *cursor)
{
	repl_fdw_watch_begin(cursor->source);
	if (!(cursor->query->estate->es_top_eflags & EXEC_FLAG_EXPLAIN_ONLY))
		ExecutorFinish(cursor->query);
	ExecutorEnd(cursor->query);
	repl_fdw_watch_end();
	FreeQueryDesc(cursor->query);
	MemoryContextDelete(cursor->context);
}

TupleTableSlot *
repl_fdw_cursor_next(Cursor *cursor)
{
	EState *state = cursor->query->estate;
	MemoryContext caller = MemoryContextSwitchTo(state->es_query_cxt);

	ResetPerTupleExprContext(state);
	repl_fdw_watch_begin(cursor->source);

	TupleTableSlot *slot = ExecProcNode(cursor->query->planstate);

	repl_fdw_watch_end();
	MemoryContextSwitchTo(caller);
	if (TupIsNull(slot))
	{
		close_cursor(cursor);
		return NULL;
	}
	slot_getallattrs(slot);
	return slot;
}
