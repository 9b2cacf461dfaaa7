/*
 * draft.h
 *	  A local file that is being written, and that no reader takes for data.
 *
 * It is closed and removed when the memory context in which it was made goes.
 */
#ifndef REPL_TRANSPORT_DRAFT_H
#define REPL_TRANSPORT_DRAFT_H

#include "lib/stringinfo.h"

typedef struct Draft
{
	int file;
	const char *path; /* in UTF-8; NULL if it has none, or none to be removed */
	MemoryContextCallback cleanup;
} Draft;

/* One without a name, among the server's temporary files. */
extern Draft *repl_draft_scratch(void);
/* Replaces what is at "path". */
extern Draft *repl_draft_create(const char *path);

/* Moves the bytes to the end of the file. */
extern void repl_draft_drain(Draft *draft, StringInfo bytes);

/* Reports errno, and "action" as in "could not ...".  The path may be NULL, as a draft's. */
extern _Noreturn void repl_file_failure(const char *action, const char *path);

#endif /* REPL_TRANSPORT_DRAFT_H */
