/*
 * doze.c
 *	  Lets a flow with nothing to do get by without a worker, when those are too few.
 *
 * Taking up a flow costs as much as its tables are many.  So one that has given way comes back for
 * a single look at the source, and leaves again if no transaction has ended there meanwhile.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "support/support.h"
#include "worker/run.h"

#define FIRST_DOZE_MS 2000
#define LONGEST_DOZE_MS 8000

static TimestampTz
doze(const Run *run, uint64 activity, int milliseconds)
{
	repl_my_slot->doze = (Doze){milliseconds, run->requests, activity};
	return repl_time_after(milliseconds);
}

TimestampTz
repl_doze_begin(const Run *run)
{
	return doze(run, repl_text_hash(run->activity.data, 0), FIRST_DOZE_MS);
}

TimestampTz
repl_doze_on(const Run *run)
{
	FlowSlot *slot = repl_my_slot;
	Doze before = slot->doze;
	const char *position = run->flow->position;

	slot->doze.milliseconds = 0;
	if (before.milliseconds == 0 || before.requests != run->requests || position == NULL ||
		run->flow->has_fault)
		return 0;

	repl_process_report(run->flow, "looking for changes");
	repl_transaction_begin();

	SourceProbe seen = run->source->methods->probe(run->source, position);
	bool is_quiet = repl_text_hash(seen.activity, 0) == before.activity &&
					run->source->methods->reached(run->source, position, seen.mark);

	repl_transaction_commit();
	if (!is_quiet)
		return 0;

	repl_shared_lock();
	slot->fresh_as_of = run->began;
	slot->backlog_bytes = seen.backlog_bytes;
	repl_shared_unlock();
	return doze(run, before.activity, Min(2 * before.milliseconds, LONGEST_DOZE_MS));
}
