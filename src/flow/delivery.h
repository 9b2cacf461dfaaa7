/*
 * delivery.h
 *	  Takes one table's transformed changes, nets them, and writes them to its target.
 */
#ifndef REPL_DELIVERY_H
#define REPL_DELIVERY_H

#include "flow/route.h"

typedef struct Delivery Delivery;

typedef enum DeliveryKind
{
	DELIVER_CHANGES,	 /* from the stream or the queue */
	DELIVER_OVERLAP,	 /* the same, of which the target may have had some; see route.h */
	DELIVER_DIFFERENCES, /* from a reconcile */
	DELIVER_RANGE		 /* rows that the target is known to lack */
} DeliveryKind;

/* Lives in a child of the current memory context, until it is finished or discarded. */
extern Delivery *repl_delivery_begin(Route *route, DeliveryKind kind);

/* For DELIVER_CHANGES and DELIVER_OVERLAP. */
extern void repl_delivery_add(Delivery *delivery, const Change *change, Stamp stamp);
/* Optional: numbers the versions of the transaction that was added last. */
extern void repl_delivery_end_transaction(Delivery *delivery);
/* Frees memory by writing or spilling. */
extern void repl_delivery_relieve(Delivery *delivery);
extern Size repl_delivery_memory(const Delivery *delivery);

/* For the other kinds: a net change, with inserts after all else.  Keeps memory bounded. */
extern void repl_delivery_put(Delivery *delivery, const Change *change, TimestampTz time);

/* Writes the rest.  Returns a key that only a reconcile can put right, or NULL. */
extern char *repl_delivery_finish(Delivery *delivery);
/* Drops the rest.  Returns whether some changes are in the target's table already. */
extern bool repl_delivery_discard(Delivery *delivery);

#endif /* REPL_DELIVERY_H */
