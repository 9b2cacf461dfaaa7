/*
 * tally.h
 *	  Sums signed row images that come in any order, and yields what does not cancel.
 */
#ifndef REPL_TALLY_H
#define REPL_TALLY_H

#include "change/row.h"

typedef struct Tally Tally;

typedef struct TallyOutput
{
	/* Rows of one key pair up as an update.  Inserts come after all else. */
	void (*emit)(void *arg, const Change *change);
	/* Optional.  Takes each added row beyond the first of its key, which then does not count. */
	void (*duplicate)(void *arg, const Row *row);
	void *arg;
} TallyOutput;

static inline void
repl_tally_emit(const TallyOutput *output, Row *old_row, Row *new_row)
{
	Change change = repl_change_between(old_row, new_row);

	output->emit(output->arg, &change);
}

/*
 * Lives in the current memory context, and no longer than the transaction.  In a tally
 * "of_changes", rows cancel only if their basis is equal too, which no row that was read from a
 * target can show, and it cannot report duplicates.
 */
extern Tally *repl_tally_create(const Layout *layout, bool of_changes);
/* Counts old_row as removed and new_row as added. */
extern void repl_tally_add(Tally *tally, const Change *change);
extern Size repl_tally_memory(const Tally *tally);
/* Moves what is in memory to a temporary file. */
extern void repl_tally_spill(Tally *tally);
/* Uses about "kilobytes" of memory, and leaves the tally empty. */
extern void repl_tally_drain(Tally *tally, const TallyOutput *output, int kilobytes);
extern void repl_tally_reset(Tally *tally);

#endif /* REPL_TALLY_H */
