/*
 * common.c
 *	  What the kinds of source have in common: waiting, stored text, gaps and findings.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "source/common.h"
#include "support/support.h"

int
repl_source_wait_socket(pgsocket socket, int events, long milliseconds)
{
	TimestampTz deadline = repl_time_after(milliseconds);
	bool woken = false;
	int occurred;

	do
	{
		occurred = WaitLatchOrSocket(
			MyLatch, events | WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, socket,
			TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline), PG_WAIT_EXTENSION);
		if (occurred & WL_LATCH_SET)
		{
			ResetLatch(MyLatch);
			woken = true;
		}
		CHECK_FOR_INTERRUPTS();
	} while ((occurred & (events | WL_TIMEOUT)) == 0);

	/* The wake-up was meant for our caller's loop. */
	if (woken)
		SetLatch(MyLatch);
	return occurred & events;
}

void
repl_source_sleep(long milliseconds)
{
	repl_source_wait_socket(PGINVALID_SOCKET, 0, milliseconds);
}

void
repl_source_stored_require(bool holds, const char *stored)
{
	if (!holds)
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("cannot read the stored source state \"%s\"", stored),
				errhint("Stop the flow and start it again."));
}

const char *
repl_source_stored_body(const char *stored)
{
	repl_source_stored_require(strncmp(stored, STORED_VERSION, strlen(STORED_VERSION)) == 0,
							   stored);
	return stored + strlen(STORED_VERSION);
}

void
repl_source_fail_gap(const Source *source, const char *detail)
{
	ereport(ERROR, errcode(ERRCODE_REPL_GAP),
			errmsg("capture on server \"%s\" has a gap", source->config.server),
			errdetail_internal("%s", detail),
			errhint("Capture must be set up again, and the tables reconciled."));
}

void
repl_source_fail_rewound(const Source *source, const char *detail)
{
	ereport(ERROR, errcode(ERRCODE_REPL_HELD),
			errmsg("server \"%s\" was rewound", source->config.server),
			errdetail_internal("%s", detail),
			errhint("If the source was restored on purpose, call resume_flow with adopt => true."));
}

List *
repl_source_add_finding(List *findings, Severity severity, const char *table, const char *problem,
						const char *remedy)
{
	Finding *finding = palloc(sizeof(Finding));

	*finding = (Finding){severity, table, problem, remedy, false};
	return lappend(findings, finding);
}
