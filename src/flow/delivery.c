/*
 * delivery.c
 *	  Takes one table's transformed changes, nets them, and writes them to its target.
 *
 * Changes that come in order and have a sound key are netted by key, and may be written at any
 * point.  All others are tallied as whole images, which add up to a valid table only at a commit,
 * so they spill instead.  Where each version counts, the tally ends with every source transaction,
 * and what the write mode makes of its result is netted once more.  An outbound target gets the
 * changes that need no tally one by one.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "change/lineage.h"
#include "change/net.h"
#include "change/tally.h"
#include "flow/delivery.h"
#include "flow/modes.h"
#include "flow/outbound/outbound.h"
#include "flow/quarantine.h"
#include "support/options.h"
#include "support/support.h"

struct Delivery
{
	Route *route;
	DeliveryKind kind;
	MemoryContext context;

	Tally *tally;	  /* NULL if changes are netted by key */
	Lineage *lineage; /* beside it, if a row has columns to keep through a change of key */
	bool by_version;
	Stamp stamp; /* of the change that was tallied last */
	ModeWriter mode;
	bool marks_respellable_keys;

	Posting *posting; /* for an outbound target, in place of all that follows */

	MemoryContext batch_context;
	Net *batch; /* NULL while empty */
	bool batch_nets;
	bool batch_may_be_respelled; /* it has a delete, whose key may return in other bytes */

	MemoryContext writer_context;
	const WriteMethods *writing;
	Writer *writer; /* NULL while closed */
	WritePlan plan;
	WriteReport report;
	bool has_written;
};

static void
close_writer(Delivery *delivery)
{
	if (delivery->writer == NULL)
		return;

	MemoryContext caller = MemoryContextSwitchTo(delivery->writer_context);

	repl_report_add(&delivery->report, delivery->writing->close(delivery->writer),
					delivery->context);
	delivery->writer = NULL;
	MemoryContextSwitchTo(caller);
	MemoryContextReset(delivery->writer_context);
	CommandCounterIncrement();
}

static inline Writer *
open_writer(Delivery *delivery)
{
	if (delivery->writer == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(delivery->writer_context);

		delivery->writer =
			delivery->writing->open(&delivery->route->target, delivery->plan.options);
		delivery->has_written = true;
		MemoryContextSwitchTo(caller);
	}
	return delivery->writer;
}

/* A later batch may touch the keys of a netted one, so those end their writer. */
static void
write_batch(Delivery *delivery, bool last)
{
	MemoryContext caller = MemoryContextSwitchTo(delivery->batch_context);
	ErrorContextCallback frame;

	repl_route_blame(&frame, delivery->route->table);
	PushActiveSnapshot(GetLatestSnapshot());
	if (delivery->batch != NULL)
	{
		Batch batch = repl_net_finish(delivery->batch);

		batch.whole_old_rows = !delivery->batch_nets;
		delivery->has_written = true;
		if (delivery->route->flow->quarantine)
			repl_report_add(&delivery->report,
							repl_quarantine_write(delivery->route, &delivery->plan, &batch),
							delivery->context);
		else if (batch.count > 0)
			delivery->writing->apply(open_writer(delivery), &batch);
	}
	if (last || delivery->batch_nets)
		close_writer(delivery);
	PopActiveSnapshot();
	repl_route_unblame(&frame);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(delivery->batch_context);
	delivery->batch = NULL;
	delivery->batch_may_be_respelled = false;
}

/* Takes a change in the stored layout. */
static void
store(void *arg, const Change *change)
{
	Delivery *delivery = arg;

	if (change->kind == CHANGE_INSERT && delivery->plan.inserts_are_new &&
		!delivery->route->flow->quarantine)
	{
		if (delivery->batch != NULL)
			write_batch(delivery, false);
		delivery->writing->load(open_writer(delivery), change->new_row);
		return;
	}
	if (delivery->batch == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(delivery->batch_context);

		delivery->batch = repl_net_create(&delivery->route->stored);
		MemoryContextSwitchTo(caller);
	}
	if (delivery->kind == DELIVER_OVERLAP ||
		(delivery->route->table->reads_events && delivery->batch_nets))
		repl_net_overlay(delivery->batch, change);
	else if (delivery->batch_nets)
		repl_net_add(delivery->batch, change);
	else
		repl_net_append(delivery->batch, change);
}

/* Can each change be applied on its own, by the key or by the whole row? */
static bool
comes_in_order(const Route *route)
{
	return route->source->keeps_order &&
		   (route->layout->nkeys == 0 ||
			(route->transform->key_is_unique && route->feed->table->key_is_exact));
}

static bool
has_columns_to_keep(const Route *route)
{
	return !route->target.is_foreign && route->table->write_mode == WRITE_MIRROR &&
		   !route->table->ignores_deletes && route->layout->nkeys > 0 &&
		   repl_route_has_other_columns(route);
}

static bool
is_streamed(DeliveryKind kind)
{
	return kind == DELIVER_CHANGES || kind == DELIVER_OVERLAP;
}

static void
plan_netting(Delivery *delivery)
{
	Route *route = delivery->route;
	const FlowTable *table = route->table;
	bool streamed = is_streamed(delivery->kind);
	bool nets =
		streamed && (table->reads_events ||
					 (route->outlet != NULL ? comes_in_order(route) : repl_route_nets(route)));

	if (streamed && !nets)
	{
		delivery->tally = repl_tally_create(route->layout, true);
		delivery->by_version = route->feed->every_version;
		if (has_columns_to_keep(route))
			delivery->lineage = repl_lineage_create(route->layout, repl_window_memory_kb);
	}
	delivery->marks_respellable_keys =
		table->write_mode == WRITE_SOFT_DELETE && repl_mode_key_has_spellings(route->layout);
	delivery->batch_nets = route->stored.nkeys > 0 &&
						   (nets || delivery->by_version || table->write_mode != WRITE_MIRROR);
}

static void
plan_writing(Delivery *delivery)
{
	Route *route = delivery->route;
	const FlowTable *table = route->table;
	DeliveryKind kind = delivery->kind;

	delivery->writing = repl_target_writing(&route->target);
	delivery->mode =
		(ModeWriter){table,			 route->layout,
					 &route->stored, .loading = !is_streamed(kind) && !table->progress.loaded,
					 .store = store, .arg = delivery};

	/* With a key that the user chose, the row in the way may be another that the source has. */
	delivery->plan.options.overwrite =
		route->transform->key_is_unique || repl_table_may_differ_in_keys(table);
	delivery->plan.options.repairs = kind == DELIVER_DIFFERENCES;
	delivery->plan.supersedes = is_streamed(kind);
	delivery->plan.inserts_are_new =
		kind == DELIVER_RANGE || table->write_mode == WRITE_APPEND ||
		(table->reads_events && route->stored.nkeys == 0) ||
		(kind == DELIVER_DIFFERENCES && table->write_mode == WRITE_MIRROR &&
		 !repl_table_may_differ_in_keys(table));
}

Delivery *
repl_delivery_begin(Route *route, DeliveryKind kind)
{
	MemoryContext context = repl_context_create(CurrentMemoryContext, "replication delivery");
	MemoryContext caller = MemoryContextSwitchTo(context);
	Delivery *delivery = palloc0(sizeof(Delivery));

	delivery->route = route;
	delivery->kind = kind;
	delivery->context = context;
	delivery->batch_context = repl_context_create(context, "replication batch");
	delivery->writer_context = repl_context_create(context, "replication writer");
	if (route->outlet != NULL)
		delivery->posting = repl_posting_begin(route, kind == DELIVER_RANGE);
	plan_netting(delivery);
	plan_writing(delivery);
	MemoryContextSwitchTo(caller);
	return delivery;
}

void
repl_delivery_put(Delivery *delivery, const Change *change, TimestampTz time)
{
	if (change->kind == CHANGE_DELETE && delivery->route->table->ignores_deletes &&
		delivery->route->layout->nkeys > 0)
		return;
	if (delivery->posting != NULL)
	{
		repl_posting_add(delivery->posting, change, (Stamp){delivery->stamp.transaction, time});
		return;
	}

	/* Batches net by bytes, so one must not hold two spellings of a row that is marked deleted. */
	if (change->kind == CHANGE_INSERT && delivery->batch_may_be_respelled)
		write_batch(delivery, false);
	delivery->batch_may_be_respelled |=
		change->kind == CHANGE_DELETE && delivery->marks_respellable_keys;
	repl_mode_write(&delivery->mode, change, time);
	if (delivery->batch != NULL &&
		MemoryContextMemAllocated(delivery->batch_context, false) > repl_window_memory() / 2)
		write_batch(delivery, false);
}

static void
put_tallied(void *arg, const Change *change)
{
	Delivery *delivery = arg;

	repl_delivery_put(delivery, change, delivery->stamp.time);
}

static void
drain_tally(Delivery *delivery)
{
	TallyOutput output = {put_tallied, NULL, delivery};

	if (delivery->lineage != NULL)
		repl_lineage_drain(delivery->lineage, delivery->tally, &output);
	else
		repl_tally_drain(delivery->tally, &output, repl_window_memory_kb);
}

void
repl_delivery_end_transaction(Delivery *delivery)
{
	if (delivery->by_version)
		drain_tally(delivery);
}

static void
tally_as_removed(void *arg, const Row *row)
{
	Delivery *delivery = arg;

	repl_tally_add(delivery->tally, &(Change){CHANGE_DELETE, .old_row = (Row *) row});
	if (repl_tally_memory(delivery->tally) > repl_window_memory())
		repl_tally_spill(delivery->tally);
}

/* Where versions count, rows that the same transaction brings back then cancel out. */
static void
truncate_target(Delivery *delivery)
{
	Route *route = delivery->route;

	if (!delivery->by_version)
		delivery->batch = NULL;
	write_batch(delivery, true);
	delivery->has_written = true;

	PushActiveSnapshot(GetLatestSnapshot());
	if (delivery->by_version)
		repl_target_scan(&route->target, route->layout, NULL, NULL, tally_as_removed, delivery);
	else
		delivery->writing->delete_all(&route->target);
	PopActiveSnapshot();
	CommandCounterIncrement();
}

/* Nothing tells the rows that "keep" has kept from those that the source had, so all must stay. */
static void
tell_of_kept_rows(const Route *route)
{
	ErrorContextCallback frame;

	repl_route_blame(&frame, route->table);
	if (route->layout->nkeys == 0)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("source table %s was truncated, and on_existing_rows is 'keep'",
				   route->table->label),
			errdetail(
				"The target's rows must stay, and without a key those that are loaded again would be there twice."),
			errhint(
				"To keep the rows and add only those that the target lacks, call stop_flow and start_flow. To delete them all, call alter_table with on_existing_rows => 'replace', and resume_flow."));
	repl_route_unblame(&frame);
	repl_event(
		route->flow, route->table->label, "truncate",
		"the table was truncated on the source; its rows stay, as on_existing_rows is 'keep'");
}

static void
forget_tally(Delivery *delivery)
{
	if (delivery->tally != NULL)
		repl_tally_reset(delivery->tally);
	if (delivery->lineage != NULL)
		repl_lineage_reset(delivery->lineage);
}

/* Keys may come again, so earlier changes go first; but a transaction leaves only one version. */
static void
pass_over_truncation(Delivery *delivery)
{
	if (!delivery->route->table->ignores_deletes)
		tell_of_kept_rows(delivery->route);
	if (delivery->by_version && delivery->posting == NULL)
		forget_tally(delivery);
	else if (delivery->tally != NULL)
		drain_tally(delivery);
	write_batch(delivery, true);
}

/*
 * Ignored deletes are dropped later from a local truncation, in which a reload thus cancels out.
 * A created target had no rows to keep, and keyless records begin each reload with a truncation.
 */
static bool
passes_over_truncation(const Route *route)
{
	const FlowTable *table = route->table;

	if (table->ignores_deletes)
		return route->outlet != NULL;
	return table->on_existing_rows == EXISTING_KEEP && !table->created &&
		   (table->target_kind != TARGET_RECORDS || route->layout->nkeys > 0);
}

static void
take_truncation(Delivery *delivery, const Change *change)
{
	if (passes_over_truncation(delivery->route))
	{
		pass_over_truncation(delivery);
		return;
	}
	forget_tally(delivery);
	if (delivery->posting != NULL)
		repl_posting_add(delivery->posting, change, delivery->stamp);
	else
		truncate_target(delivery);
}

void
repl_delivery_add(Delivery *delivery, const Change *change, Stamp stamp)
{
	const Route *route = delivery->route;

	/* A keyed tally needs its removals to add up, so there they are dropped from the result. */
	if (route->table->ignores_deletes && route->layout->nkeys == 0 &&
		(change->kind == CHANGE_DELETE || change->kind == CHANGE_TRUNCATE))
		return;

	if (stamp.transaction != delivery->stamp.transaction)
		repl_delivery_end_transaction(delivery);
	delivery->stamp = stamp;
	if (delivery->lineage != NULL)
		repl_lineage_add(delivery->lineage, change);
	if (change->kind == CHANGE_TRUNCATE)
		take_truncation(delivery, change);
	else if (delivery->tally != NULL)
		repl_tally_add(delivery->tally, change);
	else if (delivery->posting != NULL || route->table->reads_events)
		repl_delivery_put(delivery, change, stamp.time);
	else
		store(delivery, change);
}

Size
repl_delivery_memory(const Delivery *delivery)
{
	return MemoryContextMemAllocated(delivery->batch_context, false) +
		   (delivery->posting == NULL ? 0 : repl_posting_memory(delivery->posting)) +
		   (delivery->tally == NULL ? 0 : repl_tally_memory(delivery->tally));
}

void
repl_delivery_relieve(Delivery *delivery)
{
	if (delivery->tally != NULL)
		repl_tally_spill(delivery->tally);
	if (delivery->posting != NULL)
		repl_posting_flush(delivery->posting);
	write_batch(delivery, true);
}

/* Returns true if the target may still differ from the source. */
static bool
judge_report(Delivery *delivery)
{
	const Route *route = delivery->route;
	const FlowTable *table = route->table;
	const WriteReport *report = &delivery->report;

	if (report->missing + report->present == 0 || table->load_type == LOAD_DELTA_ONLY ||
		(table->write_mode == WRITE_HISTORY && repl_table_retains_rows(table)))
		return false;

	/* The row may be there with the values that it had before. */
	if (report->missing > 0 && delivery->kind == DELIVER_CHANGES &&
		repl_table_retains_rows(table) && repl_route_has_rewritten_identity(route))
		repl_route_refuse_repeat(route, report->first_key);

	int64 surprises =
		report->missing + (repl_table_may_differ_in_keys(table) ? 0 : report->present);

	if (surprises > 0 && delivery->kind == DELIVER_CHANGES)
		repl_event(
			route->flow, table->label, "mismatch",
			psprintf("changes met " INT64_FORMAT " missing and " INT64_FORMAT
					 " unexpected rows on the target, the first with key %s; they are put right",
					 report->missing, surprises - report->missing, report->first_key));

	/* Without a key, a row that is not found may still be there with other values. */
	return report->unwritten > 0 || (route->stored.nkeys == 0 && report->missing > 0);
}

char *
repl_delivery_finish(Delivery *delivery)
{
	if (delivery->tally != NULL)
		drain_tally(delivery);
	if (delivery->posting != NULL)
		repl_posting_finish(delivery->posting);
	write_batch(delivery, true);

	char *key = judge_report(delivery) ? pstrdup(delivery->report.first_key) : NULL;

	MemoryContextDelete(delivery->context);
	return key;
}

bool
repl_delivery_discard(Delivery *delivery)
{
	bool has_written = delivery->has_written;

	if (delivery->tally != NULL)
		repl_tally_reset(delivery->tally);
	delivery->batch = NULL;
	write_batch(delivery, true);
	MemoryContextDelete(delivery->context);
	return has_written;
}
