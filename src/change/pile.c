/*
 * pile.c
 *	  Row images that are put in in any order and taken out sorted, with what is too much on disk.
 *
 * Each spill is a sorted run, and the runs are merged as they are read.  A row goes to disk as the
 * bytes of its chunk, so it is written and read once and never taken apart.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "change/arena.h"
#include "change/pile.h"
#include "change/spill.h"
#include "support/support.h"

#define FIRST_CAPACITY 16
/* Few enough to stay in the processor's cache. */
#define RECENT_IMAGES 4096

/* On disk the row's bytes follow, and image.row is where they were. */
typedef struct Record
{
	Image image;
	Size size;
} Record;

typedef struct RecordRun
{
	SortedRun base;
	Record next;
} RecordRun;

typedef struct Recent
{
	uint32 tag; /* more bits of the image's hash */
	uint32 record;
} Recent;

struct Pile
{
	const Layout *layout;
	Arena rows; /* its context has the records too */
	Record *records;
	int64 count;
	int64 capacity;
	Recent *recent; /* by the hash of the image; NULL while the pile is small */
	Record *vacant; /* was cancelled since the last addition */
	bool is_reading;
	int64 next;

	MemoryContext home;
	Spill spill;
};

static inline int
compare_images(const Image *a, const Image *b)
{
	if (a->key_rank != b->key_rank)
		return a->key_rank < b->key_rank ? -1 : 1;
	return (a->image_hash > b->image_hash) - (a->image_hash < b->image_hash);
}

#define ST_SORT sort_records
#define ST_ELEMENT_TYPE Record
#define ST_COMPARE(a, b) compare_images(&(a)->image, &(b)->image)
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

Pile *
repl_pile_create(const Layout *layout)
{
	Pile *pile = palloc0(sizeof(Pile));

	pile->layout = layout;
	pile->home = CurrentMemoryContext;
	pile->rows.context = repl_context_create(pile->home, "replication pile");
	return pile;
}

static Record *
new_record(Pile *pile, Size size)
{
	if (pile->count == pile->capacity)
	{
		pile->capacity = Max(FIRST_CAPACITY, 2 * pile->capacity);
		pile->records =
			pile->count == 0
				? MemoryContextAlloc(pile->rows.context, pile->capacity * sizeof(Record))
				: repalloc_huge(pile->records, pile->capacity * sizeof(Record));
	}
	if (pile->count == RECENT_IMAGES)
		pile->recent = MemoryContextAllocZero(pile->rows.context, RECENT_IMAGES * sizeof(Recent));
	pile->records[pile->count] = (Record){{.row = repl_arena_take(&pile->rows, size)}, size};
	return &pile->records[pile->count++];
}

static inline uint32
tag_of(const Image *image)
{
	return (uint32) (image->image_hash >> 32);
}

void
repl_pile_add(Pile *pile, Image image)
{
	Size size = repl_row_size(pile->layout, image.row);
	Record *record =
		pile->vacant != NULL && pile->vacant->size == size ? pile->vacant : new_record(pile, size);

	pile->vacant = NULL;
	image.row = repl_row_copy_into(pile->layout, image.row, record->image.row);
	record->image = image;
	if (pile->recent != NULL && image.count > 0)
		pile->recent[image.image_hash % RECENT_IMAGES] =
			(Recent){tag_of(&image), (uint32) (record - pile->records)};
}

bool
repl_pile_cancel(Pile *pile, Image image)
{
	if (pile->recent == NULL)
		return false;

	Recent recent = pile->recent[image.image_hash % RECENT_IMAGES];
	Record *record = &pile->records[recent.record];

	if (recent.tag != tag_of(&image) || compare_images(&record->image, &image) != 0 ||
		record->image.count != -image.count ||
		!repl_row_same_image(pile->layout, record->image.row, image.row))
		return false;
	record->image.count = 0;
	pile->vacant = record;
	return true;
}

Size
repl_pile_memory(const Pile *pile)
{
	return MemoryContextMemAllocated(pile->rows.context, false);
}

static void
forget_records(Pile *pile)
{
	MemoryContextReset(pile->rows.context);
	pile->rows = (Arena){.context = pile->rows.context};
	pile->count = pile->capacity = pile->next = 0;
	pile->recent = NULL;
	pile->vacant = NULL;
}

/* Sorting has scattered the rows. */
static pg_attribute_always_inline void
prefetch_after(const Pile *pile, const Record *record)
{
	if (record + PREFETCH_DISTANCE < pile->records + pile->count)
		repl_row_prefetch(record[PREFETCH_DISTANCE].image.row);
}

void
repl_pile_spill(Pile *pile)
{
	if (pile->count == 0)
		return;

	MemoryContext caller = MemoryContextSwitchTo(pile->home);
	LogicalTape *tape = repl_spill_add_run(&pile->spill, sizeof(RecordRun));

	sort_records(pile->records, pile->count);
	for (Record *record = pile->records; record < pile->records + pile->count; record++)
	{
		CHECK_FOR_INTERRUPTS();
		prefetch_after(pile, record);
		LogicalTapeWrite(tape, record, sizeof(Record));
		LogicalTapeWrite(tape, record->image.row, record->size);
	}
	MemoryContextSwitchTo(caller);
	forget_records(pile);
}

/* False at the end of the run. */
static inline bool
read_record(SortedRun *run)
{
	return LogicalTapeRead(run->tape, &((RecordRun *) run)->next, sizeof(Record)) == sizeof(Record);
}

static int
compare_runs(Datum a, Datum b, void *arg)
{
	return compare_images(&((RecordRun *) DatumGetPointer(b))->next.image,
						  &((RecordRun *) DatumGetPointer(a))->next.image);
}

static void
begin_merge(Pile *pile)
{
	repl_pile_spill(pile);

	MemoryContext caller = MemoryContextSwitchTo(pile->home);

	repl_spill_begin_merge(&pile->spill, read_record, compare_runs);
	MemoryContextSwitchTo(caller);
}

const Image *
repl_pile_peek(Pile *pile)
{
	if (unlikely(!pile->is_reading))
	{
		pile->is_reading = true;
		if (repl_spill_has_runs(&pile->spill))
			begin_merge(pile);
		else
			sort_records(pile->records, pile->count);
	}
	if (!repl_spill_has_runs(&pile->spill))
		return pile->next < pile->count ? &pile->records[pile->next].image : NULL;

	const RecordRun *run = (RecordRun *) repl_spill_leading_run(&pile->spill);

	return run == NULL ? NULL : &run->next.image;
}

Image
repl_pile_take(Pile *pile)
{
	if (!repl_spill_has_runs(&pile->spill))
	{
		prefetch_after(pile, &pile->records[pile->next]);
		return pile->records[pile->next++].image;
	}

	RecordRun *run = (RecordRun *) repl_spill_leading_run(&pile->spill);
	Image image = run->next.image;
	Row *row = MemoryContextAllocHuge(CurrentMemoryContext, run->next.size);

	if (LogicalTapeRead(run->base.tape, row, run->next.size) != run->next.size)
		elog(ERROR, "a spilled row is cut short");
	repl_row_relocate(pile->layout, row, image.row);
	image.row = row;
	repl_spill_advance(&pile->spill, &run->base, read_record(&run->base));
	return image;
}

void
repl_pile_release(const Pile *pile, Row *row)
{
	if (repl_spill_has_runs(&pile->spill))
		pfree(row);
}

void
repl_pile_reset(Pile *pile)
{
	forget_records(pile);
	pile->is_reading = false;
	repl_spill_reset(&pile->spill);
}
