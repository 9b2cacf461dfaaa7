/*
 * variance.c
 *	  mask_number() and mask_date(): values that are moved by a bounded, keyed distance.
 *
 * A value always moves, if the bound leaves room for one step of its precision.  One that would
 * leave its type's range moves the other way.  No error here shows the value.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "catalog/pg_type.h"
#include "common/int.h"
#include "nodes/nodeFuncs.h"
#include "port/pg_bswap.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/numeric.h"
#include "utils/timestamp.h"

#include "transform/masking/keyed.h"
#include "transform/spelling.h"

#define SHARE_DIGITS 15
#define SHARE_UNITS INT64CONST(1000000000000000)
#define SHORTEST_MONTH 28
#define SHORTEST_YEAR 365
#define LONGEST_VARIANCE_DAYS (1000 * SHORTEST_YEAR)

typedef struct Move
{
	int sign;
	int64 share; /* of the bound, in SHARE_UNITS; less than all of it */
} Move;

PG_FUNCTION_INFO_V1(repl_mask_number);
PG_FUNCTION_INFO_V1(repl_mask_date);

/* It follows from the subject, which is the last argument, or else from the value. */
static Move
choose_move(FunctionCallInfo fcinfo, const char *purpose, int64 (*identify)(Datum))
{
	const Secret *secret = repl_keyed_secret(fcinfo);
	const char *seed = repl_spell_argument(fcinfo, PG_NARGS() - 1);

	if (seed == NULL)
		seed = identify != NULL ? psprintf("@" INT64_FORMAT, identify(PG_GETARG_DATUM(0)))
								: repl_spell_argument(fcinfo, 0);

	uint64 bits = pg_ntoh64(repl_keyed_hash_text(secret, purpose, seed).word);

	return (Move){bits & 1 ? 1 : -1, (int64) (bits >> 1) % SHARE_UNITS};
}

static Datum
number(int64 value)
{
	return NumericGetDatum(int64_to_numeric(value));
}

static Datum
times(Datum a, Datum b)
{
	return DirectFunctionCall2(numeric_mul, a, b);
}

static int
compare(Datum a, int64 b)
{
	return DatumGetInt32(DirectFunctionCall2(numeric_cmp, a, number(b)));
}

static bool
is_finite(Datum value)
{
	return !numeric_is_nan(DatumGetNumeric(value)) && !numeric_is_inf(DatumGetNumeric(value));
}

static Datum
fraction_argument(FunctionCallInfo fcinfo)
{
	if (PG_ARGISNULL(1))
		return NumericGetDatum(int64_div_fast_to_numeric(1, 1));
	if (compare(PG_GETARG_DATUM(1), 0) <= 0 || compare(PG_GETARG_DATUM(1), 1) > 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("variance of mask_number must be above 0 and at most 1, such as 0.1 for a "
					   "tenth of the value"),
				errhint("For a fixed distance, pass amount instead."));
	return PG_GETARG_DATUM(1);
}

/* How far the value may move. */
static Datum
number_bound(FunctionCallInfo fcinfo, Datum value)
{
	if (PG_ARGISNULL(2))
		return times(DirectFunctionCall1(numeric_abs, value), fraction_argument(fcinfo));
	if (!PG_ARGISNULL(1) || !is_finite(PG_GETARG_DATUM(2)) || compare(PG_GETARG_DATUM(2), 0) <= 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("amount of mask_number must be above 0, and cannot go with variance"));
	return PG_GETARG_DATUM(2);
}

/* A signed whole number of steps of the value's last digit. */
static Datum
number_distance(FunctionCallInfo fcinfo, Datum value)
{
	Move move = choose_move(fcinfo, "number", NULL);
	Datum scale = DirectFunctionCall1(numeric_scale, value);
	Datum room = DirectFunctionCall2(numeric_trunc, number_bound(fcinfo, value), scale);
	Datum share = NumericGetDatum(int64_div_fast_to_numeric(move.share, SHARE_DIGITS));

	if (compare(room, 0) == 0)
		return room;

	/* Taken off the room, so that at least one step is left. */
	Datum unused = DirectFunctionCall2(numeric_trunc, times(room, share), scale);

	return times(DirectFunctionCall2(numeric_sub, room, unused), number(move.sign));
}

/* Is the value within the precision that the first argument is declared with, if any? */
static bool
fits_argument(FunctionCallInfo fcinfo, Datum value)
{
	int32 typmod = exprTypmod(linitial(castNode(FuncExpr, fcinfo->flinfo->fn_expr)->args));

	if (typmod < 0)
		return true;

	/* The scale is a signed number of 11 bits. */
	int precision = (typmod - VARHDRSZ) >> 16;
	int scale = (((typmod - VARHDRSZ) & 0x7ff) ^ 1024) - 1024;
	Datum limit = NumericGetDatum(int64_div_fast_to_numeric(1, scale - precision));

	return DatumGetBool(
		DirectFunctionCall2(numeric_lt, DirectFunctionCall1(numeric_abs, value), limit));
}

static Datum
move_numeric(FunctionCallInfo fcinfo, Datum value)
{
	if (!is_finite(value))
		return value;

	Datum distance = number_distance(fcinfo, value);
	Datum moved = DirectFunctionCall2(numeric_add, value, distance);

	return fits_argument(fcinfo, moved) ? moved : DirectFunctionCall2(numeric_sub, value, distance);
}

static int64
move_integer(FunctionCallInfo fcinfo, int64 value, int64 most)
{
	Datum distance = number_distance(fcinfo, number(value));
	Datum moved = DirectFunctionCall2(numeric_add, number(value), distance);

	if (compare(moved, most) > 0 || compare(moved, -most - 1) < 0)
		moved = DirectFunctionCall2(numeric_sub, number(value), distance);
	if (compare(moved, most) > 0)
		return most;
	if (compare(moved, -most - 1) < 0)
		return -most - 1;
	return DatumGetInt64(DirectFunctionCall1(numeric_int8, moved));
}

static double
move_float(FunctionCallInfo fcinfo, double value, double most)
{
	if (!isfinite(value))
		return value;

	Move move = choose_move(fcinfo, "number", NULL);
	Datum bound = number_bound(fcinfo, DirectFunctionCall1(float8_numeric, Float8GetDatum(value)));
	double distance = DatumGetFloat8(DirectFunctionCall1(numeric_float8_no_overflow, bound)) *
					  (1 - (double) move.share / SHARE_UNITS) * move.sign;
	double moved = fabs(value + distance) <= most ? value + distance : value - distance;

	return Max(-most, Min(moved, most));
}

Datum
repl_mask_number(PG_FUNCTION_ARGS)
{
	if (PG_ARGISNULL(0))
		PG_RETURN_NULL();
	switch (get_fn_expr_rettype(fcinfo->flinfo))
	{
		case INT2OID:
			PG_RETURN_INT16(move_integer(fcinfo, PG_GETARG_INT16(0), PG_INT16_MAX));
		case INT4OID:
			PG_RETURN_INT32(move_integer(fcinfo, PG_GETARG_INT32(0), PG_INT32_MAX));
		case INT8OID:
			PG_RETURN_INT64(move_integer(fcinfo, PG_GETARG_INT64(0), PG_INT64_MAX));
		case FLOAT4OID:
			PG_RETURN_FLOAT4(move_float(fcinfo, PG_GETARG_FLOAT4(0), FLT_MAX));
		case FLOAT8OID:
			PG_RETURN_FLOAT8(move_float(fcinfo, PG_GETARG_FLOAT8(0), DBL_MAX));
		default:
			return move_numeric(fcinfo, NumericGetDatum(PG_GETARG_NUMERIC(0)));
	}
}

/* In seconds, with months and years at their shortest; 0 for a null. */
static double
seconds_of_variance(FunctionCallInfo fcinfo)
{
	if (PG_ARGISNULL(1))
		return 0;

	Datum value = PG_GETARG_DATUM(1);

	if (get_fn_expr_argtype(fcinfo->flinfo, 1) != INTERVALOID)
	{
		char *text = repl_spell_argument(fcinfo, 1);
		char *end;
		double days = strtod(text, &end);

		if (*end == '\0')
			return days * SECS_PER_DAY;
		value =
			DirectFunctionCall3(interval_in, CStringGetDatum(text), InvalidOid, Int32GetDatum(-1));
	}

	const Interval *span = DatumGetIntervalP(value);
	int64 years = span->month / MONTHS_PER_YEAR;
	int64 days = years * SHORTEST_YEAR + span->month % MONTHS_PER_YEAR * SHORTEST_MONTH + span->day;

	return (double) days * SECS_PER_DAY + (double) span->time / USECS_PER_SEC;
}

static int64
date_bound(FunctionCallInfo fcinfo, int least)
{
	double seconds = seconds_of_variance(fcinfo);

	if (!(seconds >= least && seconds <= (double) LONGEST_VARIANCE_DAYS * SECS_PER_DAY))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("variance of mask_date must be from a day to 1000 years, or for a "
					   "timestamp from a second"));
	return (int64) seconds;
}

static int64
steps_within(Move move, int64 most)
{
	return move.sign * (1 + move.share % most);
}

static int64
identify_date(Datum value)
{
	return DatumGetDateADT(value);
}

static int64
identify_timestamp(Datum value)
{
	return DatumGetTimestamp(value);
}

static DateADT
move_date(FunctionCallInfo fcinfo, DateADT value)
{
	int64 days = steps_within(choose_move(fcinfo, "date", identify_date),
							  date_bound(fcinfo, SECS_PER_DAY) / SECS_PER_DAY);

	if (DATE_NOT_FINITE(value))
		return value;
	return (DateADT) (IS_VALID_DATE(value + days) ? value + days : value - days);
}

/*
 * With a subject it moves by whole days if it can, and so keeps in step with the subject's dates.
 */
static Timestamp
move_timestamp(FunctionCallInfo fcinfo, Timestamp value)
{
	int64 bound = date_bound(fcinfo, 1);
	int64 step = !PG_ARGISNULL(2) && bound >= SECS_PER_DAY ? SECS_PER_DAY : 1;
	int64 distance = steps_within(choose_move(fcinfo, "date", identify_timestamp), bound / step) *
					 step * USECS_PER_SEC;
	Timestamp moved;

	if (TIMESTAMP_NOT_FINITE(value))
		return value;
	if (pg_add_s64_overflow(value, distance, &moved) || !IS_VALID_TIMESTAMP(moved))
		return value - distance;
	return moved;
}

Datum
repl_mask_date(PG_FUNCTION_ARGS)
{
	if (PG_ARGISNULL(0))
		PG_RETURN_NULL();
	if (get_fn_expr_rettype(fcinfo->flinfo) == DATEOID)
		PG_RETURN_DATEADT(move_date(fcinfo, PG_GETARG_DATEADT(0)));
	PG_RETURN_TIMESTAMP(move_timestamp(fcinfo, PG_GETARG_TIMESTAMP(0)));
}
