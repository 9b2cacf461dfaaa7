/*
 * parcels.c
 *	  Hands sealed parcels to a sink.
 *
 * All that a parcel needs is in the catalog, so it can be shipped after its table has changed, or
 * has left the flow.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "change/chunk.h"
#include "flow/outbound/outbound.h"
#include "support/support.h"

typedef struct Shipment
{
	Sink *sink;
	Row *no_row;
	int64 sequence;
} Shipment;

static void
put_record(void *arg, const Change *change, Stamp stamp)
{
	static const Operation operations[] = {
		[CHANGE_INSERT] = OPERATION_INSERT,
		[CHANGE_UPDATE] = OPERATION_UPDATE,
		[CHANGE_DELETE] = OPERATION_DELETE,
		[CHANGE_TRUNCATE] = OPERATION_TRUNCATE,
	};
	Shipment *shipment = arg;
	const Row *row = change->new_row != NULL ? change->new_row : change->old_row;

	shipment->sink->methods->put(shipment->sink,
								 &(Record){operations[change->kind], shipment->sequence++, stamp,
										   row != NULL ? row : shipment->no_row,
										   change->kind == CHANGE_UPDATE ? change->old_row : NULL});
}

static int64
put_records(Sink *sink, const SinkTable *table, const ParcelBounds *bounds)
{
	Shipment shipment = {sink, repl_row_create(table->layout), 0};
	MemoryContext scratch = repl_context_create(CurrentMemoryContext, "replication records");
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	int64 number = 0;
	int64 bytes = 0;
	bytea *records;

	while ((records = repl_outbox_next_records(table->id, bounds, &number)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		shipment.sequence = number;
		bytes += VARSIZE(records);
		repl_chunk_read(records, table->layout, put_record, NULL, &shipment);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	return bytes;
}

/* What the target refused of a parcel that a reload is about to replace. */
static struct
{
	int64 count;
	MemoryContext context;
	char *first;
} refused;

static void
leave_out(const SinkTable *table, const Row *row, ErrorData *error)
{
	if (refused.count++ == 0)
		refused.first = MemoryContextStrdup(
			refused.context,
			psprintf("key %s: %s", repl_row_describe_key(table->layout, row), error->message));
}

static int64
ship(Sink *sink, Outlet *outlet, const ParcelBounds *bounds)
{
	const char *layout = bounds->layout != NULL ? bounds->layout : outlet->layout;
	Parcel parcel = {.table = &outlet->table, .number = bounds->first, .previous = outlet->shipped};
	ErrorContextCallback frame;
	int64 bytes = 0;

	outlet->table.layout = repl_layout_from_text(layout, layout);
	outlet->table.description = repl_description_parse(outlet->description);
	if (strcmp(layout, outlet->layout) != 0)
		parcel.before = repl_layout_from_text(outlet->layout, layout);

	sink->config.blame(&frame, &outlet->table);
	if (sink->methods->begin_parcel(sink, &parcel))
	{
		bytes = put_records(sink, &outlet->table, bounds);
		sink->methods->end_parcel(sink);
	}
	repl_route_unblame(&frame);
	repl_outbox_delete(outlet->table.id, bounds);
	repl_outlet_store_shipped(outlet->table.id, bounds->first, bounds->layout);
	return bytes;
}

/* No projection can reach the outbox, so such a record would stop its table for good. */
static int64
ship_before_reload(const Flow *flow, Outlet *outlet, const ParcelBounds *bounds)
{
	Sink *sink = repl_flow_sink(flow);

	refused.count = 0;
	refused.context = CurrentMemoryContext;
	sink->config.reject = leave_out;

	int64 bytes = ship(sink, outlet, bounds);

	sink->config.reject = NULL;
	if (refused.count > 0)
		repl_event(flow, outlet->label, "gap",
				   psprintf("a reload stands for the records that the target refused (" INT64_FORMAT
							"), the first with %s",
							refused.count, refused.first));
	return bytes;
}

int64
repl_parcel_ship(const Flow *flow, int table, bool reload_follows)
{
	MemoryContext context = repl_context_create(CurrentMemoryContext, "replication parcel");
	MemoryContext caller = MemoryContextSwitchTo(context);
	Outlet *outlet = repl_outlet_read(table);
	ParcelBounds bounds;
	int64 bytes = -1;

	if (repl_outbox_next_parcel(table, outlet->shipped, &bounds))
		bytes = reload_follows && !flow->quarantine ? ship_before_reload(flow, outlet, &bounds)
													: ship(repl_flow_sink(flow), outlet, &bounds);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return bytes;
}
