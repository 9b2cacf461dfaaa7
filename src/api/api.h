/*
 * api.h
 *	  What the SQL-callable functions share.
 */
#ifndef REPL_API_H
#define REPL_API_H

#include "fmgr.h"

#include "flow/route.h"
#include "support/support.h"

/* arguments.c */

/* NULL for a null, unless "name" is given for the error. */
extern char *repl_argument_text(FunctionCallInfo fcinfo, int position, const char *name);
/* The text of an anycompatible that is a string or an interval; NULL for a null. */
extern char *repl_argument_schedule(FunctionCallInfo fcinfo, int position);

/* The arguments from "first" on that are not null, as Settings named like them. */
extern List *repl_arguments_settings(FunctionCallInfo fcinfo, int first);
extern List *repl_settings_add(List *settings, const char *name, const char *value);
/* The value of a setting that lists names (char *): an array of them as SQL would quote them. */
extern char *repl_names_setting(List *names);
extern Setting *repl_settings_find(List *settings, const char *name);
/* Removes "reset", and returns it after checking that it names other arguments; or NULL. */
extern char *repl_settings_take_reset(FunctionCallInfo fcinfo, List **settings);
/* Adds the caller's search path if the settings hold an expression. */
extern char *repl_settings_json(List *settings);

/* The schema is NULL if the text has none. */
extern TableName repl_parse_table_name(const char *text, const char *what);
extern TableName repl_parse_source_table(const Flow *flow, const char *text);

/* Raises an error that names the call, in a read-only transaction or on a standby. */
extern void repl_require_writable(FunctionCallInfo fcinfo);

/* The flow named by the first argument, if the current role has its owner's rights. */
extern Flow *repl_argument_flow(FunctionCallInfo fcinfo);
/* The same, for a change: the flow is locked, and its worker is told on commit. */
extern Flow *repl_argument_flow_to_change(FunctionCallInfo fcinfo, bool interrupt);
/* The flow's table named by the second argument. */
extern FlowTable *repl_argument_table(FunctionCallInfo fcinfo, const Flow *flow);

/* Adds a row to the result of a function that has called InitMaterializedSRF(). */
extern void repl_return_row(FunctionCallInfo fcinfo, const char *const *texts);

/* visit.c */

/* A connection to a flow's source, during which we act as the flow's owner. */
typedef struct Visit
{
	const Flow *flow;
	Source *source;
	RoleScope scope;
} Visit;

extern Visit repl_visit_begin(const Flow *flow);
extern void repl_visit_end(Visit *visit);

/* The tables of a source schema that add_schema takes, as Sightings. */
extern List *repl_visit_schema(Visit *visit, const char *schema);
/* A whole visit for repl_check_tables().  The statement's next call may use the same connection. */
extern void repl_visit_to_check(FunctionCallInfo fcinfo, const Flow *flow, List *tables);

/* check.c */

/* Raises the first error that a worker would meet in preparing these tables' targets. */
extern void repl_check_tables(Visit *visit, List *tables);
/* All Findings about the flow, errors first. */
extern List *repl_check_flow_findings(const Flow *flow);
extern void repl_finding_report(const Finding *finding, int level);

/* wait.c */

typedef struct SyncRequest
{
	bool refresh;
	int repair;
	TimestampTz deadline; /* 0 for none */
	bool commits;		  /* while it waits, which only a procedure can */
	/* Optional.  Gets the handle of a snapshot that the flow's tables equal during the call. */
	void (*aligned)(void *arg, const char *snapshot);
	/* With it, for a source that cannot share: begins a snapshot, and returns its visibility. */
	char *(*offer)(void *arg);
	void *arg;
	int table; /* the only one that must equal it, or 0 */
} SyncRequest;

extern void repl_await_sync(const Flow *flow, SyncRequest request);
/* The time that an optional interval argument ends, or 0. */
extern TimestampTz repl_argument_deadline(FunctionCallInfo fcinfo, int position);
/* Raises an error inside a transaction block; else lets the procedure commit until SPI_finish(). */
extern void repl_procedure_begin(FunctionCallInfo fcinfo, const char *name);

/* verify.c */

typedef struct Verdict
{
	const char *table;
	Differences found;
} Verdict;

/* A Verdict for each of the flow's tables, or with "id" for just that one. */
extern List *repl_verify_tables(const Flow *flow, int id, TimestampTz deadline);

/* guard.c */

extern void repl_guard_init(void);

#endif /* REPL_API_H */
