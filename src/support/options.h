/*
 * options.h
 *	  The server settings named "replication.*".
 */
#ifndef REPL_OPTIONS_H
#define REPL_OPTIONS_H

extern char *repl_duckdb_library;
extern int repl_max_flows;
/* For how many milliseconds each may leave us without a reply. */
extern int repl_source_timeout;
extern int repl_target_timeout;
extern int repl_window_memory_kb;
extern int repl_range_size_kb;
extern int repl_max_queue_size_kb;
extern int repl_max_peek_size_kb;
extern int repl_decoding_memory_kb;
extern int repl_poll_interval_ms;
extern int repl_poll_overlap_ms;
extern int repl_comparison_interval_ms;

static inline Size
repl_window_memory(void)
{
	return (Size) repl_window_memory_kb * 1024;
}

extern void repl_options_define(void);

#endif /* REPL_OPTIONS_H */
