/*
 * backlog.c
 *	  Lets a remote table's unshipped changes wait through its reconcile.
 *
 * They must go before the differences, if the table retains rows.  But foreign keys may accept them
 * only together with other tables' changes, which wait until the table has joined the stream.  So
 * they stay in the outbox, and the reconcile sees the target as they will leave it.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "change/chunk.h"
#include "change/pile.h"
#include "change/tally.h"
#include "flow/outbound/outbound.h"
#include "support/options.h"
#include "support/support.h"

/* The first parcels, up to the last whose values the present layout may not hold. */
typedef struct Outdated
{
	const Route *route;
	int parcels;
	bool has_other_key;
} Outdated;

/* The target's rows and the backlog, which are summed by key or else by whole images. */
typedef struct Forecast
{
	const Layout *layout;
	Pile *versions; /* of each key, from the latest change to the target's row */
	uint64 age;
	Tally *images;
	bool is_truncated;
	RowCallback callback;
	void *arg;
} Forecast;

/* Where the present layout has the column, as a chunk is read; or -1. */
static int
present_place(const Layout *now, const LayoutColumn *column)
{
	for (int i = 0; i < now->ncolumns; i++)
		if (now->columns[i].source_id == 0 ? strcmp(now->columns[i].name, column->name) == 0
										   : now->columns[i].source_id == column->source_id)
			return i;
	return -1;
}

static bool
keeps_values(const Layout *now, const Layout *before)
{
	for (int i = 0; i < before->ncolumns; i++)
	{
		int place = present_place(now, &before->columns[i]);

		if (place < 0 || now->columns[place].type != before->columns[i].type ||
			now->columns[place].typmod != before->columns[i].typmod)
			return false;
	}
	return true;
}

static bool
keeps_key(const Layout *now, const Layout *before)
{
	for (int i = 0; i < before->nkeys; i++)
		if (!repl_layout_is_key(now, present_place(now, &before->columns[before->keys[i]])))
			return false;
	return before->nkeys == now->nkeys;
}

static Outdated
find_outdated(const Route *route)
{
	Outlet *outlet = repl_outlet_read(route->table->id);
	const char *layout = outlet->layout;
	ParcelBounds bounds = {.last = outlet->shipped};
	Outdated outdated = {.route = route};

	for (int count = 1; repl_outbox_next_parcel(route->table->id, bounds.last, &bounds); count++)
	{
		layout = bounds.layout != NULL ? bounds.layout : layout;

		const Layout *before = repl_layout_from_text(layout, outlet->latest_layout);
		bool has_other_key = !keeps_key(route->layout, before);

		if (has_other_key || !keeps_values(route->layout, before))
			outdated.parcels = count;
		outdated.has_other_key |= has_other_key;
	}
	return outdated;
}

/* A row that is refused on its own may be accepted later, so it does not go into quarantine. */
static void
ship_outdated(void *arg)
{
	const Outdated *outdated = arg;
	const Route *route = outdated->route;
	Sink *sink = repl_flow_sink(route->flow);

	sink->config.reject = NULL;
	for (int i = 0; i < outdated->parcels; i++)
		repl_parcel_ship(route->flow, route->table->id, false);
	sink->methods->commit(sink);
}

/* Outdated parcels go ahead if they can, and are else read like the queue. */
void
repl_backlog_hold(Route *route)
{
	Outdated outdated = find_outdated(route);

	if (outdated.parcels > 0)
	{
		ErrorData *error = repl_attempt(ship_outdated, &outdated);

		if (error != NULL &&
			(outdated.has_other_key || !repl_error_is_about_data(error->sqlerrcode)))
			ReThrowError(error);
		if (error != NULL)
		{
			repl_route_take_blame();
			repl_event(
				route->flow, route->table->label, "schema change",
				"earlier changes must wait for other tables, and so get only the present columns");
		}
		repl_flow_close_sink(route->flow);
	}
	repl_outbox_renew_layouts(route->table->id);
}

static void
add_version(Forecast *forecast, const Row *row, uint64 age, int count)
{
	repl_pile_add(forecast->versions, (Image){repl_row_hash_key(forecast->layout, row), age, count,
											  unconstify(Row *, row)});
	if (repl_pile_memory(forecast->versions) > repl_window_memory())
		repl_pile_spill(forecast->versions);
}

static void
add_image(Forecast *forecast, const Change *change)
{
	repl_tally_add(forecast->images, change);
	if (repl_tally_memory(forecast->images) > repl_window_memory())
		repl_tally_spill(forecast->images);
}

static void
add_record(void *arg, const Change *change, Stamp stamp)
{
	Forecast *forecast = arg;

	if (change->kind == CHANGE_TRUNCATE)
	{
		repl_pile_reset(forecast->versions);
		repl_tally_reset(forecast->images);
		forecast->is_truncated = true;
	}
	else if (forecast->layout->nkeys == 0)
		add_image(forecast, change);
	else if (change->new_row != NULL)
		add_version(forecast, change->new_row, --forecast->age, 1);
	else
		add_version(forecast, change->old_row, --forecast->age, -1);
}

static void
add_target_row(void *arg, const Row *row)
{
	Forecast *forecast = arg;

	if (forecast->layout->nkeys == 0)
		add_image(forecast, &(Change){CHANGE_INSERT, .new_row = unconstify(Row *, row)});
	else
		add_version(forecast, row, PG_UINT64_MAX, 1);
}

/* Returns whether there are any. */
static bool
add_records(Forecast *forecast, int table)
{
	MemoryContext scratch = repl_context_create(CurrentMemoryContext, "replication records");
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	int64 number = 0;
	bytea *records;

	while ((records = repl_outbox_next_records(
				table, &(ParcelBounds){.first = 1, .last = PG_INT64_MAX}, &number)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		repl_chunk_read(records, forecast->layout, add_record, NULL, forecast);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	return number != 0;
}

static bool
has_key_of(const Layout *layout, List *rows, const Row *row)
{
	foreach_item (Row, other, rows)
		if (repl_row_same_key(layout, other, row))
			return true;
	return false;
}

static void
give_latest_versions(const Forecast *forecast)
{
	MemoryContext group = repl_context_create(CurrentMemoryContext, "replication versions");
	MemoryContext caller = MemoryContextSwitchTo(group);
	List *changed = NIL; /* a Row for each key of one hash */
	uint64 hash = 0;
	const Image *next;

	while ((next = repl_pile_peek(forecast->versions)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		if (next->key_rank != hash)
		{
			changed = NIL;
			MemoryContextReset(group);
		}
		hash = next->key_rank;

		Image version = repl_pile_take(forecast->versions);
		bool is_latest = !has_key_of(forecast->layout, changed, version.row);

		MemoryContextSwitchTo(caller);
		if (is_latest && version.count > 0)
			forecast->callback(forecast->arg, version.row);
		MemoryContextSwitchTo(group);
		if (is_latest && version.image_hash != PG_UINT64_MAX)
			changed = lappend(changed, version.row);
		else
			repl_pile_release(forecast->versions, version.row);
	}
	MemoryContextSwitchTo(caller);
	repl_pile_reset(forecast->versions);
}

static void
give_image(void *arg, const Change *change)
{
	const Forecast *forecast = arg;

	if (change->kind == CHANGE_INSERT)
		forecast->callback(forecast->arg, change->new_row);
}

void
repl_backlog_scan(Route *route, RowCallback callback, void *arg)
{
	Sink *sink = repl_flow_sink(route->flow);
	Forecast forecast = {route->layout,		   repl_pile_create(route->layout),
						 PG_UINT64_MAX,		   repl_tally_create(route->layout, false),
						 .callback = callback, .arg = arg};

	if (!add_records(&forecast, route->table->id))
	{
		sink->methods->scan(sink, route->outlet, NIL, callback, arg);
		return;
	}
	if (!forecast.is_truncated)
		sink->methods->scan(sink, route->outlet, NIL, add_target_row, &forecast);
	give_latest_versions(&forecast);
	repl_tally_drain(forecast.images, &(TallyOutput){give_image, .arg = &forecast},
					 repl_window_memory_kb);
}
