/*
 * fdw_source.h
 *	  What the parts of a source that is read through its foreign-data wrapper share.
 *
 * Such a source has no stream and no snapshots.  Its tables are the user's foreign tables, or else
 * what the wrapper imports under that name.  We read those as temporary foreign tables, which
 * nobody else sees, no dump holds, and no crash leaves behind.
 */
#ifndef REPL_FDW_SOURCE_H
#define REPL_FDW_SOURCE_H

#include "executor/tuptable.h"
#include "foreign/foreign.h"
#include "nodes/execnodes.h"

#include "source/common.h"
#include "source/fdw/adapter.h"
#include "support/support.h"

typedef struct FdwSource
{
	Source base;
	MemoryContext context;
	Oid server;
	const char *wrapper;
	const Adapter *adapter; /* NULL for most wrappers */
	struct FdwScan *scan;	/* the latest; it lasts until the next */
	bool hides_values;		/* as the feed of the latest scan says */
	List *change_tables;	/* of SourceTable: those that were read */
	List *unpurged;			/* names (char *) of change tables that refused a DELETE */
} FdwSource;

/* fdw_source.c */

extern Source *repl_fdw_source_connect(const SourceConfig *config, const ForeignServer *server);

/* import.c */

/* A table that the wrapper offers. */
typedef struct Import
{
	TableName name;
	const char *command; /* CREATE FOREIGN TABLE */
} Import;

/* The Imports among "names" (char *) in a remote schema; with NIL, all of it. */
extern List *repl_fdw_import(FdwSource *source, const char *schema, List *names);
extern TupleDesc repl_fdw_import_columns(const char *command);
/* Opens the temporary foreign table for a command, and creates it first if need be. */
extern Relation repl_fdw_import_open(FdwSource *source, const char *command);

/* catalog.c */

/* The user's foreign table of that name, if it is this server's; else InvalidOid. */
extern Oid repl_fdw_local_table(Oid server, TableName name);
/* NULL if there is none. */
extern SourceTable *repl_fdw_describe_one(FdwSource *source, TableName name);
/*
 * The foreign table, locked.  Raises ERRCODE_REPL_RESCAN unless it is as described, which for an
 * imported one is checked only with "imports_again".
 */
extern Relation repl_fdw_open(FdwSource *source, const SourceTable *table, bool imports_again);
extern List *repl_fdw_describe(Source *source, List *names);
extern List *repl_fdw_survey(Source *source, List *schemas, List *feeds);
extern List *repl_fdw_browse(Source *source);

/* watch.c */

/* Stands around each call into a wrapper, which must neither warn nor stay silent for long. */
extern void repl_fdw_watch_begin(const FdwSource *source);
extern void repl_fdw_watch_end(void);

/* cursor.c */

typedef struct Cursor Cursor;

/* Quoted and qualified. */
extern char *repl_fdw_relation_name(Relation relation);
extern Form_pg_attribute repl_fdw_column(Relation relation, const char *name);
/* Selects "columns" (char *) where the SQL "condition" holds, in the current memory context. */
extern Cursor *repl_fdw_cursor_open(FdwSource *source, Relation table, List *columns,
									const char *condition);
/* A row with all its values extracted; NULL after the last, when the cursor is gone. */
extern TupleTableSlot *repl_fdw_cursor_next(Cursor *cursor);

/* csv/rows.c */

/* Is it a table of file_fdw whose file we read ourselves? */
extern bool repl_csv_can_read(const FdwSource *source, Relation table);
/* For a scan of such a table, in which the wrapper has opened nothing. */
extern void repl_csv_take_over(ForeignScanState *scan);

/* files.c */

/* Raises an error if the source is a workbook whose dates the wrapper would shift. */
extern void repl_fdw_check_workbook(const FdwSource *source);

/* Looks out for a last line of totals. */
typedef struct Totals Totals;

/* For rows of these columns (char *).  NULL if the source is no file that could have one. */
extern Totals *repl_fdw_totals_begin(const FdwSource *source, const Feed *feed, Relation table,
									 List *names);
extern void repl_fdw_totals_note(Totals *totals, const TupleTableSlot *row);
/* Raises an error if the last row was one. */
extern void repl_fdw_totals_end(const Totals *totals);

/* position.c */

/* A position holds "fields" (char *), and is void once the table is read in another way. */
extern char *repl_fdw_position_write(const FdwSource *source, const Feed *feed, List *fields);
/* NIL if it is void or NULL. */
extern List *repl_fdw_position_read(const FdwSource *source, const Feed *feed,
									const char *position);

/* Follows the highest value of a column at a distance, so that late commits are still ahead. */
typedef struct Trail Trail;

/* "fields" are those that repl_fdw_trail_end() gave, or NIL. */
extern Trail *repl_fdw_trail_begin(Form_pg_attribute column, List *fields);
/* SQL for the rows that may be new. */
extern char *repl_fdw_trail_condition(const Trail *trail);
extern void repl_fdw_trail_note(Trail *trail, Datum value);
extern List *repl_fdw_trail_end(Trail *trail);

/* change_table.c */

/* The entries that one poll has read from a table's change table. */
typedef struct Entries Entries;

/* Raises an error unless the feed's change table is there, and has the key's columns. */
extern SourceTable *repl_fdw_change_table(FdwSource *source, const Feed *feed);
/* Are entries removed once they are read, going by the fields of a position? */
extern bool repl_fdw_entries_are_purged(List *fields);
/* They live in the current memory context, and outlast the transaction. */
extern Entries *repl_fdw_entries_read(FdwSource *source, const Feed *feed, Relation table,
									  List *fields);
/* The next few keys, each a List of its values as text, and SQL for their rows; or NIL. */
extern List *repl_fdw_entries_next(Entries *entries, char **condition);
/* Returns NULL, or why they have to stay. */
extern char *repl_fdw_entries_purge(Entries *entries);
extern List *repl_fdw_entries_fields(const Entries *entries);

/* triggers.c */

/* What creates the feed's change table and fills it, in the source's dialect; or NULL. */
extern char *repl_fdw_trigger_sql(const FdwSource *source, const Feed *feed);

/* scan.c */

extern Tracking repl_fdw_tracking(Source *source, const Feed *feed, const char *position);
extern void repl_fdw_begin_scan(Source *source, const ScanRequest *request);
extern const Cell *repl_fdw_scan(Source *source);
extern bool repl_fdw_row_is_gone(Source *source);
extern char *repl_fdw_scan_position(Source *source);
extern char *repl_fdw_purge(Source *source);

#endif /* REPL_FDW_SOURCE_H */
