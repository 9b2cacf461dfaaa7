/*
 * derived.h
 *	  The definitions of derived tables, and how each has fared.
 */
#ifndef REPL_CATALOG_DERIVED_H
#define REPL_CATALOG_DERIVED_H

#include "access/transam.h"
#include "catalog/objectaddress.h"
#include "datatype/timestamp.h"
#include "utils/jsonb.h"

typedef struct DerivedTable
{
	int id; /* greater than that of any derived table it reads */
	Oid relation;
	Oid definition;		  /* the view that holds its query */
	const char *schedule; /* NULL if it is kept incrementally */
	const char *reason;
	Jsonb *settings; /* its creator's, as far as a query's result depends on them */
	List *inputs;	 /* of Oid, like the next; both are empty with a schedule */
	List *states;
	List *indexes; /* of char *: those of ours on its inputs that it relies on */
} DerivedTable;

typedef struct DerivedState
{
	FullTransactionId written_by;
	bool has_error; /* without a schedule: it is suspended */
} DerivedState;

/* An object that exists for the sake of a derived table. */
typedef struct DerivedPart
{
	ObjectAddress object;
	Oid table;
} DerivedPart;

/* False if this database has none.  Runs no SQL. */
extern bool repl_derived_may_exist(void);
extern int repl_derived_next_id(void);
/* Takes the settings as JSON. */
extern void repl_derived_insert(const DerivedTable *table, const char *settings);
extern void repl_derived_store_indexes(int id, const List *indexes);
/* These two give NULL if there is none. */
extern DerivedTable *repl_derived_read(int id);
extern DerivedTable *repl_derived_find(Oid relation);
/* Returns the names of its indexes that no other derived table relies on. */
extern List *repl_derived_delete(int id);

/* The ids (int) of those that are kept incrementally. */
extern List *repl_derived_incremental(void);
/* The first derived table whose query reads the relation, or with "column" that column; or 0. */
extern Oid repl_derived_reader(Oid relation, AttrNumber column, bool only_incremental);
/*
 * The ids (int) of the incremental ones that call the function, also through views and operators.
 */
extern List *repl_derived_callers(Oid function);
/* The tables (Oid) with a column whose values hold rows of the relation, at any depth. */
extern List *repl_row_type_holders(Oid relation);
/* Those of a table's indexes (Oid) that derived tables and streams fill with hashes of values. */
extern List *repl_hashing_indexes(Oid table);
/* The DerivedParts of one table, or with 0 of all, that would or would not be dropped with it. */
extern List *repl_derived_parts(int id, bool tied);

extern bool repl_derived_any_suspended(void);
/* A suspended table among this one and those that it is derived from; or 0. */
extern Oid repl_derived_suspended_beneath(int id);

extern DerivedState repl_derived_read_state(int id);
extern void repl_derived_note_written(int id, bool recomputed);
extern void repl_derived_note_error(int id, const char *error);
extern void repl_derived_store_next_refresh(int id, TimestampTz time);
/* The id of the table whose refresh is due first, and when; 0 if none has a schedule. */
extern int repl_derived_next_due(TimestampTz *time);

#endif /* REPL_CATALOG_DERIVED_H */
