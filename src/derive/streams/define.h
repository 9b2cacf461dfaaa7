/*
 * define.h
 *	  What the files that create and drop streams and their outputs share.
 *
 * Users' text goes into a statement only once the parser has found it to be just what was asked
 * for, and is followed by a new line, which ends any comment in it.
 */
#ifndef REPL_STREAM_DEFINE_H
#define REPL_STREAM_DEFINE_H

#include "derive/streams/recipe.h"

/* A table or view that is about to be created. */
typedef struct NewName
{
	Oid schema;
	const char *name;
	const char *text;
} NewName;

/* define.c */

/* Raises an error if the name is taken. */
extern NewName repl_name_resolve(const RangeVar *name);
/* A free name in the same schema that ends in "label". */
extern NewName repl_name_beside(NewName table, const char *label);
extern Oid repl_name_created(NewName name);
/* NULL unless the text is one statement of that kind. */
extern RawStmt *repl_parse_one(const char *text, NodeTag kind);
/* Checks that the caller owns the stream, and keeps it still while it or its outputs change. */
extern void repl_stream_lock_to_change(Oid stream);

/* define_stream.c */

/* Makes the table store rows, or not. */
extern void repl_stream_fit_storage(Oid table, int64 retention);

#endif /* REPL_STREAM_DEFINE_H */
