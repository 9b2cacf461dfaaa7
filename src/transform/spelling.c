/*
 * spelling.c
 *	  Spells out the arguments of functions that take any type.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "support/support.h"
#include "transform/spelling.h"

static char *
spell_under_pinned_settings(Oid type, Datum value)
{
	int level = NewGUCNestLevel();

	/* A parallel query allows these to be changed for the length of a call. */
	for (const Setting *setting = repl_pinned_settings; setting->name != NULL; setting++)
		repl_setting_override(setting->name, setting->value);

	char *text = repl_value_text(type, value);

	AtEOXact_GUC(false, level);
	return text;
}

static char *
spell(Oid type, Datum value)
{
	switch (type)
	{
		case UNKNOWNOID:
			return DatumGetCString(value);
		case TEXTOID:
		case VARCHAROID:
			return TextDatumGetCString(value);
		case BPCHAROID:
			return TextDatumGetCString(DirectFunctionCall1(rtrim1, value));
		case INT2OID:
			return DatumGetCString(DirectFunctionCall1(int2out, value));
		case INT4OID:
			return DatumGetCString(DirectFunctionCall1(int4out, value));
		case INT8OID:
			return DatumGetCString(DirectFunctionCall1(int8out, value));
		case UUIDOID:
			return DatumGetCString(DirectFunctionCall1(uuid_out, value));
		case NUMERICOID:
			return DatumGetCString(
				DirectFunctionCall1(numeric_out, DirectFunctionCall1(numeric_trim_scale, value)));
		default:
			return getBaseType(type) != type ? spell(getBaseType(type), value)
											 : spell_under_pinned_settings(type, value);
	}
}

char *
repl_spell_argument(FunctionCallInfo fcinfo, int position)
{
	if (PG_ARGISNULL(position))
		return NULL;
	return spell(get_fn_expr_argtype(fcinfo->flinfo, position), PG_GETARG_DATUM(position));
}
