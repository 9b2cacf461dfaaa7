/*
 * conceal.c
 *	  Keeps the values that a projection hides out of errors.
 *
 * A source column is hidden unless an output plainly shows it: any other expression may be meant
 * as a mask.  An error may quote a value in any of its fields, whole, cut or converted, so nothing
 * is searched for.  The error is raised anew from its code and the format of its message.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "access/transam.h"
#include "parser/parse_coerce.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "transform/pipeline.h"

#define WITHHELD "..."
#define BAD_SYNTAX "invalid input syntax for type "

/* A cast to a string type with a length cuts the value, as left() does. */
static bool
function_shows_argument(const FuncExpr *call)
{
	if (call->funcformat == COERCE_EXPLICIT_CAST || call->funcformat == COERCE_IMPLICIT_CAST)
		return list_length(call->args) == 1 ||
			   TypeCategory(call->funcresulttype) != TYPCATEGORY_STRING;
	return call->funcid == F_LOWER_TEXT || call->funcid == F_UPPER_TEXT ||
		   call->funcid == F_BTRIM_TEXT || call->funcid == F_LTRIM_TEXT ||
		   call->funcid == F_RTRIM_TEXT;
}

static bool
operator_shows_arguments(const OpExpr *call)
{
	if (call->opno >= FirstNormalObjectId || list_length(call->args) != 2)
		return false;

	const char *name = get_opname(call->opno);

	return strcmp(name, "||") == 0 ||
		   ((strcmp(name, "+") == 0 || strcmp(name, "-") == 0) &&
			(IsA(linitial(call->args), Const) || IsA(lsecond(call->args), Const)));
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
		case T_FuncExpr:
			return function_shows_argument((FuncExpr *) node) ? ((FuncExpr *) node)->args : NIL;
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
	if (pipeline->transform.feed.hides_values)
		pipeline->secret = repl_secret_read();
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
			label != NULL ? errcontext("%s", label) : 0);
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
