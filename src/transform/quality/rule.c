/*
 * rule.c
 *	  Compiles the rules of match_groups(), and runs them on pairs of rows.
 *
 * The column at position i of those that rules read is parameter 2i + 1 in row "a", and 2i + 2 in
 * row "b".
 */
#include "postgres.h"

#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "transform/pipeline.h"
#include "transform/quality/rule.h"
#include "transform/quality/sieve.h"

#define REMEDY                                                                                     \
	"Write a rule as one condition on rows a and b, such as: similarity(a.name, b.name) > 0.6."

typedef struct Rule
{
	ExprState *condition;
	TrigramSieve *sieve; /* optional, with the next */
	ExprState *trigrams;
} Rule;

struct Rules
{
	TupleDesc source;
	List *columns; /* of its attributes: those that are read */
	List *rules;
	ExprContext *context;
};

struct Candidate
{
	NullableDatum *values;
	Sketch sketches[FLEXIBLE_ARRAY_MEMBER]; /* one for each rule */
};

static int
use_column(Rules *rules, const char *name)
{
	foreach_item (FormData_pg_attribute, column, rules->columns)
		if (strcmp(NameStr(column->attname), name) == 0)
			return column_index;

	int number = SPI_fnumber(rules->source, name);

	if (number <= 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("column \"%s\" does not exist in the source", name));
	rules->columns = lappend(rules->columns, TupleDescAttr(rules->source, number - 1));
	return list_length(rules->columns) - 1;
}

static Node *
resolve_column(ParseState *state, ColumnRef *reference)
{
	Rules *rules = state->p_ref_hook_state;
	const List *fields = reference->fields;
	const char *row =
		list_length(fields) == 2 && IsA(lsecond(fields), String) ? strVal(linitial(fields)) : "";

	if (strcmp(row, "a") != 0 && strcmp(row, "b") != 0)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("a rule must name each column as a.column or b.column"),
				parser_errposition(state, reference->location));

	int position = use_column(rules, strVal(lsecond(fields)));
	Form_pg_attribute column = list_nth(rules->columns, position);

	return (Node *) repl_input_parameter(
		2 * position + (*row == 'b'),
		&(LocalType){column->atttypid, column->atttypmod, column->attcollation, false});
}

static void
explain_failure(void *phrase)
{
	repl_parse_explain(phrase);
	if (geterrcode() == ERRCODE_UNDEFINED_FUNCTION)
		errhint("Check the types of the arguments.  similarity() needs CREATE EXTENSION pg_trgm, "
				"and levenshtein() and soundex() need fuzzystrmatch.");
}

static Expr *
analyze(Rules *rules, const char *text, int number)
{
	Phrase phrase = {.text = text, .label = psprintf("rule %d", number), .remedy = REMEDY};
	Node *raw = repl_parse_expression(&phrase);
	ErrorContextCallback context = {error_context_stack, explain_failure, &phrase};
	ParseState *state = make_parsestate(NULL);

	error_context_stack = &context;
	if (repl_parse_collect(raw, T_SubLink) != NIL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a rule must not have a subquery"),
				errhint("Join the other table in the source query."));
	state->p_sourcetext = text;
	state->p_pre_columnref_hook = resolve_column;
	state->p_ref_hook_state = rules;

	Node *condition =
		coerce_to_boolean(state, transformExpr(state, raw, EXPR_KIND_WHERE), "a rule");

	assign_expr_collations(state, condition);
	error_context_stack = context.previous;
	return expression_planner((Expr *) condition);
}

static Node *
swap_rows(Node *node, void *unused)
{
	if (node == NULL || !IsA(node, Param))
		return expression_tree_mutator(node, swap_rows, unused);

	Param *parameter = copyObject((Param *) node);

	parameter->paramid += parameter->paramid % 2 == 1 ? 1 : -1;
	return (Node *) parameter;
}

Node *
repl_rule_mirror(Node *expression)
{
	return swap_rows(expression, NULL);
}

static Rule *
compile(Expr *condition)
{
	Rule *rule = palloc0(sizeof(Rule));

	rule->condition = ExecInitExpr(condition, NULL);
	rule->sieve = repl_trigram_sieve_find(condition);
	if (rule->sieve != NULL)
		rule->trigrams = ExecInitExpr(rule->sieve->trigrams, NULL);
	return rule;
}

Rules *
repl_rules_compile(List *texts, TupleDesc columns)
{
	Rules *rules = palloc0(sizeof(Rules));

	rules->source = columns;
	foreach_item (char, text, texts)
	{
		Expr *condition = analyze(rules, text, text_index + 1);
		List *choices =
			is_orclause(condition) ? ((BoolExpr *) condition)->args : list_make1(condition);

		/* Each side of an OR can have a sieve of its own. */
		foreach_item (Expr, choice, choices)
			rules->rules = lappend(rules->rules, compile(choice));
	}

	ParamListInfo parameters = makeParamList(2 * list_length(rules->columns));

	for (int i = 0; i < parameters->numParams; i++)
		parameters->params[i] = (ParamExternData){
			.isnull = true,
			.ptype = ((Form_pg_attribute) list_nth(rules->columns, i / 2))->atttypid};
	rules->context = CreateStandaloneExprContext();
	rules->context->ecxt_param_list_info = parameters;
	return rules;
}

List *
repl_rules_columns(const Rules *rules)
{
	List *names = NIL;

	foreach_item (FormData_pg_attribute, column, rules->columns)
		names = lappend(names, NameStr(column->attname));
	return names;
}

static void
set_rows(Rules *rules, const Candidate *a, const Candidate *b)
{
	ParamListInfo parameters = rules->context->ecxt_param_list_info;

	ResetExprContext(rules->context);
	for (int i = 0; i < parameters->numParams; i++)
	{
		const NullableDatum *value = &(i % 2 == 0 ? a : b)->values[i / 2];

		parameters->params[i].value = value->value;
		parameters->params[i].isnull = value->isnull;
	}
}

static Sketch
sketch(Rules *rules, const Rule *rule)
{
	MemoryContext caller = MemoryContextSwitchTo(rules->context->ecxt_per_tuple_memory);
	bool isnull;
	Datum trigrams = ExecEvalExpr(rule->trigrams, rules->context, &isnull);
	Sketch result = repl_trigram_sketch(trigrams, isnull);

	MemoryContextSwitchTo(caller);
	return result;
}

Candidate *
repl_rules_candidate(Rules *rules, const Datum *values, const bool *nulls)
{
	Candidate *row =
		palloc(offsetof(Candidate, sketches) + list_length(rules->rules) * sizeof(Sketch));

	row->values = palloc(list_length(rules->columns) * sizeof(NullableDatum));
	foreach_item (FormData_pg_attribute, column, rules->columns)
	{
		int i = column_index;

		row->values[i] = (NullableDatum){
			nulls[i] ? 0 : datumCopy(values[i], column->attbyval, column->attlen), nulls[i]};
	}
	set_rows(rules, row, row);
	foreach_item (Rule, rule, rules->rules)
		if (rule->sieve != NULL)
			row->sketches[rule_index] = sketch(rules, rule);
	return row;
}

static bool
holds(Rules *rules, const Rule *rule, const Candidate *a, const Candidate *b)
{
	bool isnull;

	set_rows(rules, a, b);
	return DatumGetBool(ExecEvalExprSwitchContext(rule->condition, rules->context, &isnull)) &&
		   !isnull;
}

bool
repl_rules_match(Rules *rules, const Candidate *a, const Candidate *b)
{
	foreach_item (Rule, rule, rules->rules)
	{
		if (rule->sieve != NULL && !repl_trigram_sieve_passes(rule->sieve, &a->sketches[rule_index],
															  &b->sketches[rule_index]))
			continue;
		if (holds(rules, rule, a, b) || holds(rules, rule, b, a))
			return true;
	}
	return false;
}
