/*
 * watchdog.c
 *	  Puts a time limit on calls into foreign-data wrappers, which have none of their own.
 *
 * Calls may come once a row, so a single timer runs until the transaction ends, and looks whether
 * the same call is still under way.
 */
#include "postgres.h"

#include <signal.h>

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "support/support.h"
#include "support/watchdog.h"

#define TICKS_PER_TIMEOUT 4

static Watchdog current;
static ErrorContextCallback frame;
static TimeoutId timer = MAX_TIMEOUTS;
static int timed_milliseconds; /* 0 while the timer stands */
static volatile sig_atomic_t is_inside;
static volatile sig_atomic_t ticks; /* of this call */

/* A wrapper that is stuck in a system call would not look at the cancellation. */
static void
set_alarm_restarts_calls(bool restarts)
{
	struct sigaction action;

	sigaction(SIGALRM, NULL, &action);
	action.sa_flags = restarts ? action.sa_flags | SA_RESTART : action.sa_flags & ~SA_RESTART;
	sigaction(SIGALRM, &action, NULL);
}

static bool
has_timed_out(void)
{
	return ticks > TICKS_PER_TIMEOUT;
}

static void
tick(void)
{
	if (!is_inside || ++ticks != TICKS_PER_TIMEOUT + 1)
		return;
	QueryCancelPending = InterruptPending = true;
	set_alarm_restarts_calls(false);
}

static void
stop_ticking(void *arg)
{
	disable_timeout(timer, false);
	timed_milliseconds = 0;
	is_inside = false;
}

static void
start_ticking(int milliseconds)
{
	static MemoryContextCallback at_end = {.func = stop_ticking};
	int period = Max(milliseconds / TICKS_PER_TIMEOUT, 1);

	if (timer == MAX_TIMEOUTS)
		timer = RegisterTimeout(USER_TIMEOUT, tick);
	if (timed_milliseconds == 0)
		MemoryContextRegisterResetCallback(TopTransactionContext, &at_end);
	timed_milliseconds = milliseconds;
	enable_timeout_every(timer, repl_time_after(period), period);
}

/* Wrappers have codes of their own for a lost link, and a file may be in the middle of a swap. */
static bool
is_out_of_reach(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_FDW_UNABLE_TO_ESTABLISH_CONNECTION ||
		   error->sqlerrcode == ERRCODE_UNDEFINED_FILE ||
		   strstr(error->message, "Lost connection") != NULL ||
		   strstr(error->message, "has gone away") != NULL;
}

static void
withdraw_timeout(void)
{
	QueryCancelPending = false;
	set_alarm_restarts_calls(true);
}

static void
explain_error(void *arg)
{
	MemoryContext caller = MemoryContextSwitchTo(CurTransactionContext);
	ErrorData *error = CopyErrorData();

	MemoryContextSwitchTo(caller);
	if (error->elevel == ERROR)
		is_inside = false;
	if (error->elevel == ERROR && has_timed_out())
	{
		withdraw_timeout();
		errcode(ERRCODE_CONNECTION_FAILURE);
		errmsg("%s \"%s\" has not answered for %d ms", current.kind, current.name,
			   current.milliseconds);
		errhint("If it needs longer, raise %s.", current.setting);
	}
	else if (error->elevel == ERROR && is_out_of_reach(error))
		errcode(ERRCODE_CONNECTION_FAILURE);
	FreeErrorData(error);
}

void
repl_watchdog_begin(Watchdog watchdog)
{
	if (unlikely(timed_milliseconds != watchdog.milliseconds))
		start_ticking(watchdog.milliseconds);
	current = watchdog;
	frame = (ErrorContextCallback){error_context_stack, explain_error, NULL};
	error_context_stack = &frame;
	ticks = 0;
	is_inside = true;
}

void
repl_watchdog_end(void)
{
	is_inside = false;
	error_context_stack = frame.previous;
	if (unlikely(has_timed_out()))
		withdraw_timeout();
}
