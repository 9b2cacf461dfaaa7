/*
 * target.h
 *	  What a flow needs from the place its rows go to.
 *
 * Every call is made inside a local transaction, as the flow's owner, with an active snapshot and
 * the pinned settings.  What is written commits with that transaction, and so with the position.
 */
#ifndef REPL_TARGET_H
#define REPL_TARGET_H

#include "change/digest.h"
#include "change/row.h"
#include "transform/transform.h"

typedef enum WriteMode
{
	WRITE_MIRROR,
	WRITE_SOFT_DELETE,
	WRITE_APPEND,
	WRITE_HISTORY
} WriteMode;

/* Columns that write modes add.  A change_type is 'L' (load), 'I', 'U' or 'D'. */
#define CHANGE_TYPE_COLUMN "change_type"
#define CHANGE_DATE_COLUMN "change_date"
#define CHANGE_SEQ_COLUMN "change_seq"
#define VALID_FROM_COLUMN "valid_from"
#define VALID_TO_COLUMN "valid_to"

typedef struct Target
{
	Oid relation;		/* InvalidOid until it is created */
	const char *schema; /* where to create it */
	const char *name;
	bool created;		/* by this flow, which may therefore change its key and indexes */
	bool is_foreign;	/* it, or a partition of it, is a foreign table; see shards/shards.h */
	bool is_archive;	/* it holds rows or versions that the source cannot give again */
	const char *origin; /* if set, only rows with this origin are ours, and DDL only adds */
	const char *partition_by; /* as the user wrote it, or NULL */
	WriteMode mode;
	const Layout *layout; /* as stored, so with the mode's columns last */
	/* Tells users of something that was done to the target. */
	void (*on_event)(void *arg, const char *message);
	void *event_arg;
} Target;

/*
 * Types: target/table/ddl/types.c
 */

typedef struct TypePolicy
{
	const char *schema;	 /* where types are looked for and created; NULL for the source's schemas */
	bool create;		 /* create missing types, collations and trusted extensions */
	bool follow;		 /* bring the labels and fields of existing types up to date */
	bool stands_in;		 /* do without enums, domains, composites and ranges, even if they exist */
	SourceTable *before; /* optional, with "follow": tells a renamed label from a new one */
} TypePolicy;

/* A TypeResolver, whose argument is a TypePolicy. */
extern LocalType repl_target_resolve_type(const SourceColumn *column, void *policy);

/*
 * Layout
 */

/* Raises an error if no target may be created in a schema of this name. */
extern void repl_target_check_schema(const char *schema);
/* Raises an error unless the existing relation is a table that the current user may feed. */
extern void repl_target_check(const Target *target);
/* Names (char *) in its primary key, but for the origin and the mode's columns; needs no layout. */
extern List *repl_target_own_key(const Target *target);
/* Likewise, the names of its generated columns. */
extern List *repl_target_generated_columns(const Target *target);
extern bool repl_target_has_rows(const Target *target);
/* Whatever may run the table's constraints, defaults or index expressions is done as this role. */
extern Oid repl_target_owner(const Target *target);
/*
 * The same role if it is not the current one, and a column's type may bring code of an ordinary
 * role with it, in constraints or casts.  Else InvalidOid.
 */
extern Oid repl_target_role_for_values(const Target *target);

/* Creates the table, and its schema if need be; sets target->relation.  Indexes may come later. */
extern void repl_target_create(Target *target);
/*
 * Alters the table from "before", the layout it was last fed with, to target->layout.  Columns
 * match by source_id, or by name where that is 0 in "before".  No data is lost: a column no
 * longer fed stays, and is renamed aside if its name is needed.  Only if the user "asked" for the
 * layout may it overwrite a column of their own.  Returns true if rows must be reconciled.
 */
extern bool repl_target_follow(const Target *target, const Layout *before, bool asked);
/* What partition_by must say since its column was renamed; NULL if it still holds. */
extern char *repl_target_renamed_partition_by(const Target *target);
extern void repl_target_rename(Target *target, const char *schema, const char *name);
/* Keeps the present rows under another name: a created table moves, any other is copied. */
extern void repl_target_set_aside(Target *target);
/* The layout's columns with the types that the table gives them; an error if one is missing. */
extern LayoutColumn *repl_target_stored_columns(const Target *target);

/* Descriptions (char *) of the indexes that a created table lacks.  They may be built at once. */
extern List *repl_target_missing_indexes(const Target *target);
extern void repl_target_build_index(const Target *target, const char *description);
/* After the indexes: declares the primary key of a created table. */
extern void repl_target_complete(const Target *target);
/* True if a unique index keeps two rows from sharing the layout's key, or is about to be built. */
extern bool repl_target_guards_key(const Target *target);

/*
 * Writing
 */

typedef struct Writer Writer;

typedef struct WriteOptions
{
	bool overwrite; /* an insert that meets its key replaces that row; else it is not written */
	bool repairs;	/* old rows were read from the target, which may have a key twice */
} WriteOptions;

/* What did not match.  A missing row is inserted by an update that has all its values. */
typedef struct WriteReport
{
	int64 missing;	 /* updates and deletes that found no row */
	int64 present;	 /* inserts that met their key */
	int64 unwritten; /* of those two, the ones whose new row could not be written */
	char *first_key; /* of the first of them, as repl_row_describe_key() gives it */
} WriteReport;

/*
 * The batches between open and close count as one, in which inserts come no earlier than the
 * removals that make room for them.  Constraints hold after close.  Rows are not modified, and
 * not needed after the call that took them.  Errors name the table, and the key where known.
 */
typedef struct WriteMethods
{
	Writer *(*open)(const Target *target, WriteOptions options);
	void (*apply)(Writer *writer, const Batch *batch);
	/* For a load: adds a row whose key is not looked for first.  Several processes may do so. */
	void (*load)(Writer *writer, const Row *row);
	WriteReport (*close)(Writer *writer);
	/* Deletes all of our rows in a way that older snapshots do not notice, and counts them. */
	int64 (*delete_all)(const Target *target);
} WriteMethods;

extern const WriteMethods repl_table_writing;
extern const WriteMethods repl_foreign_writing;

static inline const WriteMethods *
repl_target_writing(const Target *target)
{
	return target->is_foreign ? &repl_foreign_writing : &repl_table_writing;
}

/* Empties a created table whose first load never finished. */
extern void repl_target_discard_load(const Target *target);

/*
 * Reading.  These see, in the active snapshot, our rows that stand for a present source row.
 * "layout" is the transform's, so without the mode's columns.
 */

typedef void (*RowCallback)(void *arg, const Row *row);

/* "digest" is optional; with it, only the rows of the hash ranges marked in "wanted". */
extern void repl_target_scan(const Target *target, const Layout *layout, const Digest *digest,
							 const bool *wanted, RowCallback callback, void *arg);
/* Only the rows whose keys equal those of "keys", a List of Rows. */
extern void repl_target_fetch(const Target *target, const Layout *layout, List *keys,
							  RowCallback callback, void *arg);
extern void repl_target_digest(const Target *target, const Digest *digest, RangeSum *sums);

#endif /* REPL_TARGET_H */
