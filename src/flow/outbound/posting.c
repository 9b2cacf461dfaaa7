/*
 * posting.c
 *	  Turns one table's changes into records, for the outbox or as one part of a load.
 */
#include "postgres.h"

#include "access/xlog.h"

#include "change/chunk.h"
#include "flow/outbound/outbound.h"
#include "flow/quarantine.h"
#include "support/support.h"

#define CHUNK_BYTES (1024 * 1024)
#define NUMBERS_PER_RESERVATION 65536

struct Posting
{
	Route *route;
	Sink *sink;
	MemoryContext context; /* for what the next flush writes */
	MemoryContext scratch; /* for one change */
	StringInfoData chunk;  /* without data while it is empty */
	int64 count;
	List *removed; /* Rows, if the table remembers them */
	List *added;
	bool meets_rejects; /* of rows that a remote table refused */
	List *keys;			/* whose rejects the changes supersede */

	Parcel *part; /* NULL unless it is a load */
	int64 next_number;
};

/* The target sees these numbers before we commit, and a crash must not give them out again. */
static int64
reserve_durably(int64 count)
{
	int64 first = repl_outbox_reserve(count);

	XLogFlush(XactLastRecEnd);
	return first;
}

static void
begin_part(Posting *posting)
{
	Route *route = posting->route;
	bool is_first_load = repl_outlet_read(route->table->id)->state == OUTLET_LOADING;

	posting->next_number =
		is_first_load ? repl_outbox_reserve(1) : reserve_durably(NUMBERS_PER_RESERVATION);
	posting->part = palloc(sizeof(Parcel));
	*posting->part = (Parcel){
		.table = route->outlet,
		.number = posting->next_number,
		.is_part = true,
		.is_first_load = is_first_load,
	};
	posting->sink->methods->begin_parcel(posting->sink, posting->part);
}

Posting *
repl_posting_begin(Route *route, bool is_load)
{
	Posting *posting = palloc0(sizeof(Posting));

	posting->route = route;
	posting->sink = repl_flow_sink(route->flow);
	posting->context = repl_context_create(CurrentMemoryContext, "replication posting");
	posting->scratch = repl_context_create(CurrentMemoryContext, "replication record");
	if (is_load)
		begin_part(posting);
	posting->meets_rejects = !is_load && route->flow->quarantine &&
							 !repl_table_needs_every_change(route->table) &&
							 repl_rejects_exist(route->table->id);
	return posting;
}

static void
send_row(Posting *posting, const Row *row, Stamp stamp)
{
	MemoryContext caller = MemoryContextSwitchTo(posting->scratch);
	Record record = {.operation = OPERATION_LOAD, .stamp = stamp, .row = row};

	if (!posting->part->is_first_load)
	{
		record.operation = OPERATION_INSERT;
		record.sequence = posting->next_number++;
		if (++posting->count % NUMBERS_PER_RESERVATION == 0)
			posting->next_number = reserve_durably(NUMBERS_PER_RESERVATION);
	}
	posting->sink->methods->put(posting->sink, &record);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(posting->scratch);
}

static void
append_record(Posting *posting, Change change, Stamp stamp)
{
	const FlowTable *table = posting->route->table;
	const Row *row = change.new_row != NULL ? change.new_row : change.old_row;

	/* A queued change may predate the key, and would then stand for all kept rows that do. */
	if (row != NULL && table->target_kind == TARGET_REMOTE_TABLES && repl_table_retains_rows(table))
		repl_route_refuse_null_key(posting->route, row);
	if (posting->chunk.data == NULL)
		initStringInfo(&posting->chunk);
	repl_chunk_add(&posting->chunk, posting->route->layout, &change, stamp);
	posting->count++;
}

/*
 * An event replaces the row that has its key, as does a key that returns to a target which has kept
 * it.  On a remote table an update does that, or adds the row.
 */
static void
append_insert(Posting *posting, Row *row, Stamp stamp)
{
	const Route *route = posting->route;
	bool may_replace = route->table->target_kind == TARGET_REMOTE_TABLES &&
					   route->layout->nkeys > 0 &&
					   (repl_table_may_differ_in_keys(route->table) ||
						(route->table->reads_events && !route->transform->key_is_unique));

	append_record(posting, repl_change_between(may_replace ? row : NULL, row), stamp);
}

static void
append_records(Posting *posting, const Change *change, Stamp stamp)
{
	const Layout *layout = posting->route->layout;

	if (change->kind == CHANGE_INSERT)
		append_insert(posting, change->new_row, stamp);
	else if (change->kind != CHANGE_UPDATE)
		append_record(posting, *change, stamp);
	else if (layout->nkeys > 0 && repl_row_same_key(layout, change->old_row, change->new_row))
		append_record(posting,
					  posting->sink->ignores_old_rows
						  ? repl_change_between(change->new_row, change->new_row)
						  : *change,
					  stamp);
	else
	{
		if (!posting->route->table->ignores_deletes || layout->nkeys == 0)
			append_record(posting, repl_change_between(change->old_row, NULL), stamp);
		append_insert(posting, change->new_row, stamp);
	}
}

static List *
add_copy(const Posting *posting, List *rows, const Row *row)
{
	return row == NULL ? rows : lappend(rows, repl_row_copy(posting->route->layout, row));
}

void
repl_posting_add(Posting *posting, const Change *change, Stamp stamp)
{
	MemoryContext caller = MemoryContextSwitchTo(posting->context);
	bool remembers = repl_table_remembers_rows(posting->route->table);

	if (posting->part != NULL)
		send_row(posting, change->new_row, stamp);
	else
		append_records(posting, change, stamp);
	if (posting->meets_rejects)
		posting->keys = repl_quarantine_add_superseded(posting->keys, posting->route, change);
	if (remembers)
	{
		posting->removed = add_copy(posting, posting->removed, change->old_row);
		posting->added = add_copy(posting, posting->added, change->new_row);
	}
	MemoryContextSwitchTo(caller);
	if (posting->chunk.len >= Min(CHUNK_BYTES, posting->sink->parcel_bytes) ||
		(remembers && repl_posting_memory(posting) > 4 * (Size) CHUNK_BYTES))
		repl_posting_flush(posting);
}

Size
repl_posting_memory(const Posting *posting)
{
	return MemoryContextMemAllocated(posting->context, false);
}

void
repl_posting_flush(Posting *posting)
{
	MemoryContext caller = MemoryContextSwitchTo(posting->context);
	const Route *route = posting->route;

	if (posting->chunk.data != NULL)
	{
		repl_outbox_put(route->table->id, posting->count, (bytea *) posting->chunk.data);
		posting->chunk = (StringInfoData){0};
		posting->count = 0;
	}
	repl_sent_rows_change(route->table->id, route->layout, posting->removed, posting->added);
	if (posting->keys != NIL)
		repl_rejects_supersede(route->table->id, posting->keys, true);
	posting->removed = posting->added = posting->keys = NIL;
	MemoryContextSwitchTo(caller);
	MemoryContextReset(posting->context);
}

void
repl_posting_finish(Posting *posting)
{
	repl_posting_flush(posting);
	if (posting->part == NULL)
		return;
	posting->sink->methods->end_parcel(posting->sink);
	posting->sink->methods->commit(posting->sink);
}
