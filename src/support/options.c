/*
 * options.c
 *	  The server settings named "replication.*".
 */
#include "postgres.h"

#include <limits.h>

#include "utils/guc.h"

#include "support/options.h"

#define USUAL_TIMEOUT_MS (60 * 1000)

char *repl_duckdb_library;
int repl_max_flows;
int repl_source_timeout = USUAL_TIMEOUT_MS;
int repl_target_timeout;
int repl_window_memory_kb;
int repl_range_size_kb;
int repl_max_queue_size_kb;
int repl_max_peek_size_kb;
int repl_decoding_memory_kb;
int repl_poll_interval_ms;
int repl_poll_overlap_ms;
int repl_comparison_interval_ms;

static void
define_size(const char *name, const char *description, int *variable, int usual, int least)
{
	DefineCustomIntVariable(name, description, NULL, variable, usual, least, INT_MAX, PGC_SUSET,
							GUC_UNIT_KB, NULL, NULL, NULL);
}

static void
define_time(const char *name, const char *description, int *variable, int usual)
{
	DefineCustomIntVariable(name, description, NULL, variable, usual, 1, INT_MAX, PGC_SUSET,
							GUC_UNIT_MS, NULL, NULL, NULL);
}

void
repl_options_define(void)
{
	DefineCustomIntVariable("replication.max_flows",
							"Most flows that can be started, in all databases together.", NULL,
							&repl_max_flows, 1024, 1, 65536, PGC_POSTMASTER, 0, NULL, NULL, NULL);
	DefineCustomStringVariable("replication.duckdb_library",
							   "File of DuckDB's C library, which writes Parquet; empty to search.",
							   NULL, &repl_duckdb_library, "", PGC_SIGHUP, GUC_SUPERUSER_ONLY, NULL,
							   NULL, NULL);
	define_size("replication.window_memory",
				"Memory for changes that a worker holds before it writes or spills them.",
				&repl_window_memory_kb, 64 * 1024, 64);
	define_size("replication.range_size", "Part of a source table that one load step copies.",
				&repl_range_size_kb, 32 * 1024, 8);
	define_size("replication.max_queue_size",
				"Queued changes past which a paused mirror table is reconciled instead.",
				&repl_max_queue_size_kb, 10 * 1024 * 1024, 1);
	define_size("replication.max_peek_size",
				"Largest backlog of WAL that is read with one query rather than streamed.",
				&repl_max_peek_size_kb, 1024 * 1024, 0);
	define_size("replication.decoding_memory",
				"Memory in which a source gathers transactions before it sends them in parts.",
				&repl_decoding_memory_kb, 256 * 1024, 64);
	DefineCustomIntVariable("replication.source_timeout",
							"Time after which a source that does not answer counts as lost.", NULL,
							&repl_source_timeout, USUAL_TIMEOUT_MS, 100, INT_MAX, PGC_SUSET,
							GUC_UNIT_MS, NULL, NULL, NULL);
	define_time("replication.target_timeout",
				"Time after which an outbound target that does not answer counts as lost.",
				&repl_target_timeout, USUAL_TIMEOUT_MS);
	define_time("replication.poll_interval", "Shortest pause between a flow's polls.",
				&repl_poll_interval_ms, 2000);
	define_time("replication.poll_overlap",
				"Time for which polls go on looking for rows that commit late.",
				&repl_poll_overlap_ms, 60 * 1000);
	define_time("replication.comparison_interval",
				"Shortest pause between full comparisons under watermark and change_table.",
				&repl_comparison_interval_ms, 60 * 1000);
}
