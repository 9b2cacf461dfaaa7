/*
 * conceal.c
 *	  Keeps the values that a projection hides out of errors.
 *
 * A source column is hidden unless an output plainly shows it: any other expression may be meant
 * as a mask.  An error may quote a value in any of its fields, whole, cut or converted, so nothing
 * is searched for.  The error is raised anew from its code and the format of its message.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "transform/masking/keyed.h"
#include "transform/pipeline.h"

#define WITHHELD "..."
#define BAD_SYNTAX "invalid input syntax for type "

/* Built-in functions that only spell their first argument in another way. */
static const char *const respellings[] = {"btrim",	  "initcap",   "lower",		   "lpad",
										  "ltrim",	  "rtrim",	   "timezone",	   "to_date",
										  "to_jsonb", "to_number", "to_timestamp", "upper"};

static bool
is_respelling(const char *name)
{
	for (size_t i = 0; i < lengthof(respellings); i++)
		if (strcmp(name, respellings[i]) == 0)
			return true;
	return false;
}

/* A cast to a string type with a length cuts the value, as left() does. */
static List *
shown_by_function(const FuncExpr *call)
{
	if (call->funcformat == COERCE_EXPLICIT_CAST || call->funcformat == COERCE_IMPLICIT_CAST)
		return list_length(call->args) == 1 ||
					   TypeCategory(call->funcresulttype) != TYPCATEGORY_STRING
				   ? call->args
				   : NIL;
	if (call->funcid == F_CONCAT || call->funcid == F_CONCAT_WS)
		return call->args;
	if (call->funcid >= FirstNormalObjectId || !is_respelling(get_func_name(call->funcid)))
		return NIL;
	/* AT TIME ZONE has the zone first. */
	return strcmp(get_func_name(call->funcid), "timezone") == 0 ? call->args
																: list_make1(linitial(call->args));
}

static bool
reads_row(Node *node, void *unused)
{
	return node != NULL && (IsA(node, Param) || IsA(node, SubLink) ||
							expression_tree_walker(node, reads_row, unused));
}

static bool
is_constant(Node *node)
{
	return !reads_row(node, NULL) && !contain_mutable_functions(node);
}

static bool
is_zero(Node *node)
{
	const Const *number = (Const *) strip_implicit_coercions(node);

	return IsA(number, Const) && number->consttype == INT4OID && number->constvalue == 0;
}

/* Arithmetic with a constant can be undone, unless it multiplies by 0 or divides integers. */
static bool
operator_shows_arguments(const OpExpr *call)
{
	const char *name = call->opno < FirstNormalObjectId ? get_opname(call->opno) : "";
	Node *left = linitial(call->args);
	Node *right = llast(call->args);
	Oid type = call->opresulttype;

	if (strcmp(name, "/") == 0)
		return is_constant(right) && (type == NUMERICOID || type == FLOAT8OID || type == FLOAT4OID);
	if (strcmp(name, "*") == 0)
		return (is_constant(left) && !is_zero(left)) || (is_constant(right) && !is_zero(right));
	if (strcmp(name, "+") == 0 || strcmp(name, "-") == 0)
		return list_length(call->args) == 1 || is_constant(left) || is_constant(right);
	return strcmp(name, "||") == 0;
}

static List *
shown_arguments(Node *node)
{
	switch (nodeTag(node))
	{
		case T_RelabelType:
			return list_make1(((RelabelType *) node)->arg);
		case T_CoerceViaIO:
			return list_make1(((CoerceViaIO *) node)->arg);
		case T_CoerceToDomain:
			return list_make1(((CoerceToDomain *) node)->arg);
		case T_CollateExpr:
			return list_make1(((CollateExpr *) node)->arg);
		case T_CoalesceExpr:
			return list_make1(linitial(((CoalesceExpr *) node)->args));
		case T_NullIfExpr:
			return list_make1(linitial(((NullIfExpr *) node)->args));
		case T_FuncExpr:
			return shown_by_function((FuncExpr *) node);
		case T_OpExpr:
			return operator_shows_arguments((OpExpr *) node) ? ((OpExpr *) node)->args : NIL;
		default:
			return NIL;
	}
}

static void
note_shown(Pipeline *pipeline, Node *node)
{
	List *arguments = shown_arguments(node);

	if (IsA(node, Param))
		pipeline->inputs[((Param *) node)->paramid - 1].is_hidden = false;
	foreach_item (Node, argument, arguments)
		note_shown(pipeline, argument);
}

static void
find_hidden_inputs(Pipeline *pipeline)
{
	for (int i = 0; i < pipeline->table->ncolumns; i++)
		pipeline->inputs[i].is_hidden = true;
	foreach_item (Output, output, pipeline->outputs)
	{
		if (output->formula != NULL)
			note_shown(pipeline, output->formula->expression);
		else
			pipeline->inputs[output->input].is_hidden = false;
	}
}

void
repl_conceal_plan(Pipeline *pipeline, const Shape *shape)
{
	find_hidden_inputs(pipeline);
	for (int i = 0; shape->key_is_place && i < list_length(pipeline->table->key); i++)
		pipeline->inputs[list_nth_int(pipeline->table->key, i)].is_hidden = false;
	for (int i = 0; i < pipeline->table->ncolumns; i++)
	{
		pipeline->inputs[i].decoder.conceals = pipeline->inputs[i].is_hidden;
		pipeline->transform.feed.hides_values |= pipeline->inputs[i].is_hidden;
	}
	for (int i = 0; i < list_length(pipeline->table->key); i++)
		pipeline->transform.feed.hides_key |=
			pipeline->inputs[list_nth_int(pipeline->table->key, i)].is_hidden;
	foreach_item (Formula, formula, pipeline->formulas)
		for (int i = 0; i < list_length(formula->reads); i++)
			formula->reads_hidden |= pipeline->inputs[list_nth_int(formula->reads, i)].is_hidden;
	foreach_item (Formula, formula, pipeline->formulas)
		repl_keyed_check_expression(formula->expression);
	if (pipeline->transform.feed.hides_values)
		pipeline->secret = repl_secret_read();

	/* Else anyone could have a flow of their own fail on a guess, and read its pseudonym. */
	pipeline->key_purpose = pipeline->transform.feed.hides_key && repl_keyed_is_allowed()
								? PSEUDONYM_PURPOSE
								: psprintf("key of role %u", GetUserId());
}

/* The message as its author wrote it, without what was filled in. */
static const char *
bare_message(const ErrorData *error)
{
	StringInfoData text;

	if (error->message_id == NULL || strcmp(error->message_id, "%s") == 0)
		return psprintf("error %s", unpack_sql_state(error->sqlerrcode));

	/* The commonest of them fills in the name of a type, and the value after a colon. */
	if (strncmp(error->message, BAD_SYNTAX, strlen(BAD_SYNTAX)) == 0 &&
		(strcmp(error->message_id, BAD_SYNTAX "%s") == 0 ||
		 strcmp(error->message_id, BAD_SYNTAX "%s: \"%s\"") == 0))
		return pnstrdup(error->message, strcspn(error->message, ":"));
	initStringInfo(&text);
	for (const char *at = error->message_id; *at != '\0'; at++)
	{
		if (*at != '%' || *++at == '%')
		{
			appendStringInfoChar(&text, *at);
			continue;
		}
		appendStringInfoString(&text, WITHHELD);
		at += strspn(at, "0123456789.*+-#$lhz");
		if (*at == '\0')
			break;
	}
	return text.data;
}

/* Where in a file or a function it happened; either may go on to quote the text there. */
static const char *
bare_place(const char *context)
{
	if (context == NULL || (strncmp(context, "COPY ", strlen("COPY ")) != 0 &&
							strncmp(context, "PL/pgSQL ", strlen("PL/pgSQL ")) != 0))
		return NULL;
	return pnstrdup(context, strcspn(context, ":\"\n"));
}

/* These name objects and resources, and whoever mends them needs the name. */
static bool
has_harmless_message(const ErrorData *error)
{
	int code = error->sqlerrcode;

	if (error->message_id == NULL || strcmp(error->message_id, "%s") == 0)
		return false;
	return repl_error_is_passing(code) || code == ERRCODE_INSUFFICIENT_PRIVILEGE ||
		   code == ERRCODE_UNDEFINED_TABLE || code == ERRCODE_UNDEFINED_COLUMN ||
		   code == ERRCODE_UNDEFINED_FUNCTION;
}

void
repl_conceal_error(const char *label, const char *remedy)
{
	ErrorData *error = CopyErrorData();
	bool is_harmless = has_harmless_message(error);
	const char *message = is_harmless ? error->message : bare_message(error);
	const char *place = bare_place(error->context);
	const char *hint = is_harmless ? error->hint : remedy;

	FlushErrorState();
	ereport(ERROR, errcode(error->sqlerrcode), errmsg_internal("%s", message),
			is_harmless
				? 0
				: errdetail("Values are withheld, as the table has masked or excluded columns."),
			hint != NULL ? errhint("%s", hint) : 0, place != NULL ? errcontext("%s", place) : 0,
			label != NULL ? repl_error_name_part(label) : 0);
}

void
repl_conceal_source_error(bool own_hints)
{
	ErrorData *error = CopyErrorData();
	int code = error->sqlerrcode;

	/* Even a cancellation quotes the line that a file was being read at. */
	if (repl_error_is_about_data(code) || code == ERRCODE_FDW_INVALID_DATA_TYPE ||
		code == ERRCODE_FDW_INVALID_STRING_FORMAT || bare_place(error->context) != NULL)
		repl_conceal_error(NULL, own_hints && repl_error_is_about_data(code)
									 ? error->hint
									 : "A query on the source table shows the whole error.");
	PG_RE_THROW();
}
