/*
 * pgoutput.h
 *	  Parses one message of a logical replication stream, in version 2 of pgoutput's protocol.
 *
 * The parser neither allocates nor throws, and calls nothing in the server, so it can be tested by
 * itself.  What it returns points into the bytes that it was given.
 */
#ifndef REPL_PGOUTPUT_H
#define REPL_PGOUTPUT_H

#include "change/row.h"
#include "source/wire.h"

#define PGOUTPUT_MAX_COLUMNS 1600

typedef enum PgoutputKind
{
	PGOUTPUT_KEEPALIVE, /* lsn, wants_reply */
	PGOUTPUT_BEGIN,		/* xid, commit_time, and lsn, of the commit record's start */
	PGOUTPUT_COMMIT,	/* lsn, of the commit record's end */
	PGOUTPUT_RELATION,	/* relation, columns */
	PGOUTPUT_CHANGE,	/* relation, change, and the tuples */
	PGOUTPUT_TRUNCATE,	/* truncated */
	PGOUTPUT_MESSAGE,	/* prefix, transactional */
	PGOUTPUT_OTHER,		/* a type or an origin, which we have no use for */

	/* From here on, about the transaction "xid" that comes in parts. */
	PGOUTPUT_PART_START,   /* is_first_part */
	PGOUTPUT_PART_CONTENT, /* content_type, content; xid may be a subtransaction's */
	PGOUTPUT_PART_STOP,	   /* has no xid */
	PGOUTPUT_PARTS_COMMIT, /* commit_time, lsn and end_lsn, of the commit record */
	PGOUTPUT_PARTS_ROLLBACK,
	PGOUTPUT_PARTS_SUBROLLBACK /* of one of its subtransactions */
} PgoutputKind;

typedef struct PgoutputColumn
{
	const char *name;
	Oid type;
	int32 typmod;
	bool in_identity;
} PgoutputColumn;

typedef struct PgoutputTuple
{
	bool present;
	bool has_unchanged;
	int ncells;
	Cell cells[PGOUTPUT_MAX_COLUMNS];
} PgoutputTuple;

typedef struct PgoutputMessage
{
	PgoutputKind kind;
	bool in_part; /* lasts from one message to the next */
	bool is_first_part;
	char content_type;
	Wire content;
	TimestampTz send_time;
	uint64 lsn;
	uint64 end_lsn;
	bool wants_reply;
	uint32 xid;
	TimestampTz commit_time;
	const char *prefix;
	bool transactional;
	int ntruncated;
	const char *truncated; /* see repl_pgoutput_truncated() */
	Oid relation;
	ChangeKind change;
	bool old_is_whole; /* else only the identity's columns mean anything */
	PgoutputTuple old;
	PgoutputTuple new;
	int ncolumns;
	PgoutputColumn columns[PGOUTPUT_MAX_COLUMNS];
} PgoutputMessage;

/* Takes the contents of one CopyData message.  False if it is malformed or of an unknown kind. */
extern bool repl_pgoutput_parse(const char *data, size_t length, PgoutputMessage *message);
/* The same without a walsender's envelope, and so without send_time. */
extern bool repl_pgoutput_parse_bare(const char *data, size_t length, PgoutputMessage *message);
/* The same for what a PGOUTPUT_PART_CONTENT held, outside any part. */
extern bool repl_pgoutput_parse_content(char type, Wire content, PgoutputMessage *message);
extern Oid repl_pgoutput_truncated(const PgoutputMessage *message, int index);

#endif /* REPL_PGOUTPUT_H */
