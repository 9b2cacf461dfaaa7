/*
 * functions.c
 *	  The functions and aggregates that the SQL of derived tables needs beyond PostgreSQL's own.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "fmgr.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/typcache.h"

#include "change/row.h"

PG_FUNCTION_INFO_V1(repl_row_hash);
PG_FUNCTION_INFO_V1(repl_extreme_step);
PG_FUNCTION_INFO_V1(repl_extreme_value);
PG_FUNCTION_INFO_V1(repl_extreme_ties);

typedef struct RowShape
{
	Oid type;
	int32 typmod;
	TupleDesc descriptor;
	Layout layout;
	Row *row;
} RowShape;

static RowShape *
describe_row(Oid type, int32 typmod)
{
	RowShape *shape = palloc0(sizeof(RowShape));
	TupleDesc descriptor = lookup_rowtype_tupdesc_copy(type, typmod);

	*shape = (RowShape){type, typmod, descriptor, .layout.ncolumns = descriptor->natts};
	shape->layout.columns = palloc(descriptor->natts * sizeof(LayoutColumn));
	for (int i = 0; i < descriptor->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(descriptor, i);

		shape->layout.columns[i] = (LayoutColumn){.typlen = attribute->attlen,
												  .typbyval = attribute->attbyval,
												  .comparable = !attribute->attisdropped};
	}
	shape->row = repl_row_create(&shape->layout);
	return shape;
}

/* Indexes hold the result, so it must never change. */
Datum
repl_row_hash(PG_FUNCTION_ARGS)
{
	HeapTupleHeader record = PG_GETARG_HEAPTUPLEHEADER(0);
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(record), .t_data = record};
	RowShape *shape = fcinfo->flinfo->fn_extra;

	if (shape == NULL || shape->type != HeapTupleHeaderGetTypeId(record) ||
		shape->typmod != HeapTupleHeaderGetTypMod(record))
	{
		MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);

		shape = describe_row(HeapTupleHeaderGetTypeId(record), HeapTupleHeaderGetTypMod(record));
		fcinfo->flinfo->fn_extra = shape;
		MemoryContextSwitchTo(caller);
	}
	heap_deform_tuple(&tuple, shape->descriptor, shape->row->values, shape->row->nulls);

	int64 hash = (int64) repl_row_hash_image(&shape->layout, shape->row);

	PG_FREE_IF_COPY(record, 0);
	PG_RETURN_INT64(hash);
}

typedef struct Extreme
{
	Datum value;
	int64 ties; /* the sum of the weights of the rows with just these bytes */
} Extreme;

static TypeCacheEntry *
argument_type(FunctionCallInfo fcinfo)
{
	if (fcinfo->flinfo->fn_extra == NULL)
		fcinfo->flinfo->fn_extra =
			lookup_type_cache(get_fn_expr_argtype(fcinfo->flinfo, 1), TYPECACHE_CMP_PROC_FINFO);
	return fcinfo->flinfo->fn_extra;
}

/* Any order will do among the spellings of a value, if it is always the same. */
static int
compare_spellings(const TypeCacheEntry *type, Datum a, Datum b)
{
	if (datum_image_eq(a, b, type->typbyval, type->typlen))
		return 0;
	if (type->typbyval)
		return a > b ? 1 : -1;
	if (type->typlen == -1)
		return DatumGetInt32(DirectFunctionCall2(byteacmp, a, b));
	return type->typlen > 0 ? memcmp(DatumGetPointer(a), DatumGetPointer(b), type->typlen)
							: strcmp(DatumGetCString(a), DatumGetCString(b));
}

/* Positive if "value" is to take the place of the extreme. */
static int
compare(FunctionCallInfo fcinfo, Datum value, const Extreme *extreme, int direction)
{
	TypeCacheEntry *type = argument_type(fcinfo);

	if (direction != 0 && !OidIsValid(type->cmp_proc))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("could not identify a comparison function for type %s",
					   format_type_be(type->type_id)));

	int order = direction == 0
					? 0
					: DatumGetInt32(FunctionCall2Coll(&type->cmp_proc_finfo, PG_GET_COLLATION(),
													  value, extreme->value));

	if (order == 0)
		return compare_spellings(type, value, extreme->value);
	return (order > 0) == (direction > 0) ? 1 : -1;
}

/* Takes the state, a value, its weight, and the direction.  Skips nulls. */
Datum
repl_extreme_step(PG_FUNCTION_ARGS)
{
	Extreme *extreme = PG_ARGISNULL(0) ? NULL : (Extreme *) PG_GETARG_POINTER(0);
	MemoryContext context;

	if (!AggCheckCallContext(fcinfo, &context))
		elog(ERROR, "extreme_step() was called outside an aggregate");
	if (PG_ARGISNULL(1) || PG_ARGISNULL(2) || PG_ARGISNULL(3))
	{
		fcinfo->isnull = extreme == NULL;
		PG_RETURN_POINTER(extreme);
	}

	const TypeCacheEntry *type = argument_type(fcinfo);
	int order =
		extreme == NULL ? 1 : compare(fcinfo, PG_GETARG_DATUM(1), extreme, PG_GETARG_INT32(3));

	if (order > 0)
	{
		MemoryContext caller = MemoryContextSwitchTo(context);

		if (extreme == NULL)
			extreme = palloc(sizeof(Extreme));
		else if (!type->typbyval)
			pfree(DatumGetPointer(extreme->value));
		*extreme = (Extreme){datumCopy(PG_GETARG_DATUM(1), type->typbyval, type->typlen), 0};
		MemoryContextSwitchTo(caller);
	}
	if (order >= 0)
		extreme->ties = (int64) ((uint64) extreme->ties + (uint64) PG_GETARG_INT64(2));
	PG_RETURN_POINTER(extreme);
}

Datum
repl_extreme_value(PG_FUNCTION_ARGS)
{
	if (PG_ARGISNULL(0))
		PG_RETURN_NULL();
	PG_RETURN_DATUM(((Extreme *) PG_GETARG_POINTER(0))->value);
}

Datum
repl_extreme_ties(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(((Extreme *) PG_GETARG_POINTER(0))->ties);
}
