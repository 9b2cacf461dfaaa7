/*
 * row.h
 *	  Rows and changes as they travel from a source to a target.
 *
 * A source yields cells, in PostgreSQL's wire formats.  The transform turns them into rows of
 * datums, which a layout describes.  Netting turns a run of changes into a batch.
 */
#ifndef REPL_ROW_H
#define REPL_ROW_H

#include "datatype/timestamp.h"
#include "lib/stringinfo.h"
#include "nodes/pg_list.h"

/* Tells apart the rows of flows that share a table. */
#define ORIGIN_COLUMN "origin"

typedef enum CellState
{
	CELL_NULL = 0,
	CELL_TEXT,		/* for the type's input function, in the source's encoding */
	CELL_BINARY,	/* for the type's receive function */
	CELL_DATUM,		/* "data" is a datum of the column's type, from a source in this process */
	CELL_UNCHANGED, /* a large value that an update left alone, and that was not sent */
	CELL_ABSENT		/* not sent: outside the key of an old row, generated, or not asked for */
} CellState;

/* Untrusted bytes, not terminated, that live until the source is asked for more. */
typedef struct Cell
{
	const char *data;
	int32 length;
	CellState state;
} Cell;

static inline Cell
repl_cell_of_datum(Datum value)
{
	return (Cell){DatumGetPointer(value), 0, CELL_DATUM};
}

/* Why the values that a target has in a column may no longer be those of the same source rows. */
typedef enum Doubt
{
	DOUBT_NONE,
	DOUBT_REWRITTEN,
	DOUBT_ADDED
} Doubt;

typedef struct LayoutColumn
{
	const char *name;
	Oid type;
	int32 typmod;
	Oid collation;
	int16 typlen;
	bool typbyval;
	int source_id;	 /* SourceColumn.id if this is that column, perhaps renamed; else 0 */
	bool comparable; /* false if the same source row may give another value next time */
	Doubt doubt;	 /* only in a fed layout */
} LayoutColumn;

/* A plain index that a created target should have. */
typedef struct LayoutIndex
{
	const char *method; /* name of the access method */
	List *columns;		/* of int: positions in the layout */
} LayoutIndex;

/* The columns that a flow feeds.  A target may have more, in any order. */
typedef struct Layout
{
	int ncolumns;
	LayoutColumn *columns;
	int nkeys;			  /* 0: rows are told apart by all comparable columns, and may repeat */
	int *keys;			  /* positions in "columns" */
	bool key_may_be_null; /* NULL is then a value like any other, and no unique index is made */
	List *indexes;		  /* of LayoutIndex, the key's own left out */
} Layout;

/* Arrays have an element per column of the layout.  No value is toasted or compressed. */
typedef struct Row
{
	Datum *values;
	bool *nulls;
	bool *unchanged; /* NULL, or true where the row keeps the value it had (and nulls is true) */
	uint64 basis; /* hashes what the incomparable columns read and no other shows; 0 if nothing */
} Row;

/*
 * The basis of a row that was read from a target which does not hold it as it reads: it lies on the
 * wrong shard, or has lost digits on its way here.  Its image hashes unlike that of its values.
 */
#define BASIS_OF_STRAY PG_UINT64_MAX

/* Sorting scatters what items point to, so whoever walks them asks for it some steps ahead. */
#define PREFETCH_DISTANCE 8

/*
 * Asks the processor for the start of a row that is in one piece, as a copy is.  GCC drops calls to
 * a function that only prefetches, unless it must inline them.
 */
static pg_attribute_always_inline void
repl_row_prefetch(const Row *row)
{
	for (int offset = 0; offset < 256; offset += 64)
		__builtin_prefetch((const char *) row + offset);
}

typedef enum ChangeKind
{
	CHANGE_INSERT,	/* new_row */
	CHANGE_UPDATE,	/* old_row and new_row, which may be one and the same */
	CHANGE_DELETE,	/* old_row */
	CHANGE_TRUNCATE /* neither; never part of a batch */
} ChangeKind;

typedef struct Change
{
	ChangeKind kind;
	Row *old_row; /* at least the key */
	Row *new_row;
} Change;

/* The change that turns one row into another; either may be NULL. */
static inline Change
repl_change_between(Row *old_row, Row *new_row)
{
	ChangeKind kind = old_row == NULL	? CHANGE_INSERT
					  : new_row == NULL ? CHANGE_DELETE
										: CHANGE_UPDATE;

	return (Change){kind, old_row, new_row};
}

/* The source transaction that made a change. */
typedef struct Stamp
{
	uint64 transaction; /* 0 for rows that come from a load or a repair */
	TimestampTz time;
} Stamp;

/*
 * Net changes.  Every old_row names a row as it stood before the batch, at most once; every
 * new_row is a row as it stands after it.  Their order means nothing.
 */
typedef struct Batch
{
	int count;
	Change *changes;
	bool whole_old_rows; /* old rows hold every column, not only the key */
} Batch;

/* Fills in a column's storage properties from its type. */
extern void repl_layout_set_type(LayoutColumn *column, Oid type, int32 typmod, Oid collation);
extern int repl_layout_find(const Layout *layout, const char *name);   /* -1 if absent */
extern int repl_layout_key_position(const Layout *layout, int column); /* likewise */
extern bool repl_layout_is_key(const Layout *layout, int column);
/* The same, but the key of a layout without one is every comparable column. */
extern bool repl_layout_identifies(const Layout *layout, int column);

/* A row of nulls; and a deep copy in one chunk.  Both in the current memory context. */
extern Row *repl_row_create(const Layout *layout);
extern Row *repl_row_copy(const Layout *layout, const Row *row);
/* The same in a chunk of the caller's, which needs repl_row_size() bytes. */
extern Size repl_row_size(const Layout *layout, const Row *row);
extern Row *repl_row_copy_into(const Layout *layout, const Row *row, void *chunk);
/* Mends such a chunk after its bytes were moved from "former". */
extern void repl_row_relocate(const Layout *layout, Row *row, const Row *former);

/*
 * Hashing and equality go by bytes, so 1.0 is not 1.00.  The image is every comparable column;
 * the key of a layout without one is the image.  These also accept toasted values.
 */
extern uint64 repl_row_hash_key(const Layout *layout, const Row *row);
extern uint64 repl_row_hash_image(const Layout *layout, const Row *row);
/* Like the hash of a key, but close for numbers that are close, as their rows are likely to be. */
extern uint64 repl_row_rank_key(const Layout *layout, const Row *row);
extern bool repl_row_same_key(const Layout *layout, const Row *a, const Row *b);
extern bool repl_row_same_image(const Layout *layout, const Row *a, const Row *b);

/* For messages: "(id, region)=(7, EU)", with long values cut. */
extern char *repl_row_describe_key(const Layout *layout, const Row *row);

/* For people: a JSON object of the columns that the row has values for. */
extern char *repl_row_to_json(const Layout *layout, const Row *row);

/* The form in which rows are queued.  Reading advances "cursor". */
extern void repl_row_write(const Layout *layout, const Row *row, StringInfo out);
extern Row *repl_row_read(const Layout *layout, char **cursor);

#endif /* REPL_ROW_H */
