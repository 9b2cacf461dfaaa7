/*
 * streams.c
 *	  The calls that create, flush and drop streams, windows and patterns.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "api/api.h"
#include "derive/streams/streams.h"
#include "worker/shared.h"

#define LONGEST_DAYS 36525
#define LONGEST_DURATION (LONGEST_DAYS * USECS_PER_DAY)
/* About the years 1 and 10000. */
#define EARLIEST_TIME (-20 * LONGEST_DURATION)
#define LATEST_TIME (80 * LONGEST_DURATION)
/* Each event counts in this many hopping windows at most. */
#define MOST_OVERLAP 10000

PG_FUNCTION_INFO_V1(repl_create_stream);
PG_FUNCTION_INFO_V1(repl_create_window);
PG_FUNCTION_INFO_V1(repl_create_pattern);
PG_FUNCTION_INFO_V1(repl_alter_stream);
PG_FUNCTION_INFO_V1(repl_flush_stream);
PG_FUNCTION_INFO_V1(repl_drop_stream);
PG_FUNCTION_INFO_V1(repl_drop_window);
PG_FUNCTION_INFO_V1(repl_drop_pattern);

static RangeVar *
argument_name(FunctionCallInfo fcinfo, int position, const char *what)
{
	TableName name = repl_parse_table_name(repl_argument_text(fcinfo, position, what), what);

	repl_shared_require();
	repl_require_writable(fcinfo);
	return makeRangeVar((char *) name.schema, (char *) name.name, -1);
}

static StreamItem *
argument_item(FunctionCallInfo fcinfo, int position, const char *noun)
{
	RangeVar *name = argument_name(fcinfo, position, position == 0 ? "name" : noun);
	StreamItem *item = repl_item_find(RangeVarGetRelid(name, NoLock, true));

	if (item == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("%s \"%s\" does not exist", noun, name->relname),
				errhint("replication.streams lists the streams, windows and patterns."));
	if (strcmp(repl_item_noun(item), noun) != 0)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" is a %s, not a %s", name->relname, repl_item_noun(item), noun));
	return item;
}

static bool
argument_flag(FunctionCallInfo fcinfo, int position)
{
	return !PG_ARGISNULL(position) && PG_GETARG_BOOL(position);
}

/* An argument of any type as text, or NULL. */
static char *
argument_any(FunctionCallInfo fcinfo, int position)
{
	if (PG_ARGISNULL(position))
		return NULL;
	return repl_value_text(get_fn_expr_argtype(fcinfo->flinfo, position),
						   PG_GETARG_DATUM(position));
}

/* A month counts as its longest, so that nothing is dropped early. */
static int64
to_duration(const Interval *interval, const char *name, int64 least)
{
	int years = interval->month / 12;
	double days = years * 366.0 + interval->month % 12 * 31.0 + interval->day;
	double duration = days * (double) USECS_PER_DAY + (double) interval->time;

	if (duration < (double) least || duration > (double) LONGEST_DURATION ||
		fabs(days) > LONGEST_DAYS)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must be %s, and less than 100 years", name,
					   least > 0 ? "positive" : "zero or more"));
	return (int64) days * USECS_PER_DAY + interval->time;
}

static int64
argument_duration(FunctionCallInfo fcinfo, int position, const char *name, int64 least)
{
	return PG_ARGISNULL(position) ? NO_DURATION
								  : to_duration(PG_GETARG_INTERVAL_P(position), name, least);
}

/* 0 for a null. */
static int64
argument_span(FunctionCallInfo fcinfo, int position, const char *name)
{
	if (PG_ARGISNULL(position))
		return 0;

	int64 span = argument_duration(fcinfo, position, name, 1);

	if (PG_GETARG_INTERVAL_P(position)->month != 0)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("%s cannot be in months or years, whose lengths differ", name),
				errhint("Use days, and add those up by month in a query or a derived table."));
	return span;
}

/* A table that exists keeps its rows unless it is told otherwise. */
static int64
parse_retention(const char *text, bool is_new)
{
	if (text == NULL)
		return is_new ? 0 : NO_DURATION;
	if (pg_strcasecmp(text, "none") == 0)
		return 0;
	if (pg_strcasecmp(text, "forever") == 0 || pg_strcasecmp(text, "infinity") == 0)
		return NO_DURATION;
	return to_duration(DatumGetIntervalP(DirectFunctionCall3(interval_in, CStringGetDatum(text),
															 InvalidOid, Int32GetDatum(-1))),
					   "retention", 0);
}

static const char *
argument_channel(FunctionCallInfo fcinfo, int position, const RangeVar *table)
{
	if (get_fn_expr_argtype(fcinfo->flinfo, position) == BOOLOID)
		return argument_flag(fcinfo, position) ? table->relname : NULL;

	const char *channel = argument_any(fcinfo, position);

	if (channel != NULL && (channel[0] == '\0' || strlen(channel) >= NAMEDATALEN))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a channel's name must have from 1 to %d bytes", NAMEDATALEN - 1),
				errhint("Pass notify => true for a channel that is named like the table."));
	return channel;
}

/* The last three arguments are the same for all outputs. */
static StreamItem
argument_output(FunctionCallInfo fcinfo, const RangeVar *table)
{
	return (StreamItem){.retention = NO_DURATION,
						.lateness = argument_duration(fcinfo, PG_NARGS() - 3, "lateness", 0),
						.max_silence = argument_duration(fcinfo, PG_NARGS() - 2, "max_silence", 1),
						.channel = argument_channel(fcinfo, PG_NARGS() - 1, table)};
}

Datum
repl_create_stream(PG_FUNCTION_ARGS)
{
	RangeVar *name = argument_name(fcinfo, 0, "name");
	const char *columns = repl_argument_text(fcinfo, 1, NULL);
	const char *event_time = repl_argument_text(fcinfo, 2, NULL);
	StreamItem stream = {.kind = ITEM_STREAM,
						 .retention = parse_retention(argument_any(fcinfo, 3), columns != NULL),
						 .lateness = argument_duration(fcinfo, 4, "lateness", 0),
						 .max_silence = argument_duration(fcinfo, 5, "max_silence", 1)};

	repl_stream_create(&stream, name, columns,
					   event_time == NULL ? NULL : repl_name_parse(event_time, "event_time"));
	PG_RETURN_VOID();
}

static void
choose_window_kind(StreamItem *window, int64 size, int64 slide, int64 gap)
{
	if ((size > 0) == (gap > 0) || (slide > 0 && gap > 0))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a window needs either a size or a gap"),
				errhint("Give size for tumbling windows, size and slide for hopping ones, or gap "
						"for sessions."));
	if (slide > size || (slide > 0 && size / slide > MOST_OVERLAP))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("size must be from 1 to %d times the slide", MOST_OVERLAP),
			errhint("size is the length of a window, and slide the time from one to the next."));
	window->span = Max(size, gap);
	window->slide = slide > 0 ? slide : size;
	window->kind = gap > 0 ? ITEM_SESSION : window->slide < size ? ITEM_HOPPING : ITEM_TUMBLING;
}

Datum
repl_create_window(PG_FUNCTION_ARGS)
{
	static const char *const emissions[] = {"changes", "final", NULL};
	RangeVar *name = argument_name(fcinfo, 0, "name");
	const char *emit = repl_argument_text(fcinfo, 5, NULL);
	StreamItem window = argument_output(fcinfo, name);

	choose_window_kind(&window, argument_span(fcinfo, 2, "size"), argument_span(fcinfo, 3, "slide"),
					   argument_span(fcinfo, 4, "gap"));
	window.is_final = emit != NULL && repl_choice("emit", emit, emissions) == 1;
	repl_window_create(&window, name, repl_argument_text(fcinfo, 1, "query"));
	PG_RETURN_VOID();
}

/* An array literal drops double quotes, so a name counts as typed if there is such a column. */
static List *
argument_key(FunctionCallInfo fcinfo, int position, const StreamItem *stream)
{
	List *typed =
		PG_ARGISNULL(position) ? NIL : repl_text_elements(PG_GETARG_DATUM(position), "key");
	List *names = NIL;

	foreach_item (char, text, typed)
		names = lappend(names, strlen(text) < NAMEDATALEN && get_attnum(stream->relation, text) > 0
								   ? text
								   : repl_name_parse(text, "key column"));
	return names;
}

Datum
repl_create_pattern(PG_FUNCTION_ARGS)
{
	RangeVar *name = argument_name(fcinfo, 0, "name");
	StreamItem *stream = argument_item(fcinfo, 1, "stream");
	StreamItem pattern = argument_output(fcinfo, name);

	if (PG_ARGISNULL(4) == PG_ARGISNULL(5) || PG_ARGISNULL(3))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a pattern needs within, and either followed_by or not_followed_by"),
				errhint("Give the condition of the second event in one of the two."));
	pattern.kind = PG_ARGISNULL(5) ? ITEM_FOLLOWED : ITEM_NOT_FOLLOWED;
	pattern.span = argument_span(fcinfo, 3, "within");
	repl_pattern_create(&pattern, name, stream,
						&(PatternText){argument_key(fcinfo, 6, stream),
									   repl_argument_text(fcinfo, 2, "first"),
									   repl_argument_text(fcinfo, PG_ARGISNULL(5) ? 4 : 5, NULL)});
	PG_RETURN_VOID();
}

static void
require_owner(const StreamItem *item)
{
	if (!has_privs_of_role(GetUserId(), repl_relation_owner(item->relation)))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be owner of %s \"%s\"", repl_item_noun(item),
					   get_rel_name(item->relation)),
				errhint("Call this as its owner, as a member of that role, or as a superuser."));
}

Datum
repl_alter_stream(PG_FUNCTION_ARGS)
{
	StreamItem *stream = argument_item(fcinfo, 0, "stream");

	require_owner(stream);
	if (!PG_ARGISNULL(1))
		repl_stream_alter(stream, parse_retention(argument_any(fcinfo, 1), false));
	PG_RETURN_VOID();
}

Datum
repl_flush_stream(PG_FUNCTION_ARGS)
{
	StreamItem *stream = argument_item(fcinfo, 0, "stream");
	TimestampTz until = PG_ARGISNULL(1) ? DT_NOBEGIN : PG_GETARG_TIMESTAMPTZ(1);

	if (!PG_ARGISNULL(1) ||
		pg_class_aclcheck(stream->relation, GetUserId(), ACL_INSERT) != ACLCHECK_OK)
		require_owner(stream);
	if (!PG_ARGISNULL(1) && (until < EARLIEST_TIME || until > LATEST_TIME))
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("until must be a time that an event could have"),
				errhint("The clock never goes back, so give a time just after the last event."));
	repl_stream_flush(stream, until);
	PG_RETURN_VOID();
}

Datum
repl_drop_stream(PG_FUNCTION_ARGS)
{
	StreamItem *stream = argument_item(fcinfo, 0, "stream");

	require_owner(stream);
	repl_stream_drop(stream, argument_flag(fcinfo, 1));
	PG_RETURN_VOID();
}

static Datum
drop_output(FunctionCallInfo fcinfo, const char *noun)
{
	StreamItem *output = argument_item(fcinfo, 0, noun);

	require_owner(output);
	repl_output_drop(output, argument_flag(fcinfo, 1));
	PG_RETURN_VOID();
}

Datum
repl_drop_window(PG_FUNCTION_ARGS)
{
	return drop_output(fcinfo, "window");
}

Datum
repl_drop_pattern(PG_FUNCTION_ARGS)
{
	return drop_output(fcinfo, "pattern");
}
