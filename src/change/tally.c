/*
 * tally.c
 *	  Sums signed row images that come in any order, and yields what does not cancel.
 *
 * Images are sorted by their key and then by the hash of the whole image.  Equal images are then
 * neighbours, so however often a key changed, only the few images that survive are held at once.
 * Bytes decide what is equal, but for a row's basis, which counts as a part of the image's hash.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "change/pile.h"
#include "change/tally.h"
#include "support/support.h"

struct Tally
{
	const Layout *layout;
	bool of_changes;
	Pile *images;
	bool has_removals;
	Pile *inserts;		 /* while draining: those that must wait for the removals */
	MemoryContext group; /* likewise: for the images of one rank */
};

typedef struct Drain
{
	Tally *tally;
	const TallyOutput *output;
	Size memory;
	uint64 rank;
	List *survivors; /* of Image */
	List *added;	 /* of Row */
} Drain;

Tally *
repl_tally_create(const Layout *layout, bool of_changes)
{
	Tally *tally = palloc0(sizeof(Tally));

	tally->layout = layout;
	tally->of_changes = of_changes;
	tally->images = repl_pile_create(layout);
	tally->inserts = repl_pile_create(layout);
	tally->group = repl_context_create(CurrentMemoryContext, "replication tally group");
	return tally;
}

static void
add_image(Tally *tally, Row *row, int count)
{
	uint64 hash = repl_row_hash_image(tally->layout, row) + (tally->of_changes ? row->basis : 0);
	uint64 rank = tally->layout->nkeys > 0 ? repl_row_rank_key(tally->layout, row) : hash;
	Image image = {rank, hash, count, row};

	/* Rows that change again and again would otherwise fill the pile with their versions. */
	if (count < 0 && tally->of_changes && repl_pile_cancel(tally->images, image))
		return;
	repl_pile_add(tally->images, image);
	tally->has_removals |= count < 0;
}

void
repl_tally_add(Tally *tally, const Change *change)
{
	if (change->old_row != NULL)
		add_image(tally, change->old_row, -1);
	if (change->new_row != NULL)
		add_image(tally, change->new_row, 1);
}

Size
repl_tally_memory(const Tally *tally)
{
	return repl_pile_memory(tally->images);
}

void
repl_tally_spill(Tally *tally)
{
	repl_pile_spill(tally->images);
}

static inline bool
same_key(const Drain *drain, const Row *a, const Row *b)
{
	return drain->tally->layout->nkeys > 0 && repl_row_same_key(drain->tally->layout, a, b);
}

static void
emit_inserts(const TallyOutput *output, Image image)
{
	for (; image.count > 0; image.count--)
		repl_tally_emit(output, NULL, image.row);
}

static void
keep_inserts(const Drain *drain, Image image)
{
	repl_pile_add(drain->tally->inserts, image);
	if (repl_pile_memory(drain->tally->inserts) > drain->memory / 2)
		repl_pile_spill(drain->tally->inserts);
}

static bool
loses_rows(const Drain *drain, const Row *key)
{
	int64 balance = 0;

	foreach_item (Image, image, drain->survivors)
		if (same_key(drain, image->row, key))
			balance += image->count;
	return balance < 0;
}

/*
 * Takes one of the added rows that have this key, if there is one.  A key's deletes come before its
 * updates, since a target may not tell an updated row from one that is still to go.
 */
static Row *
take_successor(const Drain *drain, const Row *removed)
{
	if (list_length(drain->survivors) > 2 && loses_rows(drain, removed))
		return NULL;
	foreach_item (Image, image, drain->survivors)
	{
		if (image->count > 0 && same_key(drain, image->row, removed))
		{
			image->count--;
			return image->row;
		}
	}
	return NULL;
}

static void
end_group(Drain *drain)
{
	foreach_item (Image, image, drain->survivors)
		for (; image->count < 0; image->count++)
			repl_tally_emit(drain->output, image->row, take_successor(drain, image->row));
	foreach_item (Image, image, drain->survivors)
	{
		if (image->count > 0 && drain->tally->has_removals)
			keep_inserts(drain, *image);
		else
			emit_inserts(drain->output, *image);
	}
	drain->survivors = drain->added = NIL;
	MemoryContextReset(drain->tally->group);
}

static bool
is_duplicate(Drain *drain, Row *row)
{
	foreach_item (Row, other, drain->added)
	{
		if (same_key(drain, other, row))
		{
			drain->output->duplicate(drain->output->arg, row);
			return true;
		}
	}
	drain->added = lappend(drain->added, repl_row_copy(drain->tally->layout, row));
	return false;
}

/* Returns false if the image's row is not needed any more. */
static bool
count_image(Drain *drain, const Image *image)
{
	const Layout *layout = drain->tally->layout;

	if (image->count > 0 && drain->output->duplicate != NULL && layout->nkeys > 0 &&
		is_duplicate(drain, image->row))
		return false;

	for (int i = list_length(drain->survivors) - 1; i >= 0; i--)
	{
		Image *other = list_nth(drain->survivors, i);

		if (other->image_hash != image->image_hash)
			break;
		if (!repl_row_same_image(layout, other->row, image->row))
			continue;
		other->count += image->count;
		if (other->count == 0)
		{
			drain->survivors = list_delete_nth_cell(drain->survivors, i);
			repl_pile_release(drain->tally->images, other->row);
			pfree(other);
		}
		return false;
	}
	drain->survivors =
		lappend(drain->survivors, memcpy(palloc(sizeof(Image)), image, sizeof(Image)));
	return true;
}

void
repl_tally_drain(Tally *tally, const TallyOutput *output, int kilobytes)
{
	Drain drain = {.tally = tally, .output = output, .memory = (Size) kilobytes * 1024};
	MemoryContext caller = MemoryContextSwitchTo(tally->group);
	const Image *next;

	while ((next = repl_pile_peek(tally->images)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		if (next->key_rank != drain.rank)
			end_group(&drain);
		drain.rank = next->key_rank;

		Image image = repl_pile_take(tally->images);

		if (!count_image(&drain, &image))
			repl_pile_release(tally->images, image.row);
	}
	end_group(&drain);
	repl_pile_reset(tally->images);

	while (repl_pile_peek(tally->inserts) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		emit_inserts(output, repl_pile_take(tally->inserts));
		MemoryContextReset(tally->group);
	}
	MemoryContextSwitchTo(caller);
	repl_tally_reset(tally);
}

void
repl_tally_reset(Tally *tally)
{
	repl_pile_reset(tally->images);
	repl_pile_reset(tally->inserts);
	tally->has_removals = false;
}
