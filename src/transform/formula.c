/*
 * formula.c
 *	  Runs an analyzed expression.
 *
 * A plain expression is compiled on first use and kept in the pipeline's cache.  One with a
 * subquery needs the whole executor, and runs as "SELECT expression" out of the plan cache, which
 * takes the locks and notices DDL; the executor checks the rights each time.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "tcop/tcopprot.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "transform/pipeline.h"

/* Receives the one value that a query yields. */
typedef struct Answer
{
	DestReceiver receiver;
	const Formula *formula;
	MemoryContext context;
	Datum value;
	bool isnull;
} Answer;

/* What is in force while a formula's functions may be called. */
typedef struct Scope
{
	ErrorContextCallback context;
	int path_level; /* 0 if the path was left alone */
} Scope;

static void
explain_failure(void *arg)
{
	Formula *formula = arg;

	/* Only the parser gives positions, when a query is analyzed again. */
	if (geterrposition() > 0)
	{
		repl_parse_explain(&formula->phrase);
		return;
	}
	if (ERRCODE_TO_CATEGORY(geterrcode()) == ERRCODE_DATA_EXCEPTION ||
		geterrcode() == ERRCODE_CARDINALITY_VIOLATION)
		errhint("%s", formula->remedy);
	repl_error_name_part(formula->label);
}

static inline void
enter_scope(Scope *scope, Formula *formula)
{
	scope->path_level = formula->needs_path ? repl_search_path_enter(formula->phrase.path) : 0;
	scope->context = (ErrorContextCallback){error_context_stack, explain_failure, formula};
	error_context_stack = &scope->context;
}

static inline void
leave_scope(const Scope *scope)
{
	error_context_stack = scope->context.previous;
	if (scope->path_level != 0)
		repl_search_path_leave(scope->path_level);
}

/* A result may be toasted or expanded, or be a constant that lives no longer than the cache. */
static inline Datum
flat_copy(const Formula *formula, Datum value)
{
	if (formula->typbyval)
		return value;
	if (formula->typlen == -1)
		return PointerGetDatum(PG_DETOAST_DATUM_COPY(value));
	return datumCopy(value, false, formula->typlen);
}

static bool
receive_answer(TupleTableSlot *slot, DestReceiver *receiver)
{
	Answer *answer = (Answer *) receiver;
	Datum value = slot_getattr(slot, 1, &answer->isnull);
	MemoryContext previous = MemoryContextSwitchTo(answer->context);

	if (!answer->isnull)
		answer->value = flat_copy(answer->formula, value);
	MemoryContextSwitchTo(previous);
	return true;
}

/* With EXEC_FLAG_EXPLAIN_ONLY, goes no further than planning and checking the rights. */
static Datum
run_query(Formula *formula, int flags, bool *isnull)
{
	ParamListInfo parameters = formula->pipeline->parameters;
	CachedPlan *plan = GetCachedPlan(formula->query, parameters, CurrentResourceOwner, NULL);
	Answer answer = {*None_Receiver, formula, CurrentMemoryContext, (Datum) 0, true};
	QueryDesc *query =
		CreateQueryDesc(linitial(plan->stmt_list), formula->phrase.text, GetActiveSnapshot(),
						InvalidSnapshot, &answer.receiver, parameters, NULL, 0);

	answer.receiver.receiveSlot = receive_answer;
	ExecutorStart(query, flags);
	if (!(flags & EXEC_FLAG_EXPLAIN_ONLY))
	{
		ExecutorRun(query, ForwardScanDirection, 0);
		ExecutorFinish(query);
	}
	ExecutorEnd(query);
	FreeQueryDesc(query);
	ReleaseCachedPlan(plan, CurrentResourceOwner);
	*isnull = answer.isnull;
	return answer.value;
}

static void
drop_query(void *query)
{
	DropCachedPlan(query);
}

static RawStmt *
select_statement(Node *raw)
{
	ResTarget *item = makeNode(ResTarget);
	SelectStmt *select = makeNode(SelectStmt);
	RawStmt *statement = makeNode(RawStmt);

	item->val = raw;
	item->location = -1;
	select->targetList = list_make1(item);
	statement->stmt = (Node *) select;
	return statement;
}

void
repl_formula_plan_query(Formula *formula, Node *raw)
{
	RawStmt *statement = select_statement(raw);
	const char *text = formula->phrase.text;
	MemoryContextCallback *cleanup = palloc0(sizeof(MemoryContextCallback));
	CachedPlanSource *query = CreateCachedPlan(statement, text, CMDTAG_SELECT);
	List *trees =
		pg_analyze_and_rewrite_withcb(statement, text, repl_parse_set_hooks, formula, NULL);

	CompleteCachedPlan(query, trees, NULL, NULL, 0, repl_parse_set_hooks, formula,
					   CURSOR_OPT_GENERIC_PLAN, true);
	SaveCachedPlan(query);
	cleanup->func = drop_query;
	cleanup->arg = query;
	MemoryContextRegisterResetCallback(formula->pipeline->context, cleanup);
	formula->query = query;
}

static void
compile(Formula *formula)
{
	MemoryContext previous = MemoryContextSwitchTo(formula->pipeline->cache);

	formula->context = CreateStandaloneExprContext();
	formula->context->ecxt_param_list_info = formula->pipeline->parameters;
	formula->state =
		ExecInitExpr(expression_planner(copyObject((Expr *) formula->expression)), NULL);
	MemoryContextSwitchTo(previous);
}

static inline Datum
run_expression(Formula *formula, bool *isnull)
{
	if (formula->state == NULL)
		compile(formula);

	Datum value = ExecEvalExpr(formula->state, formula->context, isnull);

	return *isnull ? (Datum) 0 : flat_copy(formula, value);
}

static inline Datum
run_openly(Formula *formula, bool *isnull)
{
	Scope scope;

	enter_scope(&scope, formula);

	Datum value =
		formula->query != NULL ? run_query(formula, 0, isnull) : run_expression(formula, isnull);

	leave_scope(&scope);
	return value;
}

static pg_noinline Datum
run_concealed(Formula *formula, bool *isnull)
{
	MemoryContext caller = CurrentMemoryContext;
	volatile Datum value = 0;

	PG_TRY();
	{
		value = run_openly(formula, isnull);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		repl_conceal_error(formula->label, formula->remedy);
	}
	PG_END_TRY();
	return value;
}

Datum
repl_formula_run(Formula *formula, bool *isnull)
{
	return formula->reads_hidden ? run_concealed(formula, isnull) : run_openly(formula, isnull);
}

Expr *
repl_formula_fold(Formula *formula)
{
	Scope scope;

	enter_scope(&scope, formula);

	Expr *folded = expression_planner(copyObject((Expr *) formula->expression));

	leave_scope(&scope);
	return folded;
}

void
repl_formula_finish(Formula *formula, const char *label, const char *remedy)
{
	Scope scope;
	bool isnull;

	formula->label = label;
	formula->remedy = remedy;
	if (formula->phrase.text != NULL)
		repl_formula_compare_as_source(formula);
	get_typlenbyval(exprType(formula->expression), &formula->typlen, &formula->typbyval);
	formula->pipeline->formulas = lappend(formula->pipeline->formulas, formula);
	for (int i = 0; i < list_length(formula->reads); i++)
		formula->pipeline->inputs[list_nth_int(formula->reads, i)].in_formula = true;

	enter_scope(&scope, formula);
	if (formula->query != NULL)
		run_query(formula, EXEC_FLAG_EXPLAIN_ONLY, &isnull);
	else
		compile(formula);
	leave_scope(&scope);
}

Formula *
repl_formula_create(Pipeline *pipeline, Node *expression, const char *label, const char *remedy)
{
	Formula *formula = palloc0(sizeof(Formula));

	formula->pipeline = pipeline;
	formula->phrase = (Phrase){.label = label, .remedy = remedy};
	formula->expression = expression;
	formula->comparable = true;
	repl_formula_finish(formula, label, remedy);
	return formula;
}
