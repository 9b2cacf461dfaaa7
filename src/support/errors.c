/*
 * errors.c
 *	  Tells kinds of error apart, and catches those that can be acted on.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/resowner.h"

#include "support/support.h"

static TimestampTz earliest_retry;
static bool has_named_part;

void
repl_retry_postpone(TimestampTz until)
{
	earliest_retry = Max(earliest_retry, until);
}

TimestampTz
repl_retry_earliest(void)
{
	return earliest_retry;
}

bool
repl_error_is_passing(int sqlerrcode)
{
	switch (ERRCODE_TO_CATEGORY(sqlerrcode))
	{
		case ERRCODE_CONNECTION_EXCEPTION:
		case ERRCODE_TRANSACTION_ROLLBACK:
		case ERRCODE_INSUFFICIENT_RESOURCES:
		case ERRCODE_OPERATOR_INTERVENTION:
			return true;
		default:
			return sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
				   sqlerrcode == ERRCODE_OBJECT_IN_USE || sqlerrcode == ERRCODE_REPL_RESCAN;
	}
}

bool
repl_error_is_about_data(int sqlerrcode)
{
	switch (ERRCODE_TO_CATEGORY(sqlerrcode))
	{
		case ERRCODE_CARDINALITY_VIOLATION:
		case ERRCODE_DATA_EXCEPTION:
		case ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION:
		case ERRCODE_PROGRAM_LIMIT_EXCEEDED:
		case ERRCODE_PLPGSQL_ERROR:
			return true;
		default:
			return false;
	}
}

static ErrorData *
run_in_subtransaction(void (*work)(void *arg), void *arg, bool keep)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		work(arg);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();

	if (keep && error == NULL)
		ReleaseCurrentSubTransaction();
	else
		RollbackAndReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;

	if (error != NULL && (keep ? repl_error_is_passing(error->sqlerrcode)
							   : error->sqlerrcode == ERRCODE_QUERY_CANCELED))
		ReThrowError(error);
	return error;
}

ErrorData *
repl_attempt(void (*work)(void *arg), void *arg)
{
	return run_in_subtransaction(work, arg, true);
}

ErrorData *
repl_rehearse(void (*work)(void *arg), void *arg)
{
	return run_in_subtransaction(work, arg, false);
}

char *
repl_error_text(const ErrorData *error)
{
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfoString(&text, error->message);
	if (error->detail != NULL)
		appendStringInfo(&text, ": %s", error->detail);
	if (error->context != NULL)
		appendStringInfo(&text, " (%s)", error->context);
	for (char *end = strchr(text.data, '\n'); end != NULL; end = strchr(end, '\n'))
		*end = ' ';
	return text.data;
}

void
repl_error_point_into(void *text)
{
	int position = geterrposition();

	if (position <= 0)
		return;
	errposition(0);
	internalerrposition(position);
	internalerrquery(text);
}

int
repl_error_name_part(const char *label)
{
	has_named_part = label != NULL && strstr(label, "source table ") != NULL;
	return errcontext("%s", label);
}

bool
repl_error_take_naming(void)
{
	bool named = has_named_part;

	has_named_part = false;
	return named;
}
