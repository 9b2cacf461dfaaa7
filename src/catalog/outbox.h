/*
 * outbox.h
 *	  Our tables for outbound targets.  records.h says how they are called.
 */
#ifndef REPL_CATALOG_OUTBOX_H
#define REPL_CATALOG_OUTBOX_H

#include "catalog/records.h"

/* outlets.c */

typedef enum OutletState
{
	OUTLET_NEW,		/* nothing was sent */
	OUTLET_LOADING, /* at most parts of a first load */
	OUTLET_OPEN
} OutletState;

/* Where a table goes, and how far it has come there. */
typedef struct Outlet
{
	SinkTable table; /* without its layout and description */
	const char *server;
	const char *label; /* of the source table */
	const char *description;
	OutletState state;
	int64 shipped;
	const char *layout; /* of what was shipped last */
	const char *latest_layout;
} Outlet;

extern Outlet *repl_outlet_read(int table);
/* Replaces the layout of one that is new; else it changes with the next parcel. */
extern void repl_outlet_store(const Flow *flow, const SinkTable *table, const char *location);
/* NULL unless another table goes to that place on the flow's target. */
extern Contest *repl_outlet_contest(const Flow *flow, int table, const char *location);
/* Is one of the columns new, under a name that an earlier one has had? */
extern bool repl_outlet_reuses_name(int table, List *names);
extern void repl_outlet_set_state(int table, OutletState state);
extern void repl_outlet_store_shipped(int table, int64 parcel, const char *layout);

/* Layouts are stored as text, without their indexes. */
extern char *repl_layout_to_text(const SinkTable *table);
/* Columns keep their source_id only if "relative_to" is a layout of the same source table. */
extern Layout *repl_layout_from_text(const char *text, const char *relative_to);

/* outbox.c */

/* The first of "count" new sequence numbers. */
extern int64 repl_outbox_reserve(int64 count);
extern void repl_outbox_put(int table, int64 count, const bytea *records);
extern void repl_outbox_put_layout(int table, const char *layout);

/* What one table has in the outbox. */
typedef struct Cargo
{
	int table;
	int64 bytes;
	bool has_parcel;
	TimestampTz since;
} Cargo;

/* The Cargos of the flow's tables, but for those that a sync job has. */
extern List *repl_outbox_survey(int flow);

/* Ends parcels at about "bytes" and before each layout.  Only with "all" may the last be short. */
extern void repl_outbox_seal(int table, int64 bytes, bool all);

/* The entries that are numbered from first to last. */
typedef struct ParcelBounds
{
	int64 first;
	int64 last;
	const char *layout; /* if it brings a new one */
} ParcelBounds;

/* False if the table has no sealed parcel after that number. */
extern bool repl_outbox_next_parcel(int table, int64 after, ParcelBounds *bounds);
/* The parcel's records after the entry *number, which is moved on; NULL at the end. */
extern bytea *repl_outbox_next_records(int table, const ParcelBounds *bounds, int64 *number);
extern void repl_outbox_delete(int table, const ParcelBounds *bounds);
/* For a target that is about to be prepared: all parcels are to be read in the latest layout. */
extern void repl_outbox_renew_layouts(int table);
/*
 * For a target that is about to be prepared and reconciled.  The next parcel follows no other.
 * Returns whether any records went.
 */
extern bool repl_outbox_discard(int table);

/* sent_rows.c */

/* Of Rows; each of "removed" takes one equal row away. */
extern void repl_sent_rows_change(int table, const Layout *layout, List *removed, List *added);
/* All rows, or with "keys", a List of Rows, those whose keys hash alike. */
extern void repl_sent_rows_read(int table, const Layout *layout, List *keys, RowCallback callback,
								void *arg);
extern void repl_sent_rows_clear(int table);

#endif /* REPL_CATALOG_OUTBOX_H */
