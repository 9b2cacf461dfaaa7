/*
 * walsender.h
 *	  The replication connection: receives messages, and reports what we have made durable.
 */
#ifndef REPL_PG_WALSENDER_H
#define REPL_PG_WALSENDER_H

#include "source/postgres/log/log.h"

/* The caller fills in the first three. */
typedef struct Walsender
{
	PgSource *source;
	bool binary;
	bool takes_parts;

	Connection *connection;
	bool is_started;
	XLogRecPtr reported; /* by the last keepalive */
	XLogRecPtr acknowledged;

	bool heard;		/* a message has come since the socket was last dry */
	bool was_heard; /* the same, when it last ran dry */
	TimestampTz status_time;
	TimestampTz heard_time;
	TimestampTz ping_time; /* 0 unless a ping is unanswered */
} Walsender;

/* These two do nothing the second time.  The slot must not have moved past "position". */
extern void repl_walsender_connect(Walsender *walsender);
extern void repl_walsender_start(Walsender *walsender, XLogRecPtr from, LogPosition position);
/* Leaves it as it was before either. */
extern void repl_walsender_disconnect(Walsender *walsender);
/* False if nothing has arrived. */
extern bool repl_walsender_next(Walsender *walsender, PgoutputMessage *message);
/* Before the start, this is only noted. */
extern void repl_walsender_acknowledge(Walsender *walsender, XLogRecPtr lsn);
/* Shows the source that we are alive, if that is due. */
extern void repl_walsender_report(Walsender *walsender, TimestampTz now);

#endif /* REPL_PG_WALSENDER_H */
