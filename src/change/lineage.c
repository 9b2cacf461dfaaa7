/*
 * lineage.c
 *	  Follows rows through their changes of key, which a tally takes for a delete and an insert.
 *
 * Each update links the hash of one image to that of the next, so the links lead from a removed
 * image to the row's last, in whatever order they came.  They only decide which of the tally's
 * images pair up, so a wrong link cannot change the values that the table ends with.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "change/lineage.h"
#include "change/pile.h"
#include "support/support.h"

#define FIRST_CAPACITY 16

typedef struct Link
{
	uint64 from;
	uint64 to;
	Size followed; /* in the first with this "from": how many of them are used up */
} Link;

struct Lineage
{
	const Layout *layout;
	int kilobytes;
	Link *links;
	Size count;
	Size capacity;
	bool has_moves; /* some update has changed a key */
	bool has_given_up;

	/* While draining */
	Pile *images; /* ranked by the hash of the last image, removals first */
	Pile *inserts;
	MemoryContext scratch;
};

#define ST_SORT sort_links
#define ST_ELEMENT_TYPE Link
#define ST_COMPARE(a, b) (((a)->from > (b)->from) - ((a)->from < (b)->from))
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

Lineage *
repl_lineage_create(const Layout *layout, int kilobytes)
{
	Lineage *lineage = palloc0(sizeof(Lineage));

	lineage->layout = layout;
	lineage->kilobytes = kilobytes;
	lineage->capacity = FIRST_CAPACITY;
	lineage->links = palloc(lineage->capacity * sizeof(Link));
	lineage->images = repl_pile_create(layout);
	lineage->inserts = repl_pile_create(layout);
	lineage->scratch = repl_context_create(CurrentMemoryContext, "replication lineage");
	return lineage;
}

static inline Size
memory_limit(const Lineage *lineage)
{
	return (Size) lineage->kilobytes * 1024;
}

static bool
make_room(Lineage *lineage)
{
	Size capacity = Min(2 * lineage->capacity, memory_limit(lineage) / sizeof(Link));

	if (capacity <= lineage->count)
		return false;
	lineage->links = repalloc_huge(lineage->links, capacity * sizeof(Link));
	lineage->capacity = capacity;
	return true;
}

void
repl_lineage_add(Lineage *lineage, const Change *change)
{
	const Layout *layout = lineage->layout;

	if (change->kind != CHANGE_UPDATE || lineage->has_given_up)
		return;

	Link link = {repl_row_hash_image(layout, change->old_row),
				 repl_row_hash_image(layout, change->new_row), 0};

	if (link.from == link.to)
		return;
	lineage->has_moves |= !repl_row_same_key(layout, change->old_row, change->new_row);
	lineage->has_given_up = lineage->count == lineage->capacity && !make_room(lineage);
	if (!lineage->has_given_up)
		lineage->links[lineage->count++] = link;
}

/* A row may have had an image more than once, so each link serves only once.  NULL at the end. */
static const Link *
take_link(Lineage *lineage, uint64 from)
{
	Size low = 0;
	Size high = lineage->count;

	while (low < high)
	{
		Size middle = low + (high - low) / 2;

		if (lineage->links[middle].from < from)
			low = middle + 1;
		else
			high = middle;
	}
	if (low == lineage->count)
		return NULL;

	Size next = low + lineage->links[low].followed;

	if (next == lineage->count || lineage->links[next].from != from)
		return NULL;
	lineage->links[low].followed++;
	return &lineage->links[next];
}

static uint64
last_image(Lineage *lineage, const Row *row)
{
	uint64 hash = repl_row_hash_image(lineage->layout, row);

	for (const Link *link; (link = take_link(lineage, hash)) != NULL; hash = link->to)
		CHECK_FOR_INTERRUPTS();
	return hash;
}

static void
keep(const Lineage *lineage, Pile *pile, Image image)
{
	repl_pile_add(pile, image);
	if (repl_pile_memory(pile) > memory_limit(lineage) / 2)
		repl_pile_spill(pile);
}

static void
take_apart(void *arg, const Change *change)
{
	Lineage *lineage = arg;

	if (change->old_row != NULL)
		keep(lineage, lineage->images,
			 (Image){last_image(lineage, change->old_row), 0, -1, change->old_row});
	if (change->new_row != NULL)
		keep(lineage, lineage->images,
			 (Image){repl_row_hash_image(lineage->layout, change->new_row), 1, 1, change->new_row});
}

static Row *
take_successor(Pile *images, const Image *removed)
{
	const Image *next = repl_pile_peek(images);

	if (next == NULL || next->count < 0 || next->key_rank != removed->key_rank)
		return NULL;
	return repl_pile_take(images).row;
}

static void
pair_up(Lineage *lineage, const TallyOutput *output)
{
	MemoryContext caller = MemoryContextSwitchTo(lineage->scratch);

	for (; repl_pile_peek(lineage->images) != NULL; MemoryContextReset(lineage->scratch))
	{
		Image image = repl_pile_take(lineage->images);

		CHECK_FOR_INTERRUPTS();
		if (image.count < 0)
			repl_tally_emit(output, image.row, take_successor(lineage->images, &image));
		else
			keep(lineage, lineage->inserts, image);
	}
	for (; repl_pile_peek(lineage->inserts) != NULL; MemoryContextReset(lineage->scratch))
	{
		CHECK_FOR_INTERRUPTS();
		repl_tally_emit(output, NULL, repl_pile_take(lineage->inserts).row);
	}
	MemoryContextSwitchTo(caller);
}

void
repl_lineage_drain(Lineage *lineage, Tally *tally, const TallyOutput *output)
{
	if (!lineage->has_moves || lineage->has_given_up)
		repl_tally_drain(tally, output, lineage->kilobytes);
	else
	{
		sort_links(lineage->links, lineage->count);
		repl_tally_drain(tally, &(TallyOutput){take_apart, NULL, lineage}, lineage->kilobytes);
		pair_up(lineage, output);
	}
	repl_lineage_reset(lineage);
}

void
repl_lineage_reset(Lineage *lineage)
{
	repl_pile_reset(lineage->images);
	repl_pile_reset(lineage->inserts);
	lineage->count = 0;
	lineage->has_moves = lineage->has_given_up = false;
}
