/*
 * net.c
 *	  Folds changes that come in order into one change per row.
 *
 * A row is followed through its key changes: old_row keeps the key under which the target knows
 * it, so values that the source never sent can still be taken from there.  A delete and a later
 * insert of the same key stay two changes, as they are two rows.
 *
 * A statement over many rows often meets them in key order.  No key can have come before as long
 * as that lasts, so the rows are indexed only when it ends.
 */
#include "postgres.h"

#include "change/net.h"

#define FIRST_CAPACITY 16

struct Net
{
	MemoryContext context;
	const Layout *layout;
	Change *changes;
	int count;
	int capacity;
	struct live_hash *live; /* the rows that exist now, by their present key; or NULL so far */
	uint64 last_rank;		/* until then */
};

typedef struct LiveRow
{
	const Row *row;
	uint32 hash;
	uint32 change : 31;
	uint32 status : 1;
} LiveRow;

#define NET_OF(table) ((Net *) (table)->private_data)

#define SH_PREFIX live
#define SH_ELEMENT_TYPE LiveRow
#define SH_KEY_TYPE const Row *
#define SH_KEY row
#define SH_HASH_KEY(table, key) ((uint32) repl_row_hash_key(NET_OF(table)->layout, key))
#define SH_EQUAL(table, a, b) repl_row_same_key(NET_OF(table)->layout, a, b)
#define SH_STORE_HASH
#define SH_GET_HASH(table, entry) (entry)->hash
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

Net *
repl_net_create(const Layout *layout)
{
	Net *net = palloc0(sizeof(Net));

	net->context = CurrentMemoryContext;
	net->layout = layout;
	net->capacity = FIRST_CAPACITY;
	net->changes = palloc(net->capacity * sizeof(Change));
	return net;
}

static Row *
keep_row(Net *net, const Row *row)
{
	MemoryContext caller = MemoryContextSwitchTo(net->context);
	Row *copy = row == NULL ? NULL : repl_row_copy(net->layout, row);

	MemoryContextSwitchTo(caller);
	return copy;
}

static int
push_change(Net *net, Row *old_row, Row *new_row)
{
	if (net->count == net->capacity)
	{
		net->capacity *= 2;
		net->changes = repalloc_huge(net->changes, net->capacity * sizeof(Change));
	}
	net->changes[net->count] = (Change){.old_row = old_row, .new_row = new_row};
	return net->count++;
}

/* Gives a change its latest row, which takes what it leaves unchanged from the one before. */
static void
supersede(Net *net, Change *change, const Row *latest)
{
	Row *earlier = change->new_row;

	if (latest != NULL && latest->unchanged != NULL)
	{
		Row *merged = repl_row_copy(net->layout, latest);
		bool partial = false;

		for (int i = 0; i < net->layout->ncolumns; i++)
		{
			if (!latest->unchanged[i])
				continue;
			merged->values[i] = earlier->values[i];
			merged->nulls[i] = earlier->nulls[i];
			merged->unchanged[i] = earlier->unchanged != NULL && earlier->unchanged[i];
			partial |= merged->unchanged[i];
		}
		if (!partial)
			merged->unchanged = NULL;
		latest = merged;
	}
	change->new_row = keep_row(net, latest);
	if (earlier != change->old_row)
		pfree(earlier);
}

static void
set_live(Net *net, int position)
{
	bool found;
	LiveRow *live = live_insert(net->live, net->changes[position].new_row, &found);

	live->row = net->changes[position].new_row;
	live->change = position;
}

static void
index_rows(Net *net)
{
	net->live = live_create(net->context, Max(net->count, FIRST_CAPACITY), net);
	for (int i = 0; i < net->count; i++)
		if (net->changes[i].new_row != NULL)
			set_live(net, i);
}

/* For the first change to a row, if that leaves its key alone. */
static int
push_first(Net *net, const Change *change)
{
	if (change->kind == CHANGE_DELETE)
		return push_change(net, keep_row(net, change->old_row), NULL);

	Row *row = keep_row(net, change->new_row);

	return push_change(net, change->kind == CHANGE_UPDATE ? row : NULL, row);
}

static bool
ascends(Net *net, const Row *row)
{
	uint64 former = net->last_rank;

	net->last_rank = repl_row_rank_key(net->layout, row);
	return net->count == 0 || net->last_rank > former;
}

/* An insert, or an update that leaves the key alone. */
static void
put_row(Net *net, const Change *change)
{
	bool found;
	LiveRow *live = live_insert(net->live, change->new_row, &found);

	if (found)
		supersede(net, &net->changes[live->change], change->new_row);
	else
		live->change = push_first(net, change);
	live->row = net->changes[live->change].new_row;
}

/* A delete, or an update of the key. */
static void
move_row(Net *net, const Change *change)
{
	LiveRow *live = live_lookup(net->live, change->old_row);
	int position;

	if (live == NULL)
		position = push_change(net, keep_row(net, change->old_row), keep_row(net, change->new_row));
	else
	{
		position = live->change;
		live_delete_item(net->live, live);
		supersede(net, &net->changes[position], change->new_row);
	}
	if (change->new_row != NULL)
		set_live(net, position);
}

void
repl_net_add(Net *net, const Change *change)
{
	bool is_delete = change->kind == CHANGE_DELETE;
	bool keeps_key =
		change->kind == CHANGE_INSERT || change->old_row == change->new_row ||
		(!is_delete && repl_row_same_key(net->layout, change->old_row, change->new_row));

	if (net->live == NULL && (keeps_key || is_delete) &&
		ascends(net, is_delete ? change->old_row : change->new_row))
	{
		push_first(net, change);
		return;
	}
	if (net->live == NULL)
		index_rows(net);
	if (keeps_key)
		put_row(net, change);
	else
		move_row(net, change);
}

static void
overlay_key(Net *net, const Row *key, const Row *row)
{
	bool found;
	LiveRow *live = live_insert(net->live, key, &found);

	if (found)
	{
		if (net->changes[live->change].new_row == NULL)
			net->changes[live->change].new_row = keep_row(net, row);
		else
			supersede(net, &net->changes[live->change], row);
		return;
	}

	Row *kept = keep_row(net, key);

	live->row = kept;
	live->change = push_change(net, kept, row == NULL ? NULL : kept);
}

void
repl_net_overlay(Net *net, const Change *change)
{
	if (net->live == NULL)
		index_rows(net);
	if (change->new_row == NULL ||
		(change->old_row != NULL &&
		 !repl_row_same_key(net->layout, change->old_row, change->new_row)))
		overlay_key(net, change->old_row, NULL);
	if (change->new_row != NULL)
		overlay_key(net, change->new_row, change->new_row);
}

void
repl_net_append(Net *net, const Change *change)
{
	push_change(net, keep_row(net, change->old_row), keep_row(net, change->new_row));
}

Batch
repl_net_finish(Net *net)
{
	Batch batch = {.changes = net->changes};

	for (int i = 0; i < net->count; i++)
		if (net->changes[i].old_row != NULL || net->changes[i].new_row != NULL)
			batch.changes[batch.count++] =
				repl_change_between(net->changes[i].old_row, net->changes[i].new_row);
	return batch;
}
