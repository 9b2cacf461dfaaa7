/*
 * sap.h
 *	  A source seen through SAP's dictionary.
 *
 * It wraps any other source, which knows only physical tables, and shows the flow logical ones.  A
 * transparent table is its physical table with better types.  Pooled and cluster tables are packed:
 * their rows lie in the records of a container, which they share, and a record is cut into pages,
 * which are the container's rows.  docs/sap.md has the layout that we assume.
 */
#ifndef REPL_SAP_H
#define REPL_SAP_H

#include "utils/hsearch.h"

#include "source/sap/record.h"
#include "source/source.h"

typedef struct SapSource
{
	Source base;
	SourceMethods methods;
	MemoryContext context;
	Source *inner;
	Source *dictionary_reader; /* opens on first use */
	struct SapScan *scan;
	struct SapStream *stream;
} SapSource;

/* sap_source.c */

extern Source *repl_sap_source_connect(const SourceConfig *config);

static inline Source *
repl_sap_inner(Source *source)
{
	return ((SapSource *) source)->inner;
}

/* dictionary.c */

#define TABLE_LIST_NAME "DD02L"

typedef struct SapEntry
{
	struct
	{
		NameData schema;
		NameData name;
	} key;
	TableName table;   /* in the case that the source's names have */
	TableName storage; /* the table itself, or its container */
	const char *label; /* as the dictionary spells it */
	SapClass class;
	List *fields; /* of SapField, in order */
} SapEntry;

/* A hash table of SapEntry, with fields, for those of the TableNames that the dictionary knows. */
extern HTAB *repl_sap_look_up(SapSource *source, List *names);
/* The same, without fields, for the packed tables of these schemas, or for all of their tables. */
extern HTAB *repl_sap_list(SapSource *source, List *schemas, bool only_packed);
extern SapEntry *repl_sap_entry(HTAB *entries, TableName name);
extern List *repl_sap_packed_entries(HTAB *entries);
/* Position of the column with that name in either case, or -1. */
extern int repl_sap_find_column(const SourceTable *table, const char *name);
/* The same, but raises an error if there is none. */
extern int repl_sap_require_column(const SourceTable *table, const char *name);
/* For Feed.condition: the rows whose column, which may be padded to "width", holds one of these. */
extern char *repl_sap_condition(const SourceColumn *column, int width, List *labels);

/* describe.c */

extern char *repl_sap_id(const SapEntry *entry, const char *physical_id);
extern char *repl_sap_fingerprint(const SapEntry *entry, const char *physical_fingerprint);
extern SourceTable *repl_sap_describe_table(const SapEntry *entry, const SourceTable *physical);

/* table.c */

/* Where a container has what. */
typedef struct Container
{
	int nkeys;
	int *keys;
	int page; /* -1 in a pool, whose records have one page */
	int length;
	int data;
} Container;

/* What a description says beyond SourceTable. */
typedef struct SapTable
{
	SapClass class;
	SourceTable *physical;
	const char *mark;		/* changes with what the dictionary says; NULL for SAP_UNKNOWN */
	SapField **conversions; /* TRANSPARENT: for each column, or NULL; itself NULL if all are */
	Container container;	/* packed tables only, like "layout" */
	RecordLayout layout;
} SapTable;

extern const SapTable *repl_sap_table(SourceTable *description);
/* The field whose type a column of a transparent table is to take, or NULL if it keeps its own. */
extern SapField *repl_sap_conversion(List *fields, const SourceTable *physical, int position);
extern bool repl_sap_is_string(const SourceColumn *column);
extern bool repl_sap_is_builtin(const SourceColumn *column, const char *type);

/* catalog.c */

extern List *repl_sap_storage_names(HTAB *entries, List *names);
extern List *repl_sap_describe(Source *source, List *names);
extern List *repl_sap_survey(Source *source, List *schemas, List *feeds);
extern List *repl_sap_browse(Source *source);
extern List *repl_sap_check(Source *source, List *feeds);
extern Drift repl_sap_drift(Source *source, SourceTable *before, SourceTable *after);

/* feeds.c */

/* Its owner is the List of the logical feeds that it serves; the first gave the description. */
extern Feed *repl_sap_physical_feed(const Feed *logical);
/* One for each physical table. */
extern List *repl_sap_physical_feeds(List *logical);
/* The cells of a table that is not packed, which may be NULL, as its description has them. */
extern const Cell *repl_sap_convert_row(const Source *source, SourceTable *table,
										const Cell *cells);

/* pages.c */

typedef struct Pages Pages;

/* They live no longer than the transaction, and spill to disk. */
extern Pages *repl_sap_pages_begin(bool hides_values);
/* Counts a container's row as removed (-1) or added (1).  False if cells of it were not sent. */
extern bool repl_sap_pages_add(Pages *pages, int container_number, const Container *container,
							   const Cell *cells, int sign);
/* After all are added: each record that they change, until the next call; then NULL. */
extern RecordChange *repl_sap_pages_next(Pages *pages);
extern void repl_sap_pages_end(Pages *pages);

/* scan.c */

extern List *repl_sap_split(Source *source, List *feeds, int64 bytes, List **storage);
extern void repl_sap_begin_scan(Source *source, const ScanRequest *request);
extern const Cell *repl_sap_scan(Source *source);

/* stream.c */

/* The wrapped source's part of a position, which may be NULL. */
extern const char *repl_sap_inner_position(const char *position);
extern void repl_sap_open_stream(Source *source, const char *position, List *feeds);
extern bool repl_sap_set_feeds(Source *source, List *feeds);
extern const SourceEvent *repl_sap_read(Source *source);
extern char *repl_sap_position(Source *source);
extern List *repl_sap_take_stale(Source *source);

#endif /* REPL_SAP_H */
