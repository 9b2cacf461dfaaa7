/*
 * position.c
 *	  How far a polled table has been read.
 *
 * A row may commit long after others with higher values.  So a trail reads from its floor, and
 * raises that to a value only after a poll that began replication.poll_overlap after the value was
 * seen.  This needs no clock on the source, and works for counters as for times.
 */
#include "postgres.h"

#include "catalog/objectaddress.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "compat.h"
#include "source/fdw/fdw_source.h"
#include "support/options.h"
#include "support/support.h"

#define NO_VALUE ""
#define TRAIL_FIELDS 3

struct Trail
{
	MemoryContext context;
	FormData_pg_attribute column;
	FmgrInfo *compare;
	TimestampTz began;

	char *floor; /* as text, like the next */
	char *mark;	 /* the next floor */
	TimestampTz marked;

	bool has_highest;
	Datum highest;
};

/* Those of an imported table are in its fingerprint. */
static List *
options_of(const FdwSource *source, const SourceTable *table)
{
	Oid local = repl_fdw_local_table(source->server, (TableName){table->schema, table->name});

	return list_concat(GetForeignServer(source->server)->options,
					   OidIsValid(local) ? GetForeignTable(local)->options : NIL);
}

static char *
signature(const FdwSource *source, const Feed *feed)
{
	TableName log = feed->change_table;
	char *text = psprintf("%s %s %s %s", nodeToString(options_of(source, feed->table)),
						  feed->table->fingerprint, feed->watermark != NULL ? feed->watermark : "",
						  log.name != NULL ? quote_qualified_identifier(log.schema, log.name) : "");

	return psprintf(STORED_VERSION "%016" PRIx64 " ", repl_text_hash(text, 0));
}

char *
repl_fdw_position_write(const FdwSource *source, const Feed *feed, List *fields)
{
	return psprintf(
		"%s%s", signature(source, feed),
		OidOutputFunctionCall(F_ARRAY_OUT, PointerGetDatum(strlist_to_textarray(fields))));
}

List *
repl_fdw_position_read(const FdwSource *source, const Feed *feed, const char *position)
{
	char *start = signature(source, feed);

	if (position == NULL || strncmp(position, start, strlen(start)) != 0)
		return NIL;
	return repl_text_elements(
		OidInputFunctionCall(F_ARRAY_IN, pstrdup(position + strlen(start)), TEXTOID, -1),
		"position");
}

Trail *
repl_fdw_trail_begin(Form_pg_attribute column, List *fields)
{
	TypeCacheEntry *type = lookup_type_cache(column->atttypid, TYPECACHE_CMP_PROC_FINFO);
	Trail *trail = palloc(sizeof(Trail));

	if (!OidIsValid(type->cmp_proc))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("column \"%s\" of type %s has no order to read rows in",
					   NameStr(column->attname), format_type_be(column->atttypid)),
				errhint("Use a time or a counter that grows with every change."));
	*trail = (Trail){CurrentMemoryContext,	*column,		   &type->cmp_proc_finfo,
					 GetCurrentTimestamp(), .floor = NO_VALUE, .mark = NO_VALUE};
	if (list_length(fields) >= TRAIL_FIELDS)
	{
		trail->floor = linitial(fields);
		trail->mark = lsecond(fields);
		trail->marked = strtoi64(lthird(fields), NULL, 10);
	}
	return trail;
}

char *
repl_fdw_trail_condition(const Trail *trail)
{
	if (strcmp(trail->floor, NO_VALUE) == 0)
		return "true";
	return psprintf("%s >= %s", quote_identifier(NameStr(trail->column.attname)),
					quote_literal_cstr(trail->floor));
}

void
repl_fdw_trail_note(Trail *trail, Datum value)
{
	Form_pg_attribute column = &trail->column;

	if (trail->has_highest && DatumGetInt32(FunctionCall2Coll(trail->compare, column->attcollation,
															  value, trail->highest)) <= 0)
		return;

	MemoryContext caller = MemoryContextSwitchTo(trail->context);

	if (trail->has_highest && !column->attbyval)
		pfree(DatumGetPointer(trail->highest));
	trail->highest = datumCopy(value, column->attbyval, column->attlen);
	trail->has_highest = true;
	MemoryContextSwitchTo(caller);
}

/* Also if there is none: the source was put back, or a value from the future was corrected. */
static bool
is_below_floor(const Trail *trail)
{
	Oid input;
	Oid parameter;

	if (strcmp(trail->floor, NO_VALUE) == 0)
		return true;
	getTypeInputInfo(trail->column.atttypid, &input, &parameter);
	return DatumGetInt32(
			   FunctionCall2Coll(trail->compare, trail->column.attcollation, trail->highest,
								 OidInputFunctionCall(input, trail->floor, parameter, -1))) < 0;
}

/* An idle table keeps its fields, so that nothing need be stored. */
static void
advance(Trail *trail)
{
	char *highest = repl_value_text(trail->column.atttypid, trail->highest);

	if (is_below_floor(trail))
		trail->floor = highest;
	else if (strcmp(trail->floor, highest) != 0 &&
			 TimestampDifferenceExceeds(trail->marked, trail->began, repl_poll_overlap_ms))
		trail->floor = trail->mark;
	else
		return;
	trail->mark = highest;
	trail->marked = GetCurrentTimestamp();
}

List *
repl_fdw_trail_end(Trail *trail)
{
	if (trail->has_highest)
		advance(trail);
	return list_make3(trail->floor, trail->mark, psprintf(INT64_FORMAT, trail->marked));
}
