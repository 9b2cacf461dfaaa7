/*
 * description.h
 *	  A source table in PostgreSQL's terms.
 *
 * A source describes a table as a JSON document, which the catalog stores as it is.  All names
 * are unquoted and in the local encoding, and none may be trusted.
 */
#ifndef REPL_DESCRIPTION_H
#define REPL_DESCRIPTION_H

#include "nodes/pg_list.h"

typedef enum SourceTypeKind
{
	SOURCE_TYPE_BUILTIN, /* in pg_catalog, arrays included */
	SOURCE_TYPE_EXTENSION,
	SOURCE_TYPE_ENUM,
	SOURCE_TYPE_DOMAIN,
	SOURCE_TYPE_COMPOSITE,
	SOURCE_TYPE_RANGE,
	SOURCE_TYPE_MULTIRANGE,
	SOURCE_TYPE_ARRAY,
	SOURCE_TYPE_LOCAL, /* one of this very database */
	SOURCE_TYPE_OPAQUE /* a base type that belongs to no extension */
} SourceTypeKind;

typedef struct SourceCollation
{
	const char *schema;
	const char *name;
	char provider;		/* as in pg_collation */
	const char *locale; /* for ICU; LC_COLLATE for libc */
	const char *ctype;	/* libc only */
	bool deterministic;
} SourceCollation;

typedef struct SourceLabel
{
	int64 id; /* survives a rename */
	const char *name;
} SourceLabel;

typedef struct SourceType
{
	SourceTypeKind kind;
	const char *schema;
	const char *name;
	const char *extension;			 /* EXTENSION */
	struct SourceType *base;		 /* a domain's base, a range's subtype, an array's element, or
									  * a multirange's range */
	int32 base_typmod;				 /* DOMAIN */
	SourceCollation *base_collation; /* DOMAIN, RANGE; NULL for the default */
	const char *multirange_name;	 /* RANGE */
	List *labels;					 /* ENUM: of SourceLabel, in order */
	List *fields;					 /* COMPOSITE: of SourceColumn */
	struct SourceType *as_table; /* COMPOSITE: if it is a table's row, the same under that name */
} SourceType;

typedef struct SourceColumn
{
	int id; /* positive; survives a rename, and is not used again after a drop */
	const char *name;
	SourceType *type;
	int32 typmod;
	SourceCollation *collation; /* NULL for the type's own */
	bool not_null;
	bool binary;		/* the binary form means the same in every database */
	bool may_be_unsent; /* can be CELL_UNCHANGED when old rows are not whole */
	bool is_rewritten;	/* drift() may set it in "after": values may have changed without events */
	const char *remedy; /* optional: what to do about a value that its type refuses */
	const char *generated; /* the expression of a generated column, which is never sent */
} SourceColumn;

typedef struct SourceIndex
{
	const char *method;
	List *columns; /* of int: positions in SourceTable.columns */
} SourceIndex;

typedef struct SourceTable
{
	const char *document;	 /* all of this, as JSON */
	const char *fingerprint; /* changes whenever the document does */
	const char *id;			 /* survives a rename, but not a drop */
	const char *schema;
	const char *name;
	int ncolumns;
	SourceColumn *columns;
	List *key;				 /* of int: positions of unique, not-null columns; NIL if none */
	bool key_is_exact;		 /* unique after every single change, so not deferrable */
	List *indexes;			 /* of SourceIndex: on plain columns, not partial, the key's left out */
	bool is_view;			 /* no stream tells of its changes */
	bool rows_age_out;		 /* they vanish without having been deleted */
	SourceCollation *locale; /* the source database's; NULL if it is not PostgreSQL */
	struct SourceTable
		*former;		 /* optional: as it was before the changes that are still to be read */
	void *private_facts; /* parsed from the document by the source, on first use */
} SourceTable;

/* Allocates in the current memory context, and raises an error on a malformed document. */
extern SourceTable *repl_description_parse(const char *document);
/* The same table, with that one as its "former". */
extern SourceTable *repl_description_with_former(const SourceTable *table,
												 const SourceTable *former);
/* Position in table->columns of the column with that id, or -1. */
extern int repl_description_position(const SourceTable *table, int column_id);
/* The same by name. */
extern int repl_description_find(const SourceTable *table, const char *name);

static inline bool
repl_description_has(const SourceTable *table, const char *name)
{
	return repl_description_find(table, name) >= 0;
}

#endif /* REPL_DESCRIPTION_H */
