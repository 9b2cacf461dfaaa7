/*
 * pushdown.c
 *	  Prints the part of a filter that a source can apply to a scan.
 *
 * The filter is applied here in any case, so leaving a term out costs only time, while a term
 * that the source read differently would lose rows.  Hence only comparisons of plain columns with
 * constants are printed, and from the parsed tree, never from the user's text.  Each function
 * returns NULL for what it will not vouch for.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"

#include "support/support.h"
#include "transform/pipeline.h"

/* A column that the source can test. */
typedef struct Operand
{
	const SourceColumn *column;
	Oid family; /* see type_family() */
	char *sql;
} Operand;

static char *print_term(const Pipeline *pipeline, Node *term);

/* Values of one family compare alike whichever of its types a literal is taken for. */
static Oid
type_family(Oid type)
{
	switch (type)
	{
		case INT2OID:
		case INT4OID:
		case INT8OID:
			return INT8OID;
		case VARCHAROID:
			return TEXTOID;
		case BOOLOID:
		case NUMERICOID:
		case DATEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
		case UUIDOID:
		case TEXTOID:
			return type;
		default:
			return InvalidOid;
	}
}

/* Quotes every name, because a source may reserve words that we do not. */
static char *
print_name(const char *name)
{
	const char *quoted = quote_identifier(name);

	return quoted == name ? psprintf("\"%s\"", name) : pstrdup(quoted);
}

static bool
find_operand(const Pipeline *pipeline, Node *node, Operand *operand)
{
	if (IsA(node, RelabelType) && ((RelabelType *) node)->resulttype == TEXTOID)
		node = (Node *) ((RelabelType *) node)->arg;
	if (!IsA(node, Param))
		return false;

	int position = ((Param *) node)->paramid - 1;
	const SourceColumn *column = &pipeline->table->columns[position];
	const LocalType *type = &pipeline->inputs[position].type;

	*operand = (Operand){column, type_family(type->type), print_name(column->name)};
	return OidIsValid(operand->family) && !type->stand_in && column->generated == NULL &&
		   column->type->kind == SOURCE_TYPE_BUILTIN;
}

static char *
print_value(const Operand *operand, Oid type, Datum value, bool isnull)
{
	if (isnull || type_family(type) != operand->family)
		return NULL;
	if (type == BOOLOID)
		return DatumGetBool(value) ? "true" : "false";
	if (type == NUMERICOID &&
		(numeric_is_nan(DatumGetNumeric(value)) || numeric_is_inf(DatumGetNumeric(value))))
		return NULL;

	char *text = repl_value_text(type, value);

	return operand->family == INT8OID || type == NUMERICOID ? text : quote_literal_cstr(text);
}

/* Do both sides take two strings for equal exactly if their bytes are? */
static bool
compares_bytes(const Pipeline *pipeline, const Operand *operand, Oid collation)
{
	const SourceCollation *source = operand->column->collation;

	return pipeline->encoding == GetDatabaseEncoding() &&
		   (source == NULL || source->deterministic) && OidIsValid(collation) &&
		   get_collation_isdeterministic(collation);
}

static char *
print_operator(const Pipeline *pipeline, const Operand *operand, Oid operator_id, Oid collation)
{
	char *name = operator_id < FirstGenbkiObjectId ? get_opname(operator_id) : NULL;
	bool equality = repl_text_position(list_make2("=", "<>"), name) >= 0;
	bool ordering = repl_text_position(list_make4("<", "<=", ">", ">="), name) >= 0;

	if (operand->family == TEXTOID)
		return equality && compares_bytes(pipeline, operand, collation) ? name : NULL;
	return equality || ordering ? name : NULL;
}

static char *
print_comparison(const Pipeline *pipeline, const OpExpr *comparison)
{
	if (list_length(comparison->args) != 2)
		return NULL;

	bool reversed = IsA(linitial(comparison->args), Const);
	Const *constant = list_nth(comparison->args, reversed ? 0 : 1);
	Operand operand;

	if (!IsA(constant, Const) ||
		!find_operand(pipeline, list_nth(comparison->args, reversed ? 1 : 0), &operand))
		return NULL;

	char *name = print_operator(pipeline, &operand, comparison->opno, comparison->inputcollid);
	char *value =
		print_value(&operand, constant->consttype, constant->constvalue, constant->constisnull);

	if (name == NULL || value == NULL)
		return NULL;
	return psprintf("%s %s %s", reversed ? value : operand.sql, name,
					reversed ? operand.sql : value);
}

static char *
print_elements(const Operand *operand, ArrayType *array)
{
	ArrayIterator elements = array_create_iterator(array, 0, NULL);
	List *printed = NIL;
	Datum value;
	bool isnull;

	while (array_iterate(elements, &value, &isnull))
	{
		printed = lappend(printed, print_value(operand, ARR_ELEMTYPE(array), value, isnull));
		if (llast(printed) == NULL)
			return NULL;
	}
	return printed != NIL ? repl_text_join(printed, ", ", false) : NULL;
}

static char *
print_membership(const Pipeline *pipeline, const ScalarArrayOpExpr *test)
{
	Const *array = lsecond(test->args);
	Operand operand;

	if (!IsA(array, Const) || array->constisnull ||
		!find_operand(pipeline, linitial(test->args), &operand))
		return NULL;

	char *name = print_operator(pipeline, &operand, test->opno, test->inputcollid);
	char *elements = print_elements(&operand, DatumGetArrayTypeP(array->constvalue));

	if (elements == NULL || !repl_text_equal(name, test->useOr ? "=" : "<>"))
		return NULL;
	return psprintf("%s %s (%s)", operand.sql, test->useOr ? "IN" : "NOT IN", elements);
}

static char *
print_null_test(const Pipeline *pipeline, const NullTest *test)
{
	Operand operand;

	if (!find_operand(pipeline, (Node *) test->arg, &operand))
		return NULL;
	return psprintf("%s IS %s", operand.sql, test->nulltesttype == IS_NULL ? "NULL" : "NOT NULL");
}

static char *
print_connective(const Pipeline *pipeline, const BoolExpr *connective)
{
	List *printed = NIL;

	foreach_item (Node, argument, connective->args)
	{
		printed = lappend(printed, print_term(pipeline, argument));
		if (llast(printed) == NULL)
			return NULL;
	}
	return psprintf(
		connective->boolop == NOT_EXPR ? "(NOT %s)" : "(%s)",
		repl_text_join(printed, connective->boolop == OR_EXPR ? " OR " : " AND ", false));
}

static char *
print_term(const Pipeline *pipeline, Node *term)
{
	Operand operand;

	check_stack_depth();
	switch (nodeTag(term))
	{
		case T_OpExpr:
			return print_comparison(pipeline, (OpExpr *) term);
		case T_ScalarArrayOpExpr:
			return print_membership(pipeline, (ScalarArrayOpExpr *) term);
		case T_NullTest:
			return print_null_test(pipeline, (NullTest *) term);
		case T_BoolExpr:
			return print_connective(pipeline, (BoolExpr *) term);
		default:
			return find_operand(pipeline, term, &operand) ? operand.sql : NULL;
	}
}

char *
repl_pushdown_condition(Formula *filter)
{
	List *terms = make_ands_implicit(repl_formula_fold(filter));
	List *printed = NIL;

	foreach_item (Node, term, terms)
	{
		char *sql = print_term(filter->pipeline, term);

		if (sql != NULL)
			printed = lappend(printed, sql);
	}
	return printed != NIL ? repl_text_join(printed, " AND ", false) : NULL;
}
