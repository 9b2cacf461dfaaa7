/*
 * comparisons.c
 *	  Makes an expression compare values as the source would, or refuses it.
 *
 * Expressions run here, where the database may have another locale, and where a type may be missing
 * or have its labels in another order.  Only the collations that functions are called with are
 * replaced, so results, and the columns that store them, keep the default one.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "transform/pipeline.h"

/* Of "en_US.UTF-8" and "en-US" alike, "enus".  Only for "C" does the codeset make a difference. */
#define PLAIN_LOCALE(name)                                                                         \
	"translate(regexp_replace(replace(lower(" name "), 'posix', 'c'),"                             \
	" '(?<!^c)[.][^@]*', ''), '_-', '')"

typedef enum Aspect
{
	ASPECT_ORDER,
	ASPECT_LETTERS /* their case and class */
} Aspect;

/* Queries for an oid, a provider and a locale, whose column has another name in each major. */
static const char database_sql[] = "SELECT " CppAsString2(
	DEFAULT_COLLATION_OID) ", j ->> 'datlocprovider',"
						   " coalesce(j ->> 'datlocale', j ->> 'daticulocale', j ->> ('dat' || aspect))"
						   " FROM pg_database d, to_jsonb(d) j WHERE datname = current_database()";
static const char collations_sql[] =
	"SELECT oid, collprovider,"
	" coalesce(j ->> 'colllocale', j ->> 'colliculocale', j ->> ('coll' || aspect))"
	" FROM pg_collation c, to_jsonb(c) j WHERE collisdeterministic AND j ->> 'collicurules' IS NULL"
	" AND collencoding IN (-1, pg_char_to_encoding(getdatabaseencoding()))";

static Oid
find_among(const char *candidates, char provider, const char *locale, Aspect aspect)
{
	int level = repl_search_path_enter((SearchPath){0});
	List *found = repl_sql_texts(
		"SELECT oid FROM (VALUES ('%s')) v (aspect), LATERAL (%s) known (oid, provider, locale)"
		" WHERE (provider = 'i') = %s AND " PLAIN_LOCALE("locale") " = " PLAIN_LOCALE("%s"),
		aspect == ASPECT_ORDER ? "collate" : "ctype", candidates,
		provider == COLLPROVIDER_ICU ? "true" : "false", quote_literal_cstr(locale));

	repl_search_path_leave(level);
	return found == NIL ? InvalidOid : atooid(linitial(found));
}

static Oid
find_collation(char provider, const char *locale, Aspect aspect)
{
	Oid found = find_among(database_sql, provider, locale, aspect);

	return OidIsValid(found) ? found : find_among(collations_sql, provider, locale, aspect);
}

static bool
sorts_by_code_point(const SourceCollation *collation)
{
	return collation->provider == COLLPROVIDER_LIBC
			   ? pg_strncasecmp(collation->locale, "C.", 2) == 0
			   : collation->provider != COLLPROVIDER_ICU;
}

/* Locales agree on nearly all letters, so for those any but "C" can stand in. */
static Oid
counterpart(const Formula *formula, const SourceCollation *collation, Aspect aspect)
{
	const char *locale =
		aspect == ASPECT_LETTERS && collation->ctype != NULL ? collation->ctype : collation->locale;
	Oid found = find_collation(collation->provider, locale, aspect);

	if (!OidIsValid(found) && aspect == ASPECT_LETTERS)
		found = find_collation(COLLPROVIDER_LIBC, "C.UTF-8", aspect);
	if (OidIsValid(found))
		return found;
	if (aspect == ASPECT_LETTERS)
		return DEFAULT_COLLATION_OID;
	if (!sorts_by_code_point(collation))
		ereport(ERROR, errcode(ERRCODE_INDETERMINATE_COLLATION),
				errmsg("%s orders text by locale \"%s\", which this database lacks",
					   formula->phrase.label, locale),
				errhint("Install the locale, restart, and run CREATE COLLATION for it; or choose "
						"an order with COLLATE, as in: name < 'm' COLLATE \"C\"."));
	return C_COLLATION_OID;
}

static bool
collect_inputs(Node *node, List **positions)
{
	if (node != NULL && IsA(node, Param) && ((Param *) node)->paramkind == PARAM_EXTERN)
		*positions = lappend_int(*positions, ((Param *) node)->paramid - 1);
	return expression_tree_walker(node, collect_inputs, positions);
}

static List *
inputs_of(Node *node)
{
	List *positions = NIL;

	collect_inputs(node, &positions);
	return positions;
}

/* A column's own collation is missing here if the target is a table of the user's. */
static void
use_source_locale(const Formula *formula, Node *call, Oid *collation, Aspect aspect)
{
	const Pipeline *pipeline = formula->pipeline;
	const SourceCollation *wanted = pipeline->table->locale;

	if (*collation != DEFAULT_COLLATION_OID)
		return;

	List *inputs = inputs_of(call);

	for (int i = 0; i < list_length(inputs); i++)
	{
		int position = list_nth_int(inputs, i);
		const SourceCollation *own = pipeline->table->columns[position].collation;

		if (own != NULL && own->locale != NULL &&
			pipeline->inputs[position].type.collation == DEFAULT_COLLATION_OID)
			wanted = own;
	}
	if (wanted->locale != NULL)
		*collation = counterpart(formula, wanted, aspect);
}

static const SourceType *
underlying_type(const SourceColumn *column)
{
	const SourceType *type = column->type;

	while (type->kind == SOURCE_TYPE_DOMAIN || type->kind == SOURCE_TYPE_ARRAY)
		type = type->base;
	return type;
}

static bool
has_labels_in_order(Oid local, const SourceType *type)
{
	int level = repl_search_path_enter((SearchPath){0});
	List *labels = repl_sql_texts(
		"SELECT enumlabel FROM pg_enum WHERE enumtypid = %u ORDER BY enumsortorder", local);
	int last = -1;

	repl_search_path_leave(level);
	foreach_item (SourceLabel, label, type->labels)
	{
		int position = repl_text_position(labels, label->name);

		if (position >= 0 && position < last)
			return false;
		last = Max(last, position);
	}
	return true;
}

static void
check_label_order(const Formula *formula, List *operands)
{
	const Pipeline *pipeline = formula->pipeline;
	Oid compared = getBaseType(exprType(linitial(operands)));
	List *inputs = type_is_enum(compared) ? inputs_of((Node *) operands) : NIL;

	for (int i = 0; i < list_length(inputs); i++)
	{
		int position = list_nth_int(inputs, i);

		if (getBaseType(pipeline->inputs[position].type.type) == compared &&
			!has_labels_in_order(compared, underlying_type(&pipeline->table->columns[position])))
			ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
					errmsg("%s orders by enum %s, whose labels have another order on the source",
						   formula->phrase.label, format_type_be(compared)),
					errhint("List the labels with IN, or use another target_schema."));
	}
}

static void
fit_ordering(const Formula *formula, List *operands, Oid *collation)
{
	check_label_order(formula, operands);
	use_source_locale(formula, (Node *) operands, collation, ASPECT_ORDER);
}

static void
fit_operator(const Formula *formula, Oid operator, List * operands, Oid *collation)
{
	Oid estimator = get_oprrest(operator);

	if (estimator == F_SCALARLTSEL || estimator == F_SCALARLESEL || estimator == F_SCALARGTSEL ||
		estimator == F_SCALARGESEL)
		fit_ordering(formula, operands, collation);
	else if (estimator != F_EQSEL && estimator != F_NEQSEL && OidIsValid(estimator))
		use_source_locale(formula, (Node *) operands, collation, ASPECT_LETTERS);
}

static void
fit_row_comparison(const Formula *formula, RowCompareExpr *rows)
{
	for (int i = 0; i < list_length(rows->largs); i++)
		fit_ordering(formula, list_make2(list_nth(rows->largs, i), list_nth(rows->rargs, i)),
					 &lfirst_oid(list_nth_cell(rows->inputcollids, i)));
}

static bool
fit_node(Node *node, Formula *formula)
{
	if (node == NULL)
		return false;
	if (IsA(node, OpExpr))
	{
		OpExpr *call = (OpExpr *) node;

		fit_operator(formula, call->opno, call->args, &call->inputcollid);
	}
	else if (IsA(node, ScalarArrayOpExpr))
	{
		ScalarArrayOpExpr *call = (ScalarArrayOpExpr *) node;

		fit_operator(formula, call->opno, call->args, &call->inputcollid);
	}
	else if (IsA(node, MinMaxExpr))
		fit_ordering(formula, ((MinMaxExpr *) node)->args, &((MinMaxExpr *) node)->inputcollid);
	else if (IsA(node, RowCompareExpr))
		fit_row_comparison(formula, (RowCompareExpr *) node);
	else if (IsA(node, FuncExpr))
		use_source_locale(formula, node, &((FuncExpr *) node)->inputcollid, ASPECT_LETTERS);
	return expression_tree_walker(node, fit_node, formula);
}

/* One with a subquery is a query of this database, and may be analyzed again as such. */
void
repl_formula_compare_as_source(Formula *formula)
{
	if (formula->pipeline->table->locale != NULL && formula->query == NULL)
		fit_node(formula->expression, formula);
}

/* Text has these operators too, with another meaning.  Only the raw tree shows a cast to text. */
static void
refuse_stand_in(const Formula *formula, const A_Expr *operation, Node *operand)
{
	const Pipeline *pipeline = formula->pipeline;
	int position = operand != NULL && IsA(operand, ColumnRef)
					   ? repl_input_resolve(pipeline, (ColumnRef *) operand)
					   : -1;

	if (pipeline->table->locale == NULL || !list_member_int(formula->reads, position) ||
		!pipeline->inputs[position].type.stand_in)
		return;

	const SourceType *type = underlying_type(&pipeline->table->columns[position]);
	const char *name = strVal(llast(operation->name));
	bool is_equality = strcmp(name, "=") == 0 || strcmp(name, "<>") == 0;

	if (type->kind == SOURCE_TYPE_EXTENSION ||
		(type->kind == SOURCE_TYPE_ENUM && !is_equality && strcmp(name, "||") != 0))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("%s needs operator %s of type %s, which does not exist here",
					   formula->phrase.label, name, quote_identifier(type->name)),
				errhint("Create %s here, or cast column \"%s\" to text.",
						type->extension != NULL ? psprintf("extension \"%s\"", type->extension)
												: "the type",
						pipeline->table->columns[position].name));
}

void
repl_formula_check_operators(const Formula *formula, Node *raw)
{
	List *operations = repl_parse_collect(raw, T_A_Expr);

	foreach_item (A_Expr, operation, operations)
	{
		refuse_stand_in(formula, operation, operation->lexpr);
		refuse_stand_in(formula, operation, operation->rexpr);
	}
}
