/*
 * transform.h
 *	  From a source's cells to a target's rows: decode, filter, project, cast.
 *
 * Expressions are PostgreSQL's own, parsed from text and run by the executor, as the current user
 * and under the pinned settings.  A transform lives in the memory context it was planned in, and
 * may be used in any later transaction.
 */
#ifndef REPL_TRANSFORM_H
#define REPL_TRANSFORM_H

#include "change/row.h"
#include "source/source.h"

/* What the user asked for.  Any member may be NULL or NIL. */
typedef struct Shape
{
	const char *projection;
	List *exclude_columns; /* of char * */
	const char *filter;
	bool filter_is_optional; /* add_schema's: left out if the table lacks one of its columns */
	List *key;				 /* of char *: output columns */
	List *fallback_key;		 /* the target's own key, for when the source gives none */
	List *target_generates;	 /* of char *: the target's own generated columns */
	bool key_is_place;	/* the source's only says where a row lies: no secret, and not needed */
	const char *origin; /* adds a constant text column "origin", first in the key if any */
	const char *search_path; /* for the names in projection and filter */
	Oid role;				 /* plans and runs it all, in place of the current user */
} Shape;

/* A source column's type in this database. */
typedef struct LocalType
{
	Oid type;
	int32 typmod;
	Oid collation;
	bool stand_in; /* the type does not exist here, so values are read from their text form */
} LocalType;

/* Called once for each source column that turns out to be needed. */
typedef LocalType (*TypeResolver)(const SourceColumn *column, void *arg);

typedef struct Resolvers
{
	TypeResolver usual;
	TypeResolver copied; /* optional: in its place, for the columns that no expression reads */
	void *arg;
} Resolvers;

typedef struct Transform
{
	Layout layout;		 /* of the output */
	Feed feed;			 /* what to ask of the source; what depends on the target is unset */
	bool key_is_unique;	 /* the source's key comes through unharmed, so no two rows share ours */
	bool is_plain_copy;	 /* no filter, and each comparable column is a sent one, of its own type */
	bool filter_applies; /* false if there is none, or an optional one was left out */
} Transform;

/* Raises an error that names the table, the cause and the remedy if the shape cannot work. */
extern Transform *repl_transform_plan(SourceTable *table, const Shape *shape, int encoding,
									  Resolvers resolvers);

/*
 * Makes the output take the types of "stored", which has the layout's columns in order, and
 * updates the members above.  A value that the new type would round or cut raises an error.
 */
extern void repl_transform_cast(Transform *transform, const LayoutColumn *stored);

/* The positions (int) of the source's columns that a column of the layout is made of. */
extern List *repl_transform_inputs(const Transform *transform, int column);
extern bool repl_projection_has_star(const char *projection);
/* Have two projections, of which either may be NULL, the same expression for this name? */
extern bool repl_transform_writes_alike(const Transform *transform, const char *name,
										const char *one, const char *other);

typedef enum RowPart
{
	WHOLE_ROW,
	KEY_ONLY,	   /* the other columns are left null */
	UNFILTERED_KEY /* the same, whatever the filter says */
} RowPart;

/*
 * Fills "row" (from repl_row_create), unless the filter excludes it.  Values go into the current
 * memory context, which the caller resets often.  Columns are decoded only when needed, so a bad
 * value in an excluded row does no harm.  Needs an active snapshot.
 */
extern bool repl_transform_row(Transform *transform, const Cell *cells, RowPart part, Row *row);

/* repl_row_to_json(), which may call a type's cast, as the transform's role. */
extern char *repl_transform_json(Transform *transform, const Layout *layout, const Row *row);

/*
 * For messages: "(id)=(7)", from the source's key, with the pseudonyms of hidden values.  Safe in
 * an error context callback.
 */
extern char *repl_transform_describe_key(Transform *transform, const Cell *cells);

/*
 * For PG_CATCH, outside ErrorContext: raises the error again without the values that it may quote.
 * The optional "label" says where it happened.
 */
extern _Noreturn void repl_conceal_error(const char *label, const char *remedy);
/*
 * The same for an error from reading a source, which is left alone unless it is about values.
 * With "own_hints", the hints of such errors are ours, and are kept.
 */
extern _Noreturn void repl_conceal_source_error(bool own_hints);

/*
 * A table's position as it is stored, and back: it is enciphered if it may hold a hidden value.
 * NULL stays NULL, and is also what one gives that was sealed under another secret.
 */
extern const char *repl_transform_seal(const Transform *transform, const char *position);
extern const char *repl_transform_unseal(const Transform *transform, const char *stored);

/* Checks only that the text is one condition, before any table is known. */
extern void repl_transform_check_filter(const char *filter);

#endif /* REPL_TRANSFORM_H */
