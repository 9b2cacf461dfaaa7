/*
 * lineage.h
 *	  Follows rows through their changes of key, which a tally takes for a delete and an insert.
 */
#ifndef REPL_LINEAGE_H
#define REPL_LINEAGE_H

#include "change/tally.h"

typedef struct Lineage Lineage;

/* Lives in the current memory context, and no longer than the transaction. */
extern Lineage *repl_lineage_create(const Layout *layout, int kilobytes);
/* Takes each change that the tally takes.  Gives up if the updates need more than its memory. */
extern void repl_lineage_add(Lineage *lineage, const Change *change);
/* As repl_tally_drain(), but what one row was and has become pair up as an update. */
extern void repl_lineage_drain(Lineage *lineage, Tally *tally, const TallyOutput *output);
extern void repl_lineage_reset(Lineage *lineage);

#endif /* REPL_LINEAGE_H */
