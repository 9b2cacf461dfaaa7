/*
 * times.c
 *	  Dates, times and intervals under Debezium's default, the adaptive precision.
 */
#include "postgres.h"

#include "common/int.h"
#include "utils/date.h"
#include "utils/timestamp.h"

#include "target/kafka/debezium/fields.h"

/* What Debezium has from the JDBC driver. */
#define JDBC_TIMESTAMP_INFINITY INT64CONST(9223372036825200000)
#define JDBC_TIMESTAMP_MINUS_INFINITY INT64CONST(-9223372036832400000)
#define DATE_INFINITY (-2147472692)
#define DATE_MINUS_INFINITY (-2147472691)

#define MICROSECONDS_PER_MONTH (USECS_PER_DAY * 36525 / 1200)

bool
repl_debezium_counts_milliseconds(int32 typmod)
{
	return typmod >= 0 && typmod <= 3;
}

void
repl_debezium_date(DebeziumField *field, Datum value, StringInfo out)
{
	DateADT date = DatumGetDateADT(value);

	repl_debezium_write_integer(DATE_IS_NOEND(date)		? DATE_INFINITY
								: DATE_IS_NOBEGIN(date) ? DATE_MINUS_INFINITY
														: date + UNIX_EPOCH_DAYS,
								out);
}

void
repl_debezium_time(DebeziumField *field, Datum value, StringInfo out)
{
	repl_debezium_write_integer(DatumGetTimeADT(value) /
									(repl_debezium_counts_milliseconds(field->typmod) ? 1000 : 1),
								out);
}

void
repl_debezium_timestamp(DebeziumField *field, Datum value, StringInfo out)
{
	int64 time = DatumGetTimestamp(value);

	if (TIMESTAMP_NOT_FINITE(time))
		time = time > 0 ? JDBC_TIMESTAMP_INFINITY : JDBC_TIMESTAMP_MINUS_INFINITY;
	else if (repl_debezium_counts_milliseconds(field->typmod))
		time = time / 1000 + UNIX_EPOCH_MICROSECONDS / 1000;
	else if (pg_add_s64_overflow(time, UNIX_EPOCH_MICROSECONDS, &time))
		repl_debezium_refuse(field, "so late a time", CAST_HINT);
	repl_debezium_write_integer(time, out);
}

static void
write_clock(const struct pg_tm *time, fsec_t fraction, int digits, StringInfo out)
{
	appendStringInfo(out, "%02d:%02d:%02d.%06d", time->tm_hour, time->tm_min, time->tm_sec,
					 fraction);
	out->len -= MAX_TIMESTAMP_PRECISION - digits + (digits == 0);
	repl_append_literal(out, "Z\"");
}

void
repl_debezium_zoned_timestamp(DebeziumField *field, Datum value, StringInfo out)
{
	struct pg_tm time;
	fsec_t fraction;

	if (TIMESTAMP_NOT_FINITE(DatumGetTimestampTz(value)) ||
		timestamp2tm(DatumGetTimestampTz(value), NULL, &time, &fraction, NULL, NULL) != 0)
	{
		repl_json_write_string(repl_print(&field->printer, value), out);
		return;
	}
	appendStringInfo(out, "\"%s%04d-%02d-%02dT",
					 time.tm_year < 0	   ? "-"
					 : time.tm_year > 9999 ? "+"
										   : "",
					 abs(time.tm_year), time.tm_mon, time.tm_mday);
	write_clock(&time, fraction, field->typmod >= 0 ? field->typmod : MAX_TIMESTAMP_PRECISION, out);
}

void
repl_debezium_zoned_time(DebeziumField *field, Datum value, StringInfo out)
{
	TimeTzADT *local = DatumGetTimeTzADTP(value);
	struct pg_tm time;
	fsec_t fraction;
	int digits = MAX_TIME_PRECISION;

	time2tm((local->time + local->zone * USECS_PER_SEC + USECS_PER_DAY) % USECS_PER_DAY, &time,
			&fraction);
	for (int rest = fraction; digits > 0 && rest % 10 == 0; rest /= 10)
		digits--;
	repl_append_literal(out, "\"");
	write_clock(&time, fraction, digits, out);
}

void
repl_debezium_duration(DebeziumField *field, Datum value, StringInfo out)
{
	Interval *interval = DatumGetIntervalP(value);
	int64 months;
	int64 days;
	int64 sum = 0;

	if (pg_mul_s64_overflow(interval->month, MICROSECONDS_PER_MONTH, &months) ||
		pg_mul_s64_overflow(interval->day, USECS_PER_DAY, &days) ||
		pg_add_s64_overflow(months, days, &sum) || pg_add_s64_overflow(sum, interval->time, &sum))
		repl_debezium_refuse(field, "so long an interval", CAST_HINT);
	repl_debezium_write_integer(sum, out);
}
