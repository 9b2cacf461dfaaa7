/*
 * functions.c
 *	  sap_date() and sap_time(), for projections over text that the dictionary does not explain.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/builtins.h"

#include "compat.h"
#include "source/sap/field.h"

PG_FUNCTION_INFO_V1(repl_sap_date);
PG_FUNCTION_INFO_V1(repl_sap_time);

static Cell
argument_cell(FunctionCallInfo fcinfo)
{
	text *value = PG_GETARG_TEXT_PP(0);

	return (Cell){VARDATA_ANY(value), (int32) VARSIZE_ANY_EXHDR(value), CELL_TEXT};
}

static Datum
result_of(FunctionCallInfo fcinfo, SapReading reading, Datum value, const char *form)
{
	if (reading == SAP_INVALID)
		ereport(ERROR, errcode(ERRCODE_INVALID_DATETIME_FORMAT),
				errmsg("\"%s\" is not a valid %s", text_to_cstring(PG_GETARG_TEXT_PP(0)), form),
				errhint("Correct the value, or take it out first with NULLIF."));
	fcinfo->isnull = reading == SAP_EMPTY;
	return value;
}

Datum
repl_sap_date(PG_FUNCTION_ARGS)
{
	DateADT date = 0;
	SapReading reading = repl_sap_read_date(argument_cell(fcinfo), &date);

	return result_of(fcinfo, reading, DateADTGetDatum(date), "date of the form YYYYMMDD");
}

Datum
repl_sap_time(PG_FUNCTION_ARGS)
{
	TimeADT time = 0;
	SapReading reading = repl_sap_read_time(argument_cell(fcinfo), &time);

	return result_of(fcinfo, reading, TimeADTGetDatum(time), "time of the form HHMMSS");
}
