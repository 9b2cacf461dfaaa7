/*
 * ddl.h
 *	  What the files that define target tables and their types share.
 *
 * Definitions are run as SQL, so the server checks them and the current user's rights as usual.
 * Names are quoted, and types and collations are printed from the local catalog.
 */
#ifndef REPL_DDL_H
#define REPL_DDL_H

#include "access/attnum.h"

#include "support/support.h"
#include "target/table/ddl/portable.h"
#include "target/target.h"

/* Numbered names that things bear for a moment, so that they can swap theirs. */
#define PASSING_NAME "replication renames %d"

/* statements.c */

/* The present name of a relation, quoted and qualified. */
extern char *repl_ddl_table_name(Oid relation);
/* " COLLATE name", or "" if the collation is the type's own. */
extern const char *repl_ddl_collate_clause(Oid type, Oid collation);
/* A column's type and collation, as they follow its name in a definition. */
extern char *repl_ddl_column_type(const LayoutColumn *column);
/* What follows FROM to read the flow's own rows; it ends in a WHERE clause. */
extern char *repl_ddl_own_rows(const Target *target);
/* Runs a statement; an error with this code, or with 0 any lasting one, gets the remedy as hint. */
extern void repl_ddl_run(const char *statement, int sqlerrcode, const char *remedy);
/* The same for work that is not SQL. */
extern void repl_ddl_advise(void (*work)(void *arg), void *arg, int sqlerrcode, const char *remedy);
/* Runs a statement under repl_attempt(). */
extern ErrorData *repl_ddl_try(char *statement);
/* Passes a sentence to on_event, if there is one. */
extern void repl_ddl_tell(const Target *target, const char *message);

/* namespace.c */

/* Until the transaction ends, no other flow creates a schema, a type or a shared table. */
extern void repl_ddl_lock_creation(void);
/* Until the transaction ends, no other process that asks for this builds an index on the table. */
extern void repl_ddl_lock_indexing(Oid relation);
/* True for the server's schemas and our own. */
extern bool repl_ddl_schema_is_reserved(const char *schema);
/* Raises an error unless the current user has the privilege, such as "USAGE", on the schema. */
extern void repl_ddl_require_on_schema(Oid schema, const char *privilege);
extern void repl_ddl_require_owner(Oid owner, const char *kind, const char *name);
/* Creates the schema if need be, and checks that the current user may create objects in it. */
extern Oid repl_ddl_prepare_schema(const char *schema);
/*
 * An unused name of the form table_detail_label for a relation beside "table", which no other
 * process will choose while this transaction lasts.  "detail" may be NULL.
 */
extern char *repl_ddl_reserve_name(Oid table, const char *detail, const char *label);

/* collations.c */

/* Where a source's object that cannot live in a reserved schema goes. */
extern const char *repl_ddl_home_schema(const char *schema);
/* InvalidOid if it is missing and the policy does not create it. */
extern Oid repl_ddl_resolve_collation(const SourceCollation *collation, const TypePolicy *policy);

/* extensions.c */

/* InvalidOid if it is missing and the policy does not create it. */
extern Oid repl_ddl_resolve_extension_type(const SourceType *type, const TypePolicy *policy);

/* members.c */

/* Renames and adds labels, as far as the policy allows. */
extern void repl_ddl_update_enum(Oid local, const SourceType *type, const TypePolicy *policy);
/* Renames and adds fields.  "definitions" (char *) has one for each of the source's. */
extern void repl_ddl_update_composite(Oid local, const SourceType *type, List *definitions,
									  const TypePolicy *policy);

/* inspect.c */

/* A valid index on plain columns that covers every row. */
typedef struct TableIndex
{
	Oid index;
	Oid method;
	List *columns; /* of int: attribute numbers */
	bool unique;
	bool deferrable;
	bool primary;
} TableIndex;

extern List *repl_ddl_indexes(Oid relation);
/* NULL if there is none. */
extern TableIndex *repl_ddl_primary_key(Oid relation);
/* InvalidAttrNumber unless the table has a user column of that name. */
extern AttrNumber repl_ddl_find_column(Oid relation, const char *name);
/* The same for a column of the layout, with an error if it is missing. */
extern AttrNumber repl_ddl_fed_column(const Target *target, int position);
/* Do two Lists of int have the same members, in whatever order? */
extern bool repl_ddl_same_columns(const List *a, const List *b);

/* indexes.c */

/* Raises an error unless a btree can hold the layout's key. */
extern void repl_ddl_check_key(const Target *target);
/* Drops what enforces a former key (a List of attribute numbers) of a created table. */
extern void repl_ddl_drop_key(const Target *target, const List *key);

/* scheme.c */

/* What partition_by says. */
typedef struct PartitionScheme
{
	char strategy; /* PARTITION_STRATEGY_* */
	const char *method;
	const char *column;
	const char *argument; /* the step or the modulus as written, or NULL */
} PartitionScheme;

/* One member is set: the months or microseconds of a range of times, or else a plain number. */
typedef struct PartitionStep
{
	int months;
	int64 microseconds;
	int64 number; /* the width of a range of numbers, or the modulus */
} PartitionStep;

extern PartitionScheme repl_ddl_parse_scheme(const char *partition_by);
/* Raises an error if the argument, or the strategy, does not suit the column's type. */
extern PartitionStep repl_ddl_partition_step(const PartitionScheme *scheme, Oid type);

/* partition.c */

extern void repl_ddl_add_hash_partitions(Oid parent, int modulus);

#endif /* REPL_DDL_H */
