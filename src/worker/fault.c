/*
 * fault.c
 *	  A flow's error as its owner sees it: whether it passes, and the remedy.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "support/support.h"
#include "worker/run.h"

static int raised_table;

void
repl_fault_raise(const Fault *fault)
{
	raised_table = fault->table;
	repl_retry_postpone(fault->earliest_retry);
	ereport(ERROR, errcode(fault->sqlerrcode), errmsg_internal("%s", fault->text),
			fault->remedy[0] != '\0' ? errhint("%s", fault->remedy) : 0);
}

Fault
repl_fault_caught(Fault fault)
{
	if (raised_table != 0)
		fault.table = raised_table;
	raised_table = 0;
	return fault;
}

static const char *
remedy_for(const Flow *flow, const Fault *fault, bool passing)
{
	const char *name = quote_literal_cstr(flow->name);

	if (flow->wanted == WANT_DROPPED)
		return psprintf("The clean-up is retried. To forget the flow without it, SELECT "
						"replication.drop_flow(%s, force => true).",
						name);
	if (fault->sqlerrcode == ERRCODE_REPL_HELD)
		return psprintf(
			"If this source is the right one, SELECT replication.resume_flow(%s, adopt => "
			"true), and the tables are reconciled with it.",
			name);
	if (fault->remedy[0] != '\0')
		return passing || strstr(fault->remedy, "_flow") != NULL
				   ? fault->remedy
				   : psprintf("%s Then SELECT replication.resume_flow(%s).", fault->remedy, name);
	if (passing)
		return "The flow tries again by itself.";
	if (repl_error_is_about_data(fault->sqlerrcode))
		return psprintf("Mend the row, the target or the projection, or set on_error => "
						"'quarantine'; then SELECT replication.resume_flow(%s).",
						name);
	return psprintf("Remove the cause, then SELECT replication.resume_flow(%s).", name);
}

/* Elsewhere a reconcile takes the place of a change that keeps failing. */
static bool
may_be_lasting_change(const Flow *flow, const Fault *fault)
{
	if (fault->table == 0 || !repl_error_is_about_data(fault->sqlerrcode) ||
		(flow->capture != CAPTURE_LOG && flow->capture != CAPTURE_TRIGGER))
		return false;

	List *tables = repl_tables_read(flow, fault->table);
	const FlowTable *table = tables == NIL ? NULL : linitial(tables);

	return table != NULL && table->progress.phase == PHASE_REPLICATING &&
		   table->target_kind == TARGET_LOCAL && repl_table_needs_every_change(table);
}

bool
repl_fault_record(Flow *flow, const Fault *fault)
{
	bool passing = flow->wanted != WANT_RUNNING || fault->sqlerrcode == ERRCODE_REPL_GAP ||
				   repl_error_is_passing(fault->sqlerrcode);

	repl_transaction_begin();

	const char *remedy = remedy_for(flow, fault, passing);

	if (!passing && may_be_lasting_change(flow, fault))
		remedy =
			psprintf("%s This table takes every change, so the one that fails comes again even if "
					 "its row is corrected on the source.",
					 remedy);
	ereport(
		LOG, errcode(fault->sqlerrcode),
		errmsg("flow \"%s\" %s: %s", flow->name, passing ? "will retry" : "failed", fault->text),
		errhint("%s", remedy));
	repl_flow_store_fault(flow, passing ? "retrying" : "failed", fault->text, remedy, fault->table);
	repl_flow_announce(flow);
	repl_transaction_commit();
	return passing;
}
