/*
 * reconcile.c
 *	  Compares a source snapshot, through the transform, with the target.
 *
 * Target rows count against source rows in a tally, so this needs no key, no index and no order
 * that both sides agree on, and memory stays bounded.  A table that is copied as it is first has
 * both sides sum their rows' hashes per range of key hashes; only unequal ranges are then read.
 * Of the rows that are read, a sieve keeps the equal ones out of the tally.  Where the source can
 * tell which keys may have changed, only those are compared, a batch at a time.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "change/net.h"
#include "change/tally.h"
#include "derive/streams/flows.h"
#include "flow/delivery.h"
#include "flow/outbound/outbound.h"
#include "flow/quarantine.h"
#include "reconcile/pairing.h"
#include "reconcile/reconcile.h"
#include "reconcile/rejects.h"
#include "reconcile/sieve.h"
#include "support/options.h"
#include "support/support.h"

#define HASH_RANGES 32768

typedef struct Comparison
{
	Route *route;
	Reconciliation how;
	Tally *tally;
	Delivery *delivery;
	Differences found;
	const Expiry *expiry; /* if the target is a stream */
	Pairing *pairing;	  /* optional */
	RejectSweep *sweep;	  /* if not all rejects may be cleared */

	Sieve *sieve;
	int64 target_rows;
	int64 equal_rows;

	MemoryContext candidate_context;
	Net *candidates; /* the source's last word on some keys; NULL while there is none */
} Comparison;

static bool
can_compare_hashes(const Route *route)
{
	return route->outlet == NULL && !route->target.is_foreign && route->transform->is_plain_copy &&
		   route->source->methods->begin_digest != NULL &&
		   route->source->encoding == GetDatabaseEncoding() && repl_target_has_rows(&route->target);
}

/* Marks the ranges that differ, and counts the rows of the others.  False if none differs. */
static bool
find_unequal_ranges(Comparison *comparison, const Digest *digest, bool *unequal)
{
	Route *route = comparison->route;
	RangeSum *there = palloc0(sizeof(RangeSum) * 2 * digest->nranges);
	RangeSum *here = there + digest->nranges;
	bool any = false;
	ErrorContextCallback frame;

	repl_route_blame(&frame, route->table);
	route->source->methods->begin_digest(route->source, route->feed, digest);
	repl_target_digest(&route->target, digest, here);
	route->source->methods->end_digest(route->source, there);
	repl_route_unblame(&frame);
	for (int i = 0; i < digest->nranges; i++)
	{
		unequal[i] = here[i].rows != there[i].rows || here[i].hash != there[i].hash;
		any |= unequal[i];
		if (!unequal[i])
			comparison->found.rows += there[i].rows;
	}
	return any;
}

static void
count_row(Comparison *comparison, Change change)
{
	repl_tally_add(comparison->tally, &change);
	if (repl_tally_memory(comparison->tally) > repl_window_memory())
		repl_tally_spill(comparison->tally);
}

static void
count_source_row(void *arg, const Row *row)
{
	Comparison *comparison = arg;

	comparison->found.rows++;
	if (comparison->sweep != NULL)
		repl_sweep_source_key(comparison->sweep,
							  repl_row_describe_key(comparison->route->layout, row));
	if (repl_sieve_take_source_row(comparison->sieve, row))
		comparison->equal_rows++;
	else
		count_row(comparison, repl_change_between(NULL, (Row *) row));
	if (comparison->how.pace != NULL)
		comparison->how.pace();
}

/* The transform's rejects go by the source's key, and the target's by its own. */
static void
sweep_cells(void *arg, const Cell *cells)
{
	Comparison *comparison = arg;

	repl_sweep_source_key(comparison->sweep,
						  repl_transform_describe_key(comparison->route->transform, cells));
}

static void
hash_target_row(void *arg, const Row *row)
{
	Comparison *comparison = arg;

	comparison->target_rows++;
	repl_sieve_add_target_row(comparison->sieve, row);
}

/* The tally must also see an equal row whose key the source may have twice. */
static void
count_target_row(void *arg, const Row *row)
{
	Comparison *comparison = arg;
	const Route *route = comparison->route;

	if (comparison->sweep != NULL)
		repl_sweep_target_row(comparison->sweep, row);
	if (!repl_sieve_take_target_row(comparison->sieve, row))
		count_row(comparison, repl_change_between((Row *) row, NULL));
	else if (!route->transform->key_is_unique && route->layout->nkeys > 0 &&
			 repl_sieve_key_is_contested(comparison->sieve, row))
		count_row(comparison, repl_change_between((Row *) row, (Row *) row));
}

static void
count_bad_row(void *arg, const char *key, ErrorData *error)
{
	Comparison *comparison = arg;

	comparison->found.missing++;
	comparison->found.bad++;
	if (comparison->how.writes)
		repl_quarantine_row(comparison->route, key, error);
}

static void
count_unreadable_row(void *arg, const char *key, ErrorData *error)
{
	Comparison *comparison = arg;

	comparison->found.rows++;
	if (comparison->sweep != NULL)
		repl_sweep_source_key(comparison->sweep, key);
	count_bad_row(arg, key, error);
}

static void
report_shared_key(const Route *route, const char *key)
{
	ereport(ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
			errmsg("more than one row of %s has the key %s", route->table->label, key),
			errhint("Give the table a key that is unique with alter_table, or change the rows on "
					"the source; then resume_flow."));
}

static void
take_duplicate(void *arg, const Row *row)
{
	Comparison *comparison = arg;
	const Route *route = comparison->route;
	char *key = repl_row_describe_key(route->layout, row);

	if (comparison->how.writes && !route->flow->quarantine)
		report_shared_key(route, key);
	count_bad_row(arg, key,
				  &(ErrorData){.sqlerrcode = ERRCODE_UNIQUE_VIOLATION,
							   .message = "another row has the same key"});
}

/* A file that was cut or emptied looks just like a table that has lost its rows. */
static void
guard_rows(const Comparison *comparison, int64 deleted)
{
	const Route *route = comparison->route;
	ErrorContextCallback frame;

	if (!comparison->how.guards_rows || repl_table_retains_rows(route->table) ||
		deleted * 2 <= comparison->target_rows)
		return;
	repl_route_blame(&frame, route->table);
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("over half of the " INT64_FORMAT " rows of %s would be deleted",
			   comparison->target_rows, route->table->label),
		errdetail("The source now gives " INT64_FORMAT " rows.", comparison->found.rows),
		errhint(
			"If the source is incomplete, mend it and call resume_flow. If the rows are really gone, SELECT replication.resume_flow(%s, accept_deletes => true).",
			quote_literal_cstr(route->flow->name)));
}

/* Rows are marked by their key, so one that predates it would be written over another. */
static void
refuse_unmarkable(const Route *route, const Row *row)
{
	const Layout *layout = route->layout;

	for (int i = 0; i < layout->nkeys; i++)
		if (row->nulls[layout->keys[i]])
			ereport(
				ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("key column \"%s\" of the target of %s contains null values",
					   layout->columns[layout->keys[i]].name, route->table->label),
				errhint(
					"The target has kept rows from before a change of key. Name the former key with alter_table, or move those rows out."));
}

static void
take_difference(void *arg, const Change *change)
{
	Comparison *comparison = arg;

	if (change->kind == CHANGE_DELETE && comparison->how.writes &&
		comparison->route->table->write_mode == WRITE_SOFT_DELETE &&
		!repl_table_retains_rows(comparison->route->table))
		refuse_unmarkable(comparison->route, change->old_row);
	if (change->kind == CHANGE_DELETE && repl_table_retains_rows(comparison->route->table))
		return;
	if (change->kind == CHANGE_INSERT && repl_row_has_expired(comparison->expiry, change->new_row))
		return;
	comparison->found.missing += change->kind == CHANGE_INSERT;
	comparison->found.extra += change->kind == CHANGE_DELETE;
	comparison->found.different += change->kind == CHANGE_UPDATE;
	/* Without a key, a changed row is a delete too. */
	if (comparison->route->layout->nkeys > 0)
		guard_rows(comparison, comparison->found.extra);
	if (comparison->delivery != NULL)
		repl_delivery_put(comparison->delivery, change, comparison->how.time);
}

static void
pair_difference(void *arg, const Change *change)
{
	repl_pairing_add(((Comparison *) arg)->pairing, change);
}

static void
write_differences(Comparison *comparison)
{
	Route *route = comparison->route;
	TallyOutput output = {take_difference, route->transform->key_is_unique ? NULL : take_duplicate,
						  comparison};

	comparison->expiry = repl_stream_expiry(route);
	if (comparison->how.writes)
	{
		comparison->pairing = repl_pairing_create(route, output);
		comparison->delivery = repl_delivery_begin(route, DELIVER_DIFFERENCES);
	}
	if (comparison->pairing != NULL)
		output.emit = pair_difference;
	repl_tally_drain(comparison->tally, &output, repl_window_memory_kb);
	if (comparison->pairing != NULL)
		repl_pairing_finish(comparison->pairing);

	char *unsettled = comparison->how.writes ? repl_delivery_finish(comparison->delivery) : NULL;

	if (unsettled != NULL)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("the row with key %s changed on the target of %s during a repair", unsettled,
					   route->table->label),
				errhint("Do not write to the table while it is reconciled."));
}

static void
compare_rows(Comparison *comparison, const Digest *digest, const bool *wanted)
{
	Route *route = comparison->route;
	RowReader reader = {count_source_row, route->flow->quarantine ? count_unreadable_row : NULL,
						.arg = comparison, .cells = comparison->sweep != NULL ? sweep_cells : NULL};
	ScanRequest request = comparison->how.scan;

	request.digest = digest;
	request.wanted = wanted;
	comparison->target_rows = comparison->equal_rows = comparison->found.rows;
	comparison->sieve = repl_sieve_create(route->layout, repl_window_memory());
	repl_route_scan_target(route, digest, wanted, hash_target_row, comparison);
	repl_route_scan(route, request, &reader);

	bool differs = comparison->equal_rows != Max(comparison->target_rows, comparison->found.rows);

	guard_rows(comparison, comparison->target_rows - comparison->found.rows);
	if (differs)
		repl_route_scan_target(route, digest, wanted, count_target_row, comparison);
	if (comparison->sweep != NULL)
		repl_sweep_flush(comparison->sweep);
	if (differs)
		write_differences(comparison);
}

static void
count_fetched_row(void *arg, const Row *row)
{
	count_row(arg, repl_change_between((Row *) row, NULL));
}

/* The latest word on a key takes the place of its rejects. */
static void
supersede_refused(const Route *route, List *keys)
{
	List *texts = NIL;

	foreach_item (Row, key, keys)
		texts = lappend(texts, repl_row_describe_key(route->layout, key));
	repl_rejects_supersede(route->table->id, texts, true);
}

static void
supersede_unreadable(void *arg, const Cell *cells)
{
	const Route *route = ((Comparison *) arg)->route;

	if (repl_table_keeps_deleted(route->table) &&
		route->source->methods->row_is_gone(route->source))
		return;
	repl_rejects_supersede(route->table->id,
						   list_make1(repl_transform_describe_key(route->transform, cells)), false);
}

static void
replace_reject(void *arg, const char *key, ErrorData *error)
{
	repl_rejects_supersede(((Comparison *) arg)->route->table->id, list_make1((char *) key), false);
	count_unreadable_row(arg, key, error);
}

static void
compare_candidates(Comparison *comparison)
{
	Route *route = comparison->route;
	MemoryContext caller = MemoryContextSwitchTo(comparison->candidate_context);
	Batch batch = repl_net_finish(comparison->candidates);
	List *keys = NIL;
	List *settled = NIL;

	for (int i = 0; i < batch.count; i++)
	{
		keys = lappend(keys, batch.changes[i].old_row);
		if (batch.changes[i].new_row != NULL || !repl_table_keeps_deleted(route->table))
			settled = lappend(settled, batch.changes[i].old_row);
		count_row(comparison, repl_change_between(NULL, batch.changes[i].new_row));
	}
	if (route->flow->quarantine && repl_rejects_exist(route->table->id))
		supersede_refused(route, settled);
	repl_outlet_remove_strays(route, keys);
	PushActiveSnapshot(GetLatestSnapshot());
	repl_route_fetch_target(route, keys, count_fetched_row, comparison);
	write_differences(comparison);
	PopActiveSnapshot();
	MemoryContextSwitchTo(caller);
	MemoryContextReset(comparison->candidate_context);
	comparison->candidates = NULL;
}

static void
add_candidate(Comparison *comparison, Change change)
{
	MemoryContext caller = MemoryContextSwitchTo(comparison->candidate_context);

	if (comparison->candidates == NULL)
		comparison->candidates = repl_net_create(comparison->route->layout);
	repl_net_overlay(comparison->candidates, &change);
	MemoryContextSwitchTo(caller);
	if (MemoryContextMemAllocated(comparison->candidate_context, true) > repl_window_memory() / 4)
		compare_candidates(comparison);
}

static void
add_present_row(void *arg, const Row *row)
{
	add_candidate(arg, repl_change_between(NULL, (Row *) row));
}

static void
add_gone_row(void *arg, const Row *row)
{
	add_candidate(arg, repl_change_between((Row *) row, NULL));
}

static void
compare_changes(Comparison *comparison)
{
	Route *route = comparison->route;
	bool quarantine = route->flow->quarantine;
	RowReader reader = {add_present_row, quarantine ? replace_reject : NULL, comparison,
						.gone = add_gone_row};

	if (quarantine && repl_rejects_exist(route->table->id))
		reader.cells = supersede_unreadable;
	comparison->how.guards_rows = false;
	comparison->candidate_context =
		repl_context_create(CurrentMemoryContext, "replication candidates");
	repl_route_scan(route, comparison->how.scan, &reader);
	if (comparison->candidates != NULL)
		compare_candidates(comparison);
}

static void
compare_table(Comparison *comparison)
{
	Route *route = comparison->route;
	Digest digest = {route->layout, HASH_RANGES};
	bool *unequal = palloc(HASH_RANGES);

	if (comparison->how.writes && !repl_table_keeps_deleted(route->table))
		repl_rejects_clear_until(route->table->id, comparison->how.time);
	else if (comparison->how.writes && repl_rejects_exist(route->table->id))
		comparison->sweep = repl_sweep_begin(route, comparison->how.time);
	if (comparison->how.writes)
		repl_outlet_remove_strays(route, NIL);
	if (comparison->sweep != NULL || !can_compare_hashes(route))
		compare_rows(comparison, NULL, NULL);
	else if (find_unequal_ranges(comparison, &digest, unequal))
		compare_rows(comparison, &digest, unequal);
}

Differences
repl_reconcile(Route *route, Reconciliation how)
{
	MemoryContext context = repl_context_create(CurrentMemoryContext, "replication reconcile");
	MemoryContext caller = MemoryContextSwitchTo(context);
	Comparison comparison = {
		.route = route, .how = how, .tally = repl_tally_create(route->layout, false)};

	if (how.scan.kind == SCAN_CHANGES)
		compare_changes(&comparison);
	else
		compare_table(&comparison);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return comparison.found;
}
