/*
 * watch.c
 *	  Keeps an eye on a wrapper while it works for us.
 *
 * A wrapper that has altered a value says so at best in a warning, which we turn into an error.
 * One that parses dates does so year first, so that 03/04/2024 is an error rather than a guess.
 * One that stays silent for replication.source_timeout is cancelled.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/guc.h"

#include "source/fdw/fdw_source.h"
#include "support/watchdog.h"

#define WITHHELD "(withheld, as the table has masked or excluded columns)"
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

static const FdwSource *watched;
static ErrorContextCallback frame;
static int usual_date_order;
static char *warning; /* the first of this call */

static const char *
remedy_for_data(const ErrorData *error)
{
	if (strstr(error->message, BYTE_ORDER_MARK) != NULL)
		return "The file begins with a byte order mark. Save it without one, or have its first line skipped unread, with the option header 'true'.";
	switch (error->sqlerrcode)
	{
		case ERRCODE_BAD_COPY_FILE_FORMAT:
			if (error->hint != NULL)
				return error->hint;
			return "Make the foreign table's columns and its options delimiter and header fit the file, and remove any title, empty or total lines.";
		case ERRCODE_CHARACTER_NOT_IN_REPERTOIRE:
			return "Name the data's encoding in the options of the foreign table or its server. A file in UTF-16, which Excel calls Unicode Text, must be saved as UTF-8.";
		case ERRCODE_DATETIME_FIELD_OVERFLOW:
		case ERRCODE_INVALID_DATETIME_FORMAT:
			return "Write dates as 2024-12-31, or read the column as text and convert it in a projection, with to_date() and its format.";
		default:
			return "Correct the data, or give the foreign table's column a type that fits it; text takes any value, for a projection to convert.";
	}
}

/* It is on its way to the log, and may quote any value of the row. */
static void
withhold(const ErrorData *message)
{
	errmsg_internal(WITHHELD);
	errhidecontext(true);
	if (message->detail != NULL)
		errdetail_internal(WITHHELD);
	if (message->hint != NULL)
		errhint(WITHHELD);
}

/* Is called for every message, of whatever level. */
static void
overhear(void *arg)
{
	MemoryContext caller = MemoryContextSwitchTo(CurTransactionContext);
	ErrorData *message = CopyErrorData();
	bool is_withheld = message->elevel < ERROR && watched->hides_values;

	if (message->elevel == WARNING && warning == NULL)
		warning = pstrdup(is_withheld ? WITHHELD : message->message);
	if (is_withheld)
		withhold(message);
	MemoryContextSwitchTo(caller);
	if (message->elevel >= ERROR)
		DateOrder = usual_date_order;
	if (message->elevel == ERROR && repl_error_is_about_data(message->sqlerrcode))
		errhint("%s", remedy_for_data(message));
	FreeErrorData(message);
}

void
repl_fdw_watch_begin(const FdwSource *source)
{
	/* A message that nobody would read is not even made. */
	if (unlikely(log_min_messages > WARNING || log_min_messages == LOG))
		repl_setting_override("log_min_messages", "warning");
	watched = source;
	warning = NULL;
	frame = (ErrorContextCallback){error_context_stack, overhear, NULL};
	error_context_stack = &frame;
	usual_date_order = DateOrder;
	DateOrder = DATEORDER_YMD;
	repl_watchdog_begin((Watchdog){"server", source->base.config.server, repl_source_timeout,
								   "replication.source_timeout"});
}

void
repl_fdw_watch_end(void)
{
	repl_watchdog_end();
	DateOrder = usual_date_order;
	error_context_stack = frame.previous;
	if (unlikely(warning != NULL))
		ereport(ERROR, errcode(ERRCODE_FDW_ERROR),
				errmsg("wrapper \"%s\" may have altered or left out data", watched->wrapper),
				errdetail("It warns: %s", warning),
				errhint("Correct the data, or add a foreign table of your own whose types and "
						"options fit it."));
}
