/*
 * writer.h
 *	  What the files that write to a local table share.
 *
 *	  apply, additions, load	decide what to write
 *	  lookup					finds the rows that changes name
 *	  part, routing			know the table and its partitions
 *	  store, indexes			write
 *	  index_page, index_merge	work on the leaf pages of B-trees
 *
 * Rows and index entries are buffered, but never beyond the end of a command.
 */
#ifndef REPL_WRITER_H
#define REPL_WRITER_H

#include "access/attmap.h"
#include "access/heapam.h"
#include "executor/executor.h"
#include "partitioning/partdefs.h"
#include "utils/rel.h"
#include "utils/tuplestore.h"

#include "change/arena.h"
#include "derive/watch.h"
#include "support/support.h"
#include "target/target.h"

/* A finished row that waits to be inserted together with others. */
typedef struct NewTuple
{
	HeapTuple tuple;		  /* in the writer's own memory context */
	const Row *source;		  /* for messages; may be NULL */
	ItemPointerData replaces; /* valid if triggers are to see an update of that row */
} NewTuple;

/* The target table, or a partition of it at any level.  Only leaves hold rows. */
typedef struct Part
{
	Relation relation;
	ResultRelInfo *info;
	int *attributes;		  /* per column of the layout: its position in the relation's rows */
	TupleTableSlot *new_slot; /* where a new row is put together */
	AttrMap *from_root;		  /* NULL if its rows look like the root's */
	AttrMap *to_root;
	bool check_bound; /* routing does not prove that a row belongs here */

	/* If partitioned. */
	PartitionDesc partitions;
	struct Part **children; /* each is NULL until it is needed */
	List *key_expressions;	/* of ExprState */

	/* If a leaf. */
	TupleTableSlot *old_slot; /* the row last found */
	List *watchers;			  /* of Watcher */
	bool fires_triggers;
	bool may_update; /* its replica identity has been checked */
	bool may_delete;
	bool *changed;		  /* per attribute: by the update in hand */
	Bitmapset *guarded;	  /* attributes whose change may have to wait for room */
	bool has_old_entries; /* lookups meet many index entries of old row versions */
	struct IndexQueue *queues;
	NewTuple *waiting;
	int nwaiting;
	int max_waiting;
} Part;

struct Writer
{
	const Target *target;
	const Layout *layout;
	WriteOptions options;
	WriteReport report;

	EState *estate;		/* its query context is the writer's, and its tuple context a row's */
	MemoryContext work; /* lasts until repl_writer_leave() */
	Snapshot opening;	/* sees nothing that this writer wrote */
	Part *root;
	List *parts;	/* all that are open */
	List *defaults; /* of the columns that the layout lacks */
	bool defaults_known;

	/* Between repl_writer_enter() and repl_writer_leave(). */
	RoleScope scope;
	MemoryContext caller;
	ErrorContextCallback error_context;
	const Row *current; /* the row that an error is about, or NULL */

	List *waiting_leaves;
	Size waiting_bytes;
	bool flush_due; /* a trigger may look at what was just written */
	TupleTableSlot **insert_slots;
	BulkInsertState bulk; /* set by a load */

	Arena entries; /* queued index entries */
	Size entry_bytes;

	Tuplestorestate *additions; /* rows that wait until close */
	TupleTableSlot *addition_slot;

	struct Load *load;
};

static inline bool
repl_part_is_leaf(const Part *part)
{
	return part->partitions == NULL;
}

/* The members of repl_table_writing. */
extern Writer *repl_writer_open(const Target *target, WriteOptions options);
extern void repl_writer_apply(Writer *writer, const Batch *batch);
extern void repl_writer_load(Writer *writer, const Row *row);
extern WriteReport repl_writer_close(Writer *writer);
extern int64 repl_target_delete_all(const Target *target);

/* writer.c */

/* All that may run the table's code happens between these two, as its owner. */
extern void repl_writer_enter(Writer *writer);
extern void repl_writer_leave(Writer *writer);
/* Writes what is buffered, and lets lookups see it. */
extern void repl_writer_next_command(Writer *writer);
/* Work on one row happens between these two, in memory that the second frees. */
extern void repl_writer_begin_row(Writer *writer, const Row *row);
extern void repl_writer_end_row(Writer *writer);

/* part.c */

/* Locks the relation.  "parent" is NULL for the root. */
extern Part *repl_part_open(Writer *writer, Oid relation, const Part *parent);
/* The row in the part's new_slot, with nulls in the other columns. */
extern TupleTableSlot *repl_part_fill(Writer *writer, Part *part, const Row *row);
/* The row in the root's new_slot, with defaults in the other columns. */
extern TupleTableSlot *repl_part_fill_new(Writer *writer, const Row *row);
/* Points "row" at the layout's columns in "slot".  Values may be toasted. */
extern void repl_part_view(Writer *writer, const Part *part, TupleTableSlot *slot, Row *row);

/* routing.c */

extern void repl_routing_prepare(Writer *writer, Part *part);
extern Part *repl_routing_child(Writer *writer, Part *part, int child);
/* The number of the child that takes the row in "slot", which is one of the part's; or -1. */
extern int repl_routing_choose(Writer *writer, Part *part, TupleTableSlot *slot);
/*
 * The leaf for the row in the root's new_slot; the row is then in the leaf's new_slot too.  May add
 * a partition, so it must not be called during a lookup.
 */
extern Part *repl_routing_new_row(Writer *writer);

/* store.c */

/* Inserts the row that is in the root's new_slot. */
extern void repl_store_insert(Writer *writer);
/* Takes over a row that has passed its triggers and constraints. */
extern void repl_store_add(Writer *writer, Part *leaf, NewTuple row);
/* The same for the row in the leaf's new_slot. */
extern void repl_store_add_new_slot(Writer *writer, Part *leaf, ItemPointerData replaces);
/* These two change the row in the leaf's old_slot. */
extern void repl_store_update(Writer *writer, Part *leaf, const Row *row, bool even_if_same);
extern bool repl_store_delete(Writer *writer, Part *leaf);
extern void repl_store_flush(Writer *writer);

/* indexes.c */

/* The attributes under a unique or exclusion constraint, numbered as pull_varattnos() does. */
extern Bitmapset *repl_indexes_constrained(const Part *leaf);
/*
 * "changed" is NULL, unless the row is a new version with the same constrained attributes.  One
 * that stays in its HOT chain needs entries only in indexes that summarize blocks, such as BRIN.
 */
extern void repl_indexes_add(Writer *writer, Part *leaf, TupleTableSlot *slot, const bool *changed,
							 bool only_summaries);
extern void repl_indexes_flush(Writer *writer);

/* additions.c */

/*
 * Keeps the row in the part's new_slot until close.  With "replaces", it is the finished successor
 * of that row of a leaf; without, the part is the root, and the row is yet to be inserted.
 */
extern void repl_additions_keep(Writer *writer, Part *part, ItemPointer replaces, bool new_key);
extern void repl_additions_write(Writer *writer);

/* apply.c */

/* Accounts for a new row that met the leaf's old_slot.  True if it is to take that row's place. */
extern bool repl_apply_meet(Writer *writer, Part *leaf, const Row *row);

/* load.c */

extern void repl_load_flush(Writer *writer);

#endif /* REPL_WRITER_H */
