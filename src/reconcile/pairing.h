/*
 * pairing.h
 *	  Finds the rows that a reconcile sees go and come, and that have in truth only changed.
 */
#ifndef REPL_PAIRING_H
#define REPL_PAIRING_H

#include "change/tally.h"
#include "flow/route.h"

typedef struct Pairing Pairing;

/* NULL if the route's target can do without.  Lives in the current memory context. */
extern Pairing *repl_pairing_create(const Route *route, TallyOutput output);
/* Takes a tally's differences. */
extern void repl_pairing_add(Pairing *pairing, const Change *change);
/* Hands on those that it has held back.  Raises an error if a row would be there twice. */
extern void repl_pairing_finish(Pairing *pairing);

#endif /* REPL_PAIRING_H */
