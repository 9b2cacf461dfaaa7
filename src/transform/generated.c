/*
 * generated.c
 *	  Computes a source's generated columns, which it does not send.
 *
 * The expression is text from the source and runs with the flow owner's rights, so it may use
 * nothing but immutable pg_catalog functions.  It is checked twice: as raw text, since analysis
 * already feeds literals to their types, and again before anything is folded or run.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_type.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "transform/pipeline.h"

#define REMEDY "Leave the column out with exclude_columns, or compute it in the projection."

static void
refuse(const Phrase *phrase, const char *reason)
{
	ereport(
		ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("cannot compute %s", phrase->label),
		errdetail("The source does not send it, and its expression %s.", reason), errhint(REMEDY));
}

static bool
is_catalog_name(const List *name)
{
	return list_length(name) == 1 ||
		   (list_length(name) == 2 && strcmp(strVal(linitial(name)), "pg_catalog") == 0);
}

/* Reading a literal of such a type runs no code but the server's. */
static bool
is_harmless_type(const TypeName *name)
{
	if (list_length(name->names) > 2)
		return false;

	TypeName bare = {.type = T_TypeName, .names = name->names, .typemod = -1, .location = -1};
	Type tuple = LookupTypeName(NULL, &bare, NULL, true);

	if (tuple == NULL)
		return false;

	Form_pg_type type = (Form_pg_type) GETSTRUCT(tuple);
	bool harmless = type->typnamespace == PG_CATALOG_NAMESPACE || type->typtype == TYPTYPE_ENUM;

	ReleaseSysCache(tuple);
	return harmless;
}

static bool
names_something_foreign(Node *node, void *unused)
{
	if (node == NULL)
		return false;
	if (IsA(node, SubLink) ||
		(IsA(node, FuncCall) && !is_catalog_name(((FuncCall *) node)->funcname)) ||
		(IsA(node, A_Expr) && !is_catalog_name(((A_Expr *) node)->name)) ||
		(IsA(node, TypeName) && !is_harmless_type((TypeName *) node)))
		return true;
	return raw_expression_tree_walker(node, names_something_foreign, unused);
}

/* Comes first, because it may create the enums that the expression names. */
static void
need_columns(Pipeline *pipeline, const Phrase *phrase, Node *raw)
{
	List *references = repl_parse_collect(raw, T_ColumnRef);

	foreach_item (ColumnRef, reference, references)
	{
		int position = repl_input_resolve(pipeline, reference);

		if (position < 0 || pipeline->table->columns[position].generated != NULL)
			refuse(phrase, "reads something other than the table's ordinary columns");
		if (repl_input_need(pipeline, position)->type.stand_in)
			refuse(phrase, "reads a column whose type does not exist in this database");
	}
}

static void
coerce_result(Formula *formula, const LocalType *type)
{
	Oid result_type = exprType(formula->expression);

	formula->expression =
		coerce_to_target_type(NULL, formula->expression, result_type, type->type, type->typmod,
							  COERCION_ASSIGNMENT, COERCE_IMPLICIT_CAST, -1);
	if (formula->expression == NULL)
		refuse(&formula->phrase, psprintf("is of type %s, not %s", format_type_be(result_type),
										  format_type_be(type->type)));
	assign_expr_collations(NULL, formula->expression);
}

static Phrase
phrase_of(const Pipeline *pipeline, int position)
{
	return (Phrase){.text = pipeline->table->columns[position].generated,
					.label = psprintf("generated %s", repl_input_label(pipeline, position)),
					.remedy = REMEDY,
					.from_source = true};
}

bool
repl_generated_is_foreign(const Pipeline *pipeline, int position)
{
	Phrase phrase = phrase_of(pipeline, position);

	if (phrase.text == NULL)
		return false;

	int level = repl_search_path_enter(phrase.path);
	bool is_foreign = names_something_foreign(repl_parse_expression(&phrase), NULL);

	repl_search_path_leave(level);
	return is_foreign;
}

Formula *
repl_generated_plan(Pipeline *pipeline, int position)
{
	Phrase phrase = phrase_of(pipeline, position);
	int level = repl_search_path_enter(phrase.path);
	Node *raw = repl_parse_expression(&phrase);

	need_columns(pipeline, &phrase, raw);
	if (names_something_foreign(raw, NULL))
		refuse(&phrase, "has a subquery, or a function, operator or type from outside pg_catalog");

	Formula *formula = repl_parse_formula(pipeline, &phrase, raw, false);

	if (!formula->self_contained)
		refuse(&phrase, "is not made of immutable pg_catalog functions alone");
	coerce_result(formula, &pipeline->inputs[position].type);
	repl_formula_finish(formula, phrase.label, REMEDY);
	repl_search_path_leave(level);
	return formula;
}
