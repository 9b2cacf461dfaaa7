/*
 * schedule.h
 *	  When a scheduled flow runs next.
 */
#ifndef REPL_SCHEDULE_H
#define REPL_SCHEDULE_H

#include "datatype/timestamp.h"

#define SCHEDULE_HINT                                                                              \
	"Give an interval such as '5 minutes', or a cron line with an optional time zone such as "     \
	"'30 2 * * mon-fri Europe/Berlin'."

/* "schedule" is an interval, or a cron line with an optional time zone; else this is an error. */
extern TimestampTz repl_schedule_next(const char *schedule, TimestampTz after);

#endif /* REPL_SCHEDULE_H */
