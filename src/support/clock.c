/*
 * clock.c
 *	  Deadlines and elapsed time.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "support/support.h"

TimestampTz
repl_time_after(int64 milliseconds)
{
	return TimestampTzPlusMilliseconds(GetCurrentTimestamp(), milliseconds);
}

bool
repl_time_has_passed(TimestampTz since, int milliseconds)
{
	return TimestampDifferenceExceeds(since, GetCurrentTimestamp(), milliseconds);
}
