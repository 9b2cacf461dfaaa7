/*
 * pg_sink.h
 *	  Another PostgreSQL database as a flow's target.
 */
#ifndef REPL_PG_SINK_H
#define REPL_PG_SINK_H

#include "source/handover.h"
#include "target/sink.h"

/* A SinkOpener. */
extern Sink *repl_pg_sink_open(const SinkConfig *config);

/*
 * Like repl_target_inherit_sequence(), for a List of SinkTables, but creates nothing.  Returns
 * false if nothing there stands for the sequence.
 */
extern bool repl_pg_sink_inherit_sequence(Sink *base, List *tables, const SourceSequence *sequence,
										  const char *schema);

#endif /* REPL_PG_SINK_H */
