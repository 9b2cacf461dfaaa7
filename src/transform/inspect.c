/*
 * inspect.c
 *	  Finds out what an expression depends on, besides the row.
 *
 * Most of pg_catalog's stable functions are stable only because of settings that we pin, so they
 * give the same result each time.  The rest are known by name.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_language.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "transform/pipeline.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyz"

typedef struct Inspection
{
	Formula *formula;
	List *clock_literals; /* of int: locations of strings that name a moment relative to now */
} Inspection;

/* How the names start of stable functions that read the clock or the session. */
static const char *const session_prefixes[] = {"current_",
											   "getpgusername",
											   "inet_client_",
											   "inet_server_",
											   "mxid_age",
											   "now",
											   "pg_",
											   "session_user",
											   "statement_timestamp",
											   "transaction_timestamp",
											   "txid_",
											   "version",
											   NULL};

/* And of those that read catalogs or tables, which they may look up by name. */
static const char *const lookup_prefixes[] = {"col_description",
											  "current_schema",
											  "database_to_",
											  "format_type",
											  "has_",
											  "obj_description",
											  "reg",
											  "row_security_",
											  "schema_to_",
											  "shobj_description",
											  "table_to_",
											  "to_reg",
											  NULL};

static const char *const clock_words[] = {"now", "today", "tomorrow", "yesterday", NULL};

static bool
starts_with_any(const char *name, const char *const *prefixes)
{
	for (; *prefixes != NULL; prefixes++)
		if (strncmp(name, *prefixes, strlen(*prefixes)) == 0)
			return true;
	return false;
}

static bool
reads_session(Form_pg_proc function)
{
	const char *name = NameStr(function->proname);

	return starts_with_any(name, session_prefixes) || function->oid == F_TIMEZONE_TEXT_TIMETZ ||
		   (strcmp(name, "age") == 0 && function->pronargs == 1);
}

static void
note_function(Formula *formula, Form_pg_proc function)
{
	bool builtin = function->pronamespace == PG_CATALOG_NAMESPACE;

	if (function->provolatile == PROVOLATILE_IMMUTABLE)
	{
		formula->self_contained &= builtin;
		formula->needs_path |=
			!builtin && function->prolang != ClanguageId && function->prolang != INTERNALlanguageId;
		return;
	}

	bool looks_up = !builtin || starts_with_any(NameStr(function->proname), lookup_prefixes);

	formula->self_contained = false;
	formula->needs_path |= looks_up;
	if (looks_up || function->provolatile == PROVOLATILE_VOLATILE || reads_session(function))
		formula->comparable = false;
}

static bool
inspect_function(Oid function, void *formula)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", function);
	note_function(formula, (Form_pg_proc) GETSTRUCT(tuple));
	ReleaseSysCache(tuple);
	return false;
}

static bool
has_clock_word(const char *literal)
{
	char *text = pstrdup(literal);

	for (char *c = text; *c != '\0'; c++)
		*c = (char) pg_ascii_tolower((unsigned char) *c);
	for (char *word = strpbrk(text, LETTERS); word != NULL;
		 word = strpbrk(word + strspn(word, LETTERS), LETTERS))
		if (starts_with_any(word, clock_words))
			return true;
	return false;
}

static List *
find_clock_literals(Node *raw)
{
	List *constants = repl_parse_collect(raw, T_A_Const);
	List *locations = NIL;

	foreach_item (A_Const, constant, constants)
		if (!constant->isnull && IsA(&constant->val, String) &&
			has_clock_word(strVal(&constant->val)))
			locations = lappend_int(locations, constant->location);
	return locations;
}

static bool
may_hold_moments(Oid type)
{
	char category;
	bool preferred;

	type = getBaseType(type);
	if (OidIsValid(get_element_type(type)))
		return may_hold_moments(get_element_type(type));
	get_type_category_preferred(type, &category, &preferred);
	return category == TYPCATEGORY_DATETIME || category == TYPCATEGORY_RANGE ||
		   category == TYPCATEGORY_COMPOSITE;
}

/* The parser has already turned 'today' into a date; only its place in the text gives it away. */
static bool
is_clock_literal(const Inspection *inspection, Node *node)
{
	Node *literal = IsA(node, CoerceViaIO) ? (Node *) ((CoerceViaIO *) node)->arg : node;

	return IsA(literal, Const) &&
		   list_member_int(inspection->clock_literals, ((Const *) literal)->location) &&
		   may_hold_moments(exprType(node));
}

/* As in 'No. ' || id.  The operator is declared stable for the sake of dates and the like. */
static bool
is_immutable_concatenation(const Node *node)
{
	const OpExpr *call = (const OpExpr *) node;

	if (!IsA(node, OpExpr) || (call->opfuncid != F_TEXTANYCAT && call->opfuncid != F_ANYTEXTCAT))
		return false;

	Oid type = getBaseType(exprType(list_nth(call->args, call->opfuncid == F_TEXTANYCAT)));
	Oid output;
	bool is_varlena;

	getTypeOutputInfo(type, &output, &is_varlena);
	return type < FirstGenbkiObjectId && func_volatile(output) == PROVOLATILE_IMMUTABLE;
}

static bool
inspect_node(Node *node, Inspection *inspection)
{
	Formula *formula = inspection->formula;

	if (node == NULL)
		return false;

	if (IsA(node, SubLink) || IsA(node, SQLValueFunction) || is_clock_literal(inspection, node))
		formula->comparable = formula->self_contained = false;
	if (IsA(node, SubLink) ||
		(IsA(node, SQLValueFunction) && ((SQLValueFunction *) node)->op == SVFOP_CURRENT_SCHEMA))
		formula->needs_path = true;
	if (IsA(node, CoerceToDomain))
		formula->self_contained = false;

	if (!is_immutable_concatenation(node))
		check_functions_in_node(node, inspect_function, formula);
	return expression_tree_walker(node, inspect_node, inspection);
}

void
repl_formula_inspect(Formula *formula, Node *raw)
{
	Inspection inspection = {formula, find_clock_literals(raw)};

	formula->comparable = formula->self_contained = true;
	inspect_node(formula->expression, &inspection);
}
