/*
 * ledger.c
 *	  Keeps an append table without a key from taking back a row that it never got.
 *
 * Only its values tie a delete to a row there.  Before a reconcile they may differ from the
 * target's, since DDL or a gap has changed the row unseen.  So we count how often the target has
 * each image that the queue removes.  A row that lacks only new columns is taken back as the target
 * has it; any other is left to the reconcile.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/hsearch.h"
#include "utils/snapmgr.h"

#include "change/chunk.h"
#include "change/tally.h"
#include "flow/delivery.h"
#include "flow/ledger.h"
#include "flow/modes.h"
#include "support/options.h"
#include "support/support.h"

typedef struct Account
{
	uint64 image; /* hash key */
	int64 rows;

	/* A trigger may log a removal before the addition that it undoes, within one transaction. */
	int64 early_removals;
	uint64 transaction;
} Account;

struct Ledger
{
	Route *route;
	Layout doubts;
	MemoryContext context; /* of the accounts */
	HTAB *accounts;
	int64 last_chunk; /* that they are for */
};

static bool
needs_ledger(const Route *route)
{
	const FlowTable *table = route->table;

	return table->write_mode == WRITE_APPEND && route->layout->nkeys == 0 &&
		   route->outlet == NULL && table->load_type != LOAD_DELTA_ONLY && !table->reads_events &&
		   (table->progress.phase == PHASE_PENDING || table->progress.phase == PHASE_SYNCING);
}

Ledger *
repl_ledger_create(Route *route)
{
	if (!needs_ledger(route))
		return NULL;

	Ledger *ledger = palloc(sizeof(Ledger));

	*ledger = (Ledger){route, repl_route_layout_without(route, DOUBT_ADDED),
					   .context = repl_context_create(CurrentMemoryContext, "replication ledger")};
	return ledger;
}

bool
repl_ledger_covers(const Ledger *ledger, QueueCursor cursor)
{
	return cursor.chunk <= ledger->last_chunk;
}

/* Takes the row back to before its newest column.  False if it has no value in a new one. */
static bool
blank_newest_column(const Ledger *ledger, Row *row)
{
	for (int i = ledger->doubts.ncolumns - 1; i >= 0; i--)
		if (ledger->doubts.columns[i].doubt == DOUBT_ADDED && !row->nulls[i])
		{
			row->nulls[i] = true;
			return true;
		}
	return false;
}

static Account *
account_of(const Ledger *ledger, const Row *row, HASHACTION action)
{
	uint64 image = repl_row_hash_image(ledger->route->layout, row);
	bool found;
	Account *account = hash_search(ledger->accounts, &image, action, &found);

	if (account != NULL && !found)
		*account = (Account){.image = image};
	return account;
}

static void
open_accounts(void *arg, const Change *change, Stamp stamp)
{
	const Ledger *ledger = arg;

	if (change->old_row == NULL)
		return;

	Row *row = repl_row_copy(ledger->route->layout, change->old_row);

	do
		account_of(ledger, row, HASH_ENTER);
	while (blank_newest_column(ledger, row));
}

static void
pass_over_gap(void *arg, const char *cause, Stamp stamp)
{
}

static void
count_stored_row(void *arg, const Row *row)
{
	const Ledger *ledger = arg;
	Account *account = account_of(ledger, row, HASH_FIND);

	if (account != NULL)
		account->rows += repl_mode_is_marked_deleted(ledger->route->layout, row) ? -1 : 1;
}

/* Read as a mirror, the target yields all its rows without sorting them. */
static void
scan_stored_rows(const Route *route, RowCallback callback, void *arg)
{
	Target all = route->target;

	all.mode = WRITE_MIRROR;
	PushActiveSnapshot(GetLatestSnapshot());
	repl_target_scan(&all, &route->stored, NULL, NULL, callback, arg);
	PopActiveSnapshot();
}

void
repl_ledger_open(Ledger *ledger, QueueCursor cursor)
{
	Route *route = ledger->route;
	MemoryContext scratch = repl_context_create(CurrentMemoryContext, "replication queue");
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	HASHCTL control = {
		.keysize = sizeof(uint64), .entrysize = sizeof(Account), .hcxt = ledger->context};
	bytea *chunk;

	MemoryContextReset(ledger->context);
	ledger->accounts =
		hash_create("replication accounts", 256, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	cursor.chunk--;
	while ((chunk = repl_queue_next(&cursor)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		repl_chunk_read(chunk, route->layout, open_accounts, pass_over_gap, ledger);
		ledger->last_chunk = cursor.chunk;
		MemoryContextReset(scratch);
		if (MemoryContextMemAllocated(ledger->context, true) > repl_window_memory())
			break;
	}
	if (hash_get_num_entries(ledger->accounts) > 0)
		scan_stored_rows(route, count_stored_row, ledger);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

/* The row as the target has it, or NULL. */
static Row *
post_removal(const Ledger *ledger, const Row *old_row, Stamp stamp)
{
	Row *row = repl_row_copy(ledger->route->layout, old_row);
	Account *account;

	do
	{
		account = account_of(ledger, row, HASH_ENTER);
		if (account->rows > 0)
		{
			account->rows--;
			return row;
		}
	} while (blank_newest_column(ledger, row));

	account = account_of(ledger, old_row, HASH_ENTER);
	if (account->transaction != stamp.transaction)
		account->early_removals = 0;
	account->transaction = stamp.transaction;
	account->early_removals++;
	return NULL;
}

static Row *
post_addition(const Ledger *ledger, Row *row, Stamp stamp)
{
	Account *account = account_of(ledger, row, HASH_FIND);

	if (account == NULL)
		return row;
	if (account->early_removals > 0 && account->transaction == stamp.transaction)
	{
		account->early_removals--;
		return NULL;
	}
	account->rows++;
	return row;
}

static void
post_truncation(const Ledger *ledger)
{
	HASH_SEQ_STATUS scan;
	Account *account;

	hash_seq_init(&scan, ledger->accounts);
	while ((account = hash_seq_search(&scan)) != NULL)
		*account = (Account){.image = account->image};
}

bool
repl_ledger_post(Ledger *ledger, Change *change, Stamp stamp)
{
	if (change->new_row == NULL && ledger->route->table->ignores_deletes)
		return true;
	if (change->kind == CHANGE_TRUNCATE)
	{
		post_truncation(ledger);
		return true;
	}

	/* What is left of an update keeps that kind, since a delete might be ignored. */
	if (change->old_row != NULL)
		change->old_row = post_removal(ledger, change->old_row, stamp);
	if (change->new_row != NULL)
		change->new_row = post_addition(ledger, change->new_row, stamp);
	return change->old_row != NULL || change->new_row != NULL;
}

typedef struct Settlement
{
	Route *route;
	Tally *tally;
	Delivery *delivery;
	TimestampTz time;
} Settlement;

static void
tally_stored_row(void *arg, const Row *row)
{
	Settlement *settlement = arg;
	Row *image = (Row *) row;
	Change undoing = repl_mode_is_marked_deleted(settlement->route->layout, row)
						 ? repl_change_between(NULL, image)
						 : repl_change_between(image, NULL);

	repl_tally_add(settlement->tally, &undoing);
	if (repl_tally_memory(settlement->tally) > repl_window_memory())
		repl_tally_spill(settlement->tally);
}

static void
make_up_for_delete(void *arg, const Change *change)
{
	const Settlement *settlement = arg;

	if (change->kind == CHANGE_INSERT)
		repl_delivery_put(settlement->delivery, change, settlement->time);
}

void
repl_ledger_settle(Route *route, TimestampTz time)
{
	if (!needs_ledger(route) || !repl_route_has_rewritten_column(route))
		return;

	Settlement settlement = {route, repl_tally_create(route->layout, false),
							 repl_delivery_begin(route, DELIVER_DIFFERENCES), time};

	scan_stored_rows(route, tally_stored_row, &settlement);
	repl_tally_drain(settlement.tally, &(TallyOutput){make_up_for_delete, NULL, &settlement},
					 repl_window_memory_kb);
	repl_delivery_finish(settlement.delivery);
}
