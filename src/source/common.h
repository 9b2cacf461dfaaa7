/*
 * common.h
 *	  What the kinds of source have in common: waiting, stored text, gaps and findings.
 */
#ifndef REPL_SOURCE_COMMON_H
#define REPL_SOURCE_COMMON_H

#include "source/source.h"

#define STORED_VERSION "1 "

/* Waits for socket "events", or returns 0 after the time.  Leaves the latch set if it was. */
extern int repl_source_wait_socket(pgsocket socket, int events, long milliseconds);
extern void repl_source_sleep(long milliseconds);

/* Returns what follows the format version of a stored position, mark, snapshot or range. */
extern const char *repl_source_stored_body(const char *stored);
extern void repl_source_stored_require(bool holds, const char *stored);

/* Each of these raises an error. */
extern void repl_source_fail_gap(const Source *source, const char *detail);
extern void repl_source_fail_rewound(const Source *source, const char *detail);

extern List *repl_source_add_finding(List *findings, Severity severity, const char *table,
									 const char *problem, const char *remedy);

static inline Cell
repl_text_cell(const char *text)
{
	return (Cell){text, (int32) strlen(text), CELL_TEXT};
}

#endif /* REPL_SOURCE_COMMON_H */
