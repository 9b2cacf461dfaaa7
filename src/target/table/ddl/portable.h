/*
 * portable.h
 *	  The parts of defining a target that serve another database as well.
 */
#ifndef REPL_DDL_PORTABLE_H
#define REPL_DDL_PORTABLE_H

#include "change/row.h"
#include "source/handover.h"

/* statements.c */

/* These raise an error for a name that the parser would cut short. */
extern const char *repl_ddl_quote(const char *name);
extern char *repl_ddl_qualify(const char *schema, const char *name);
extern char *repl_ddl_type_name(Oid type, int32 typmod);

/* types.c */

/* What a type is made of, as SQL. */
typedef struct TypeParts
{
	const char *base;	   /* of a domain, with its collation; or of a range, without */
	const char *collation; /* of a range, or NULL */
	List *fields;		   /* of a composite: for each its name and type (char *) */
} TypeParts;

/* The statement that creates an enum, domain, composite or range in schema "home". */
extern char *repl_ddl_type_definition(const SourceType *type, const char *home,
									  const TypeParts *parts);

/* collations.c */

extern char *repl_ddl_collation_definition(const SourceCollation *collation, const char *home);

/* members.c */

/* The labels of an enum or the fields of a composite, as SourceLabels. */
extern List *repl_ddl_members(const SourceType *type);
/*
 * The actions (char *) of ALTER TYPE for a type that has the members "names" (char *), and stands
 * for one whose members were "former".  "fields" is as in TypeParts.
 */
extern List *repl_ddl_member_changes(const SourceType *type, const List *names, const List *former,
									 const List *fields);

/* handover.c */

/*
 * A query for the sequences that a column owns or its default calls, from SQL for its two numbers.
 */
extern char *repl_ddl_sequences_sql(const char *table, const char *column);
/* Moves the sequence "name" past the source's, never back unless it "is_new". */
extern char *repl_ddl_advance_sql(const char *name, const SourceSequence *sequence, bool is_new);

/* succession.c */

/*
 * For each column of "after", its position in "before" or -1.  They match by source_id, or by name
 * where one of the two has none.
 */
extern int *repl_ddl_match_columns(const Layout *before, const Layout *after);

#endif /* REPL_DDL_PORTABLE_H */
