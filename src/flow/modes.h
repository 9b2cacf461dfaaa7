/*
 * modes.h
 *	  The write modes, each as plain changes to a table with a few more columns.
 */
#ifndef REPL_MODES_H
#define REPL_MODES_H

#include "catalog/records.h"

/* How the target stores rows of "layout".  The result has columns of its own. */
extern Layout repl_mode_layout(const FlowTable *table, const Layout *layout);
/* Refuses a target in which the mode's columns, from "first" on, have other types. */
extern void repl_mode_check_columns(const FlowTable *table, const Layout *stored, int first,
									const LayoutColumn *actual);
/* Can keys be equal and yet differ in their bytes, like 1.0 and 1.00? */
extern bool repl_mode_key_has_spellings(const Layout *layout);

typedef struct ModeWriter
{
	const FlowTable *table;
	const Layout *layout;
	const Layout *stored;
	bool loading; /* inserts are the first load's */
	Oid sequence; /* found on first use */
	void (*store)(void *arg, const Change *change);
	void *arg;
} ModeWriter;

/* Takes a change with whole rows that leaves the key alone.  Allocates in the current context. */
extern void repl_mode_write(ModeWriter *writer, const Change *change, TimestampTz time);
/* For a stored row of soft_delete or append; "layout" is without the mode's columns. */
extern bool repl_mode_is_marked_deleted(const Layout *layout, const Row *row);

#endif /* REPL_MODES_H */
