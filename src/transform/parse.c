/*
 * parse.c
 *	  Parses and analyzes the text of projections, filters and generated columns.
 *
 * The text goes to the server's parser by itself, in the mode that PL/pgSQL has for expressions.
 * No statement is built around it, so there is none that it could break out of.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parser.h"

#include "support/support.h"
#include "transform/pipeline.h"

typedef struct Collection
{
	NodeTag tag;
	List *nodes;
} Collection;

static bool
is_about_unknown_name(int code)
{
	return code == ERRCODE_UNDEFINED_FUNCTION || code == ERRCODE_UNDEFINED_TABLE ||
		   code == ERRCODE_UNDEFINED_OBJECT;
}

static bool
is_about_wording(int code)
{
	return code == ERRCODE_SYNTAX_ERROR || code == ERRCODE_DATATYPE_MISMATCH ||
		   code == ERRCODE_UNDEFINED_PARAMETER;
}

void
repl_parse_explain(void *arg)
{
	const Phrase *phrase = arg;
	int code = geterrcode();

	repl_error_point_into((void *) phrase->text);
	if (phrase->from_source ? !repl_error_is_passing(code) : is_about_wording(code))
		errhint("%s", phrase->remedy);
	else if (phrase->path.left_out != NIL && is_about_unknown_name(code))
		errhint("Qualify the name with its schema.  Schemas in which other roles can create "
				"objects are not searched: %s.",
				repl_text_join(phrase->path.left_out, ", ", true));
	repl_error_name_part(phrase->label);
}

static const char *
extra_clause(const SelectStmt *select)
{
	if (select->distinctClause != NIL)
		return "DISTINCT";
	if (select->fromClause != NIL)
		return "FROM";
	if (select->whereClause != NULL)
		return "WHERE";
	if (select->groupClause != NIL || select->havingClause != NULL)
		return "GROUP BY or HAVING";
	if (select->windowClause != NIL)
		return "WINDOW";
	if (select->sortClause != NIL)
		return "ORDER BY";
	if (select->limitCount != NULL || select->limitOffset != NULL)
		return "LIMIT or OFFSET";
	return select->lockingClause != NIL ? "FOR UPDATE or FOR SHARE" : NULL;
}

static List *
parse_items(const Phrase *phrase, bool just_one)
{
	ErrorContextCallback context = {error_context_stack, repl_parse_explain,
									unconstify(Phrase *, phrase)};

	error_context_stack = &context;

	RawStmt *statement = linitial(raw_parser(phrase->text, RAW_PARSE_PLPGSQL_EXPR));
	SelectStmt *select = castNode(SelectStmt, statement->stmt);
	List *items = select->targetList;

	if (extra_clause(select) != NULL)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("%s must not have %s", phrase->label, extra_clause(select)));
	if (items == NIL)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR), errmsg("%s is empty", phrase->label));
	if (just_one && (list_length(items) > 1 || linitial_node(ResTarget, items)->name != NULL))
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("%s is not a single expression", phrase->label));

	error_context_stack = context.previous;
	return items;
}

List *
repl_parse_select_list(const Phrase *phrase)
{
	return parse_items(phrase, false);
}

Node *
repl_parse_expression(const Phrase *phrase)
{
	return linitial_node(ResTarget, parse_items(phrase, true))->val;
}

static bool
collect_nodes(Node *node, Collection *collection)
{
	if (node == NULL)
		return false;
	if (nodeTag(node) == collection->tag)
		collection->nodes = lappend(collection->nodes, node);
	return raw_expression_tree_walker(node, collect_nodes, collection);
}

List *
repl_parse_collect(Node *raw, NodeTag tag)
{
	Collection collection = {tag, NIL};

	collect_nodes(raw, &collection);
	return collection.nodes;
}

static void
refuse_reference(const Pipeline *pipeline, const ColumnRef *reference)
{
	if (IsA(llast(reference->fields), A_Star) && repl_input_qualifier_matches(pipeline, reference))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the whole row of source table %s cannot be used in an expression",
					   pipeline->table_name),
				errhint("Name the columns one by one."));
	repl_input_refuse_unknown(pipeline, NameListToString(reference->fields));
}

/* Comes after the parser's own search, so a subquery's columns hide the source's, as in SQL. */
static Node *
resolve_column(ParseState *state, ColumnRef *reference, Node *found)
{
	if (found != NULL)
		return NULL;

	Formula *formula = state->p_ref_hook_state;
	int position = repl_input_resolve(formula->pipeline, reference);

	if (position < 0 && state->parentParseState == NULL)
		refuse_reference(formula->pipeline, reference);

	/* A query that is analyzed again, after DDL, must not start to read what is not fetched. */
	if (position < 0 || (formula->query != NULL && !list_member_int(formula->reads, position)))
		return NULL;

	Input *input = repl_input_need(formula->pipeline, position);
	Param *parameter = repl_input_parameter(position, &input->type);

	formula->reads = list_append_unique_int(formula->reads, position);
	parameter->location = reference->location;
	return (Node *) parameter;
}

void
repl_parse_set_hooks(ParseState *state, void *formula)
{
	state->p_post_columnref_hook = resolve_column;
	state->p_ref_hook_state = formula;
}

static void
refuse_many_rows(const ParseState *state, const Phrase *phrase)
{
	const char *what = state->p_hasAggs			 ? "an aggregate function"
					   : state->p_hasWindowFuncs ? "a window function"
					   : state->p_hasTargetSRFs	 ? "a set-returning function"
												 : NULL;

	if (what != NULL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("%s must not call %s", phrase->label, what),
				errdetail("Each source row is shaped by itself, into at most one row."),
				errhint("Compute this in a view over the target table."));
}

static Node *
analyze(ParseState *state, Node *raw, bool is_condition)
{
	Node *expression = transformExpr(state, copyObject(raw), EXPR_KIND_SELECT_TARGET);

	if (is_condition)
		expression = coerce_to_boolean(state, expression, "filter");
	else if (exprType(expression) == UNKNOWNOID)
		expression = coerce_to_specific_type(state, expression, TEXTOID, "projection");
	assign_expr_collations(state, expression);
	return expression;
}

Formula *
repl_parse_formula(Pipeline *pipeline, const Phrase *phrase, Node *raw, bool is_condition)
{
	Formula *formula = palloc0(sizeof(Formula));
	ErrorContextCallback context = {error_context_stack, repl_parse_explain, &formula->phrase};
	ParseState *state = make_parsestate(NULL);
	int level = repl_search_path_enter(phrase->path);

	formula->pipeline = pipeline;
	formula->phrase = *phrase;
	state->p_sourcetext = phrase->text;
	repl_parse_set_hooks(state, formula);

	error_context_stack = &context;
	formula->expression = analyze(state, raw, is_condition);
	refuse_many_rows(state, phrase);
	repl_formula_check_operators(formula, raw);
	repl_formula_inspect(formula, raw);
	if (state->p_hasSubLinks)
		repl_formula_plan_query(formula, raw);
	error_context_stack = context.previous;

	repl_search_path_leave(level);
	free_parsestate(state);
	return formula;
}
