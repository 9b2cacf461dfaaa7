/*
 * pg_sink.h
 *	  Another PostgreSQL database as a flow's target.
 */
#ifndef REPL_PG_SINK_H
#define REPL_PG_SINK_H

#include "target/sink.h"

/* A SinkOpener. */
extern Sink *repl_pg_sink_open(const SinkConfig *config);

#endif /* REPL_PG_SINK_H */
