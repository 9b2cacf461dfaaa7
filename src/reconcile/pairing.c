/*
 * pairing.c
 *	  Finds the rows that a reconcile sees go and come, and that have in truth only changed.
 *
 * That happens when a row changes in what identifies it: its key, or any column if it has none.  A
 * target that retains rows would then hold it twice, and a stream would count it twice.  So the two
 * sides are matched on the columns that are not in doubt.  A match may be chance, and the target's
 * row the last copy; it is therefore completed where it has nulls, but never overwritten.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/datum.h"

#include "change/pile.h"
#include "derive/streams/flows.h"
#include "reconcile/pairing.h"
#include "support/options.h"
#include "support/support.h"

/*
 * The first leaves out the added columns, and the second the rewritten ones too.  The third is for
 * the rows that seem to have kept their keys, and leaves out just what has changed in those.
 */
#define ROUNDS 3
#define SURE_ROUND 1
#define UPDATES_ROUND 2

typedef struct Round
{
	Layout alike; /* rows match if their images in this layout do */
	Pile *gone;
	Pile *come;
} Round;

struct Pairing
{
	const Route *route;
	TallyOutput output;
	Round rounds[ROUNDS + 1]; /* the last has the rows that found no match */
	Pile *updated;			  /* for the third, whose layout is not known until the end */
	bool has_other_columns;
	Image last_match;
};

static bool
doubts_identity(const Layout *layout)
{
	for (int i = 0; i < layout->ncolumns; i++)
		if (layout->columns[i].doubt != DOUBT_NONE &&
			(layout->nkeys == 0 || repl_layout_is_key(layout, i)))
			return true;
	return false;
}

Pairing *
repl_pairing_create(const Route *route, TallyOutput output)
{
	bool mirrors = route->table->write_mode == WRITE_MIRROR;
	int time = mirrors && route->layout->nkeys == 0 ? repl_stream_time_column(route) : -1;

	if (time < 0 && !repl_table_retains_rows(route->table))
		return NULL;

	Layout sure = repl_route_layout_without(route, DOUBT_REWRITTEN);

	if (time < 0 && !doubts_identity(&sure))
		return NULL;
	/* An event whose time comes back has changed, whatever the cause; after a purge none does. */
	if (time >= 0 && sure.columns[time].comparable)
		for (int i = 0; i < sure.ncolumns; i++)
			sure.columns[i].comparable = i == time;

	Layout unchanged = repl_route_layout_without(route, DOUBT_ADDED);
	Pairing *pairing = palloc(sizeof(Pairing));

	for (int i = 0; i < unchanged.nkeys; i++)
		unchanged.columns[unchanged.keys[i]] = sure.columns[unchanged.keys[i]];
	*pairing = (Pairing){
		route, output,
		.rounds = {{repl_route_layout_without(route, DOUBT_ADDED)}, {sure}, {unchanged}, {sure}},
		.updated = repl_pile_create(route->layout),
		.has_other_columns = mirrors && repl_route_has_other_columns(route)};
	for (int i = 0; i <= ROUNDS; i++)
	{
		pairing->rounds[i].gone = repl_pile_create(route->layout);
		pairing->rounds[i].come = repl_pile_create(route->layout);
	}
	return pairing;
}

/* Of the rows that are alike, those with the fewest values to lose are matched first. */
static void
put(const Round *round, Pile *pile, Row *row)
{
	Image image = {repl_row_hash_image(&round->alike, row), .count = 1, .row = row};

	for (int i = 0; i < round->alike.ncolumns; i++)
		image.image_hash += !row->nulls[i];
	repl_pile_add(pile, image);
	if (repl_pile_memory(pile) > repl_window_memory() / 8)
		repl_pile_spill(pile);
}

static bool
same_value(const Layout *layout, int column, const Row *a, const Row *b)
{
	if (a->nulls[column] || b->nulls[column])
		return a->nulls[column] == b->nulls[column];
	return datum_image_eq(a->values[column], b->values[column], layout->columns[column].typbyval,
						  layout->columns[column].typlen);
}

/*
 * Is the update explained by rewritten columns outside the key?  It can then only be taken for one
 * to another row if the target has a second that fits just as well.
 */
static bool
take_rewrite(Pairing *pairing, const Change *change)
{
	const Round *sure = &pairing->rounds[SURE_ROUND];
	Layout *unchanged = &pairing->rounds[UPDATES_ROUND].alike;

	if (!repl_row_same_image(&sure->alike, change->old_row, change->new_row))
		return false;
	for (int i = 0; i < unchanged->ncolumns; i++)
		unchanged->columns[i].comparable &=
			same_value(unchanged, i, change->old_row, change->new_row);
	put(sure, pairing->updated, change->new_row);
	return true;
}

/* With a key a match can only be an error, so nothing needs to be held back. */
void
repl_pairing_add(Pairing *pairing, const Change *change)
{
	const Round *round = &pairing->rounds[0];

	if (round->alike.nkeys > 0)
	{
		pairing->output.emit(pairing->output.arg, change);
		if (change->kind == CHANGE_UPDATE &&
			(repl_row_same_image(&round->alike, change->old_row, change->new_row) ||
			 take_rewrite(pairing, change)))
			return;
	}
	if (change->old_row != NULL)
		put(round, round->gone, change->old_row);
	if (change->new_row != NULL)
		put(round, round->come, change->new_row);
}

static bool
completes(const Layout *layout, const Row *old_row, const Row *new_row, const Layout *doubts)
{
	Row *rest = repl_row_copy(layout, new_row);

	for (int i = 0; i < layout->ncolumns; i++)
		rest->nulls[i] |= old_row->nulls[i] && doubts->columns[i].doubt != DOUBT_NONE;
	return repl_row_same_image(layout, old_row, rest);
}

/* Rows that are alike may differ in a column that is not fed; then it matters which gets what. */
static void
take_match(Pairing *pairing, const Round *round, Image gone, Image come)
{
	const Layout *layout = pairing->route->layout;
	Image match = {come.key_rank, .image_hash = repl_row_hash_image(layout, come.row)};
	bool is_arbitrary = pairing->has_other_columns &&
						match.key_rank == pairing->last_match.key_rank &&
						match.image_hash != pairing->last_match.image_hash;

	if (layout->nkeys > 0 || is_arbitrary || !completes(layout, gone.row, come.row, &round->alike))
		repl_route_refuse_repeat(pairing->route, repl_row_describe_key(layout, come.row));
	pairing->last_match = match;
	repl_tally_emit(&pairing->output, gone.row, come.row);
}

/* Takes the next match, or passes the next row that has none on.  False at the round's end. */
static bool
step(Pairing *pairing, const Round *round)
{
	const Round *next = round + 1;
	const Image *gone = repl_pile_peek(round->gone);
	const Image *come = repl_pile_peek(round->come);

	if (gone == NULL && come == NULL)
		return false;
	if (come == NULL || (gone != NULL && gone->key_rank < come->key_rank))
		put(next, next->gone, repl_pile_take(round->gone).row);
	else if (gone == NULL || come->key_rank < gone->key_rank)
		put(next, next->come, repl_pile_take(round->come).row);
	else
		take_match(pairing, round, repl_pile_take(round->gone), repl_pile_take(round->come));
	return true;
}

/* As in a tally, inserts come last. */
static bool
emit_unmatched(const Pairing *pairing, const Round *rest)
{
	if (rest->alike.nkeys > 0)
		return false;
	if (repl_pile_peek(rest->gone) != NULL)
		repl_tally_emit(&pairing->output, repl_pile_take(rest->gone).row, NULL);
	else if (repl_pile_peek(rest->come) != NULL)
		repl_tally_emit(&pairing->output, NULL, repl_pile_take(rest->come).row);
	else
		return false;
	return true;
}

void
repl_pairing_finish(Pairing *pairing)
{
	MemoryContext scratch = repl_context_create(CurrentMemoryContext, "replication pairing");
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	const Round *updates = &pairing->rounds[UPDATES_ROUND];

	while (repl_pile_peek(pairing->updated) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		put(updates, updates->come, repl_pile_take(pairing->updated).row);
		MemoryContextReset(scratch);
	}
	repl_pile_reset(pairing->updated);
	for (int i = 0; i <= ROUNDS; i++)
	{
		const Round *round = &pairing->rounds[i];

		while (i < ROUNDS ? step(pairing, round) : emit_unmatched(pairing, round))
		{
			CHECK_FOR_INTERRUPTS();
			MemoryContextReset(scratch);
		}
		repl_pile_reset(round->gone);
		repl_pile_reset(round->come);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}
