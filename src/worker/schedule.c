/*
 * schedule.c
 *	  When a scheduled flow runs next.
 *
 * A cron line is matched against wall-clock time.  A time that a clock change skips runs when it
 * would have without the change, and one that it repeats runs once, unless the line runs every
 * hour.
 */
#include "postgres.h"

#include "fmgr.h"
#include "pgtime.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/timestamp.h"

#include "support/support.h"
#include "worker/schedule.h"

/* The 29th of February can be eight years away. */
#define DAYS_SEARCHED (8 * 366 + 1)
#define EVERY_HOUR ((UINT64CONST(1) << HOURS_PER_DAY) - 1)

enum
{
	CRON_MINUTE,
	CRON_HOUR,
	CRON_DAY,
	CRON_MONTH,
	CRON_WEEKDAY,
	CRON_FIELDS
};

typedef struct CronField
{
	const char *name;
	int least;
	int most;
	const char *const *words; /* for the values from "least" on */
} CronField;

static const CronField cron_fields[CRON_FIELDS] = {
	{"minute", 0, 59, NULL},  {"hour", 0, 23, NULL},	   {"day", 1, 31, NULL},
	{"month", 1, 12, months}, {"day of week", 0, 7, days},
};

static const Setting cron_aliases[] = {
	{"@hourly", "0 * * * *"},  {"@daily", "0 0 * * *"},	 {"@weekly", "0 0 * * 0"},
	{"@monthly", "0 0 1 * *"}, {"@yearly", "0 0 1 1 *"},
};

typedef struct Cron
{
	uint64 allowed[CRON_FIELDS];
	bool either_day; /* day and day of week are both restricted, and then one is enough */
	pg_tz *zone;
} Cron;

static _Noreturn void
refuse(const char *schedule, const char *why)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("\"%s\" is not a valid schedule", schedule), errdetail("%s", why),
			errhint(SCHEDULE_HINT));
}

/* Returns -1 if no value of the field is there. */
static int
take_value(const CronField *field, char **text)
{
	for (int i = 0; field->words != NULL && field->words[i] != NULL; i++)
	{
		if (pg_strncasecmp(*text, field->words[i], 3) == 0)
		{
			*text += 3;
			return field->least + i;
		}
	}
	if (!isdigit((unsigned char) **text))
		return -1;

	long value = strtol(*text, text, 10);

	return value >= field->least && value <= field->most ? (int) value : -1;
}

/* A list of "*", "a" or "a-b", each with an optional "/step".  Returns 0 if it is not. */
static uint64
parse_field(const CronField *field, char *text)
{
	uint64 allowed = 0;

	do
	{
		bool all = *text == '*';
		int first = all ? field->least : take_value(field, &text);
		int last = all || *text == '/' ? field->most : first;
		long step = 1;

		text += all;
		if (!all && *text == '-')
			last = (text++, take_value(field, &text));
		if (field->words == days && last == 0 && first > 0)
			last = field->most; /* as in "fri-sun" */
		if (*text == '/')
			step = strtol(text + 1, &text, 10);
		if (first < 0 || last < first || step < 1 || step > field->most + 1)
			return 0;
		for (long value = first; value <= last; value += step)
			allowed |= UINT64CONST(1) << value;
	} while (*text++ == ',');
	return text[-1] == '\0' ? allowed : 0;
}

static List *
split_words(const char *text)
{
	List *words = NIL;
	char *rest;

	for (char *word = strtok_r(pstrdup(text), " \t\n", &rest); word != NULL;
		 word = strtok_r(NULL, " \t\n", &rest))
		words = lappend(words, word);
	for (size_t i = 0; words != NIL && i < lengthof(cron_aliases); i++)
		if (pg_strcasecmp(linitial(words), cron_aliases[i].name) == 0)
			return list_concat(split_words(cron_aliases[i].value), list_copy_tail(words, 1));
	return words;
}

/* In an interval of five words or more, the second is a unit. */
static bool
is_cron(List *words)
{
	return list_length(words) >= CRON_FIELDS && !isalpha(*(unsigned char *) lsecond(words)) &&
		   strcmp(linitial(words), "@") != 0;
}

static Cron
parse_cron(const char *schedule, List *words)
{
	Cron cron;
	const char *zone = list_length(words) > CRON_FIELDS ? llast(words) : "UTC";

	/* A bare number would pass for a zone's offset. */
	if (list_length(words) > CRON_FIELDS + 1 || !isalpha((unsigned char) zone[0]))
		refuse(schedule, "A cron line has five fields.");
	for (int i = 0; i < CRON_FIELDS; i++)
	{
		cron.allowed[i] = parse_field(&cron_fields[i], list_nth(words, i));
		if (cron.allowed[i] == 0)
			refuse(schedule, psprintf("The %s must be from %d to %d.", cron_fields[i].name,
									  cron_fields[i].least, cron_fields[i].most));
	}
	cron.allowed[CRON_WEEKDAY] |= cron.allowed[CRON_WEEKDAY] >> 7; /* Sunday is 0 and 7 */
	cron.either_day = *(char *) list_nth(words, CRON_DAY) != '*' &&
					  *(char *) list_nth(words, CRON_WEEKDAY) != '*';
	cron.zone = pg_tzset(zone);
	if (cron.zone == NULL)
		refuse(schedule, psprintf("There is no time zone \"%s\".", zone));
	return cron;
}

static bool
allows(const Cron *cron, int field, int value)
{
	return (cron->allowed[field] >> value) & 1;
}

static bool
allows_day(const Cron *cron, const struct pg_tm *day, int julian)
{
	bool by_date = allows(cron, CRON_DAY, day->tm_mday);
	bool by_weekday = allows(cron, CRON_WEEKDAY, j2day(julian));

	return allows(cron, CRON_MONTH, day->tm_mon) &&
		   (cron->either_day ? by_date || by_weekday : by_date && by_weekday);
}

static TimestampTz
utc_offset(const Cron *cron, TimestampTz time)
{
	pg_time_t seconds = timestamptz_to_time_t(time);

	return pg_localtime(&seconds, cron->zone)->tm_gmtoff * USECS_PER_SEC;
}

/* When the clock first showed what it shows at "time": earlier if it was put back in between. */
static TimestampTz
first_showing(const Cron *cron, TimestampTz time)
{
	TimestampTz before = utc_offset(cron, time - USECS_PER_DAY);
	TimestampTz earlier = time + utc_offset(cron, time) - before;

	return utc_offset(cron, earlier) == before ? earlier : time;
}

/* The earliest run on that day which is later than "after", or DT_NOEND. */
static TimestampTz
first_run_of_day(const Cron *cron, struct pg_tm day, TimestampTz after)
{
	TimestampTz first = DT_NOEND;
	bool hourly = cron->allowed[CRON_HOUR] == EVERY_HOUR;

	day.tm_sec = 0;
	for (int minutes = 0; minutes < HOURS_PER_DAY * MINS_PER_HOUR; minutes++)
	{
		TimestampTz run;

		day.tm_hour = minutes / MINS_PER_HOUR;
		day.tm_min = minutes % MINS_PER_HOUR;
		if (!allows(cron, CRON_HOUR, day.tm_hour) || !allows(cron, CRON_MINUTE, day.tm_min))
			continue;

		int offset = DetermineTimeZoneOffset(&day, cron->zone);

		if (tm2timestamp(&day, 0, &offset, &run) != 0 || run <= after)
			continue;
		if (hourly && first_showing(cron, run) > after)
			run = first_showing(cron, run);
		first = Min(first, run);
	}
	return first;
}

static TimestampTz
next_by_cron(const char *schedule, Cron cron, TimestampTz after)
{
	pg_time_t now = timestamptz_to_time_t(after);
	struct pg_tm day = *pg_localtime(&now, cron.zone);
	int today = date2j(day.tm_year + 1900, day.tm_mon + 1, day.tm_mday);

	for (int julian = today; julian <= today + DAYS_SEARCHED; julian++)
	{
		j2date(julian, &day.tm_year, &day.tm_mon, &day.tm_mday);

		TimestampTz run =
			allows_day(&cron, &day, julian) ? first_run_of_day(&cron, day, after) : DT_NOEND;

		if (run != DT_NOEND)
			return run;
	}
	refuse(schedule, "There is no such day.");
}

typedef struct Addition
{
	const char *interval;
	TimestampTz time;
} Addition;

static void
add_interval(void *arg)
{
	Addition *addition = arg;
	Datum interval = DirectFunctionCall3(interval_in, CStringGetDatum(addition->interval),
										 InvalidOid, Int32GetDatum(-1));

	addition->time = DatumGetTimestampTz(DirectFunctionCall2(
		timestamptz_pl_interval, TimestampTzGetDatum(addition->time), interval));
}

TimestampTz
repl_schedule_next(const char *schedule, TimestampTz after)
{
	List *words = split_words(schedule);
	Addition addition = {schedule, after};

	if (is_cron(words))
		return next_by_cron(schedule, parse_cron(schedule, words), after);
	if (repl_attempt(add_interval, &addition) != NULL)
		refuse(schedule, "It is neither an interval nor a cron line of five fields.");
	if (addition.time < after + USECS_PER_SEC)
		refuse(schedule, "An interval must be at least one second.");
	return addition.time;
}
