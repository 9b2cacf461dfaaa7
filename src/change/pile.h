/*
 * pile.h
 *	  Row images that are put in in any order and taken out sorted, with what is too much on disk.
 */
#ifndef REPL_PILE_H
#define REPL_PILE_H

#include "change/row.h"

typedef struct Image
{
	uint64 key_rank; /* images sort by these two */
	uint64 image_hash;
	int64 count; /* negative for removals */
	Row *row;
} Image;

typedef struct Pile Pile;

/* Lives in the current memory context, and no longer than the transaction. */
extern Pile *repl_pile_create(const Layout *layout);
/* Copies the image's row. */
extern void repl_pile_add(Pile *pile, Image image);
/*
 * Looks among the latest images for one that "image" removes.  That then counts as 0, and the next
 * one may take its room.
 */
extern bool repl_pile_cancel(Pile *pile, Image image);
extern Size repl_pile_memory(const Pile *pile);
extern void repl_pile_spill(Pile *pile);

/* The first call ends the adding.  Shows the next image but for its row; NULL at the end. */
extern const Image *repl_pile_peek(Pile *pile);
/* That image.  Its row may be put in the current memory context. */
extern Image repl_pile_take(Pile *pile);
/* For a row that was taken and is not needed any more. */
extern void repl_pile_release(const Pile *pile, Row *row);
/* Empties it for new images. */
extern void repl_pile_reset(Pile *pile);

#endif /* REPL_PILE_H */
