/*
 * route.h
 *	  One table's way from source to target: its description, transform and target, fitted together.
 */
#ifndef REPL_ROUTE_H
#define REPL_ROUTE_H

#include "catalog/records.h"

typedef struct Route
{
	MemoryContext context; /* holds the route, but not the next three */
	const Flow *flow;
	Source *source;
	FlowTable *table;

	Feed *feed;			  /* its owner is this route */
	Transform *transform; /* NULL, like what follows, if the table is gone */
	const Layout *layout; /* the transform's */
	Layout stored;		  /* with the write mode's columns */
	Layout fed;			  /* the same in the source's types; set by repl_route_establish() */
	Target target;
	SinkTable *outlet; /* in its place, if the flow is outbound */
	bool needs_sync;   /* establishing it left the target's rows out of date */
	bool wants_fields; /* of events: the target's columns take them by name */

	Row *old_row; /* reused for every change */
	Row *new_row;
	struct Vetting *vetting; /* made by repl_outlet_vet_row() */
	struct Lane *lane;		 /* the flow worker's */
	int64 queued_bytes;		 /* likewise */
	bool was_missed;		 /* likewise: an earlier review found its source table dropped */
	TimestampTz polled;		 /* likewise, like the next */
	TimestampTz polled_exactly;
} Route;

static inline bool
repl_table_wants_stream(const FlowTable *table)
{
	return table->load_type != LOAD_INITIAL_ONLY && !table->is_polled;
}

static inline bool
repl_table_streams(const FlowTable *table)
{
	return repl_table_wants_stream(table) && table->progress.phase != PHASE_GONE;
}

/* Rows that the source lacks belong on such a target. */
static inline bool
repl_table_retains_rows(const FlowTable *table)
{
	return table->ignores_deletes || table->on_existing_rows == EXISTING_KEEP;
}

/* A reconcile cannot make up for changes that such a table misses. */
static inline bool
repl_table_needs_every_change(const FlowTable *table)
{
	return table->write_mode == WRITE_APPEND || table->write_mode == WRITE_HISTORY ||
		   table->load_type == LOAD_DELTA_ONLY || table->target_kind == TARGET_RECORDS;
}

/* Nor can it tell such a table which rows came or went, so waiting changes go before it. */
static inline bool
repl_table_needs_backlog(const FlowTable *table)
{
	return repl_table_needs_every_change(table) || table->write_mode == WRITE_SOFT_DELETE ||
		   repl_table_retains_rows(table);
}

/* A row that the source deletes belongs on such a target, so its reject is all that tells of it. */
static inline bool
repl_table_keeps_deleted(const FlowTable *table)
{
	return table->ignores_deletes || table->write_mode != WRITE_MIRROR;
}

static inline bool
repl_table_needs_empty_target(const FlowTable *table)
{
	return table->on_existing_rows == EXISTING_STOP && table->load_type != LOAD_DELTA_ONLY;
}

/* Its next sync reads no rows, and only marks where its changes begin. */
static inline bool
repl_table_skips_load(const FlowTable *table)
{
	return table->load_type == LOAD_DELTA_ONLY || (table->on_existing_rows == EXISTING_TRUST &&
												   !table->created && !table->progress.loaded);
}

/* Such a target may rightly hold keys that the source lacks, or lack some that it has. */
static inline bool
repl_table_may_differ_in_keys(const FlowTable *table)
{
	return repl_table_retains_rows(table) || table->write_mode == WRITE_SOFT_DELETE ||
		   table->load_type == LOAD_DELTA_ONLY;
}

/* events.c: for a source of events, before and after the transform is planned */

extern void repl_events_shape(Route *route, Shape *shape);
extern void repl_events_plan_feed(Route *route);

/* connect.c */

extern bool repl_flow_streams(const Flow *flow, List *tables);
extern bool repl_flow_polls(const Flow *flow, List *tables);
/* Invents a capture name if the flow has none.  "on_wait" is optional. */
extern Source *repl_flow_connect(const Flow *flow, bool streams, void (*on_wait)(const char *));
/* Changes with the servers and user mappings.  Raises an error if their use is not allowed. */
extern uint64 repl_flow_access_mark(const Flow *flow, const Source *source, bool with_target);

/* route.c: routes live in a child of the current memory context */

/* From the stored description, changing nothing. */
extern Route *repl_route_open(const Flow *flow, Source *source, FlowTable *table);
/*
 * Creates or alters the target to fit "now", and updates "table" but not the catalog.  If "now" is
 * not the table that it was last fitted to, columns are matched by name.
 */
extern Route *repl_route_establish(const Flow *flow, Source *source, FlowTable *table,
								   const SourceTable *now);
/* Raises the error for a table that the source does not have. */
extern _Noreturn void repl_route_report_missing(const Flow *flow, TableName name);
extern _Noreturn void repl_route_report_contest(const Flow *flow, const FlowTable *table,
												const Contest *contest);
extern void repl_route_refuse_contested(const Flow *flow, const FlowTable *table, List *contests);
extern _Noreturn void repl_route_report_existing_rows(const char *target);
extern bool repl_route_target_exists(const FlowTable *table);
/* Has a local target columns that are not fed? */
extern bool repl_route_has_other_columns(const Route *route);
/* The columns (char *) that names in a setting stand for. */
extern List *repl_route_column_names(const SourceTable *description, List *typed);
/* With "streaming", only those of tables whose changes are captured. */
extern List *repl_routes_feeds(List *routes, bool streaming);

/* repl_target_scan() and repl_target_fetch(), for any kind of target. */
extern void repl_route_scan_target(Route *route, const Digest *digest, const bool *wanted,
								   RowCallback callback, void *arg);
extern void repl_route_fetch_target(Route *route, List *keys, RowCallback callback, void *arg);

/* doubts.c */

/* Sets those of route->fed.  "before" is the layout that the target was fed with until now. */
extern void repl_route_raise_doubts(Route *route, const Layout *before, const SourceTable *now);
/* The route's layout with its stored doubts; columns with "least" or more are incomparable. */
extern Layout repl_route_layout_without(const Route *route, Doubt least);
extern bool repl_route_has_rewritten_column(const Route *route);
/* Is what identifies a row in doubt, if only by DDL that we have yet to follow? */
extern bool repl_route_has_rewritten_identity(const Route *route);
/* Stops a table with retained rows, since the row with this key may be a changed one of those. */
extern void repl_route_refuse_repeat(const Route *route, const char *key);

/* tracking.c */

/* Fills in what the feed says about polls, once the transform is final. */
extern void repl_route_plan_tracking(Route *route);
/* Is the watermark a column that the stored description does not have yet? */
extern bool repl_route_lacks_watermark(const FlowTable *table);

/* intake.c */

/* Makes errors name the table until repl_route_unblame(). */
extern void repl_route_blame(ErrorContextCallback *frame, const FlowTable *table);
extern void repl_route_unblame(ErrorContextCallback *frame);
/* The table that the latest error named, or 0.  Forgets it. */
extern int repl_route_take_blame(void);

/* True if the table's changes can be netted by key; else they are tallied as whole images. */
extern bool repl_route_nets(const Route *route);
extern void repl_route_refuse_null_key(const Route *route, const Row *row);
/*
 * True if the source cannot share a snapshot, and the table may yet be loaded in ranges.  Each is
 * then read at a time of its own, and the changes since the earliest are laid over them all.
 */
extern bool repl_route_may_overlap(const Route *route);
/* Does each update carry all the values that the flow reads? */
extern bool repl_feed_has_whole_new_rows(const Feed *feed);

/* Transforms a source's change into the current memory context.  False if none is left of it. */
extern bool repl_route_convert(Route *route, const SourceEvent *event, Change *change);

typedef struct RowReader
{
	RowCallback row;
	/* Optional.  Takes the rows that cannot be transformed, which otherwise raise the error. */
	void (*bad_row)(void *arg, const char *key, ErrorData *error);
	void *arg;
	/* Optional.  Ends the scan early, after which the source can only be closed. */
	bool (*has_enough)(void *arg);
	/* For SCAN_CHANGES.  Takes the key of a row that was deleted, or that the filter excludes. */
	RowCallback gone;
	/* Optional.  Is shown the cells of each row that was read without an error. */
	void (*cells)(void *arg, const Cell *cells);
} RowReader;

/* Reads the source's rows through the transform.  The request's feed is filled in. */
extern void repl_route_scan(Route *route, ScanRequest request, const RowReader *reader);

#endif /* REPL_ROUTE_H */
