/*
 * parts.c
 *	  Holds the large transactions that the source sends in parts, until they commit.
 *
 * A source that must send a transaction whole keeps it on disk, with a system call for each row
 * that it writes and two for each that it reads back.  That takes longer than all else it does.
 *
 * We take no part that holds a subtransaction's changes.  If the source has had thousands of them
 * on disk, as it does when a stream opens in their middle, it may never report their rollback.
 * Nor do we go on after a subtransaction has rolled back, whatever it wrote to.  A source that
 * meets its changes drops the rest of the part, and with it the news of others' DDL; it would then
 * read the transaction's later rows by an outdated catalog.
 */
#include "postgres.h"

#include "utils/guc.h"
#include "utils/memutils.h"

#include "source/postgres/log/parts.h"
#include "source/spool.h"
#include "support/support.h"

typedef struct Held
{
	MemoryContext context;
	uint32 xid;
	bool hides_values;
	Spool *spool;
} Held;

struct Parts
{
	MemoryContext context;
	PgSource *source;
	const Router *router;
	List *held;
	uint64 bytes;  /* in all of them */
	Held *current; /* whose part is arriving, or that is replayed */
	uint64 cursor;
	XLogRecPtr end_lsn;
};

Parts *
repl_parts_create(PgSource *source, const Router *router)
{
	Parts *parts = palloc(sizeof(Parts));

	*parts = (Parts){.context = CurrentMemoryContext, .source = source, .router = router};
	return parts;
}

static Held *
find(const Parts *parts, uint32 xid)
{
	foreach_item (Held, held, parts->held)
		if (held->xid == xid)
			return held;
	return NULL;
}

static Held *
require(const Parts *parts, uint32 xid)
{
	Held *held = find(parts, xid);

	if (held == NULL)
		repl_pg_fail_protocol(parts->source->endpoint, "a transaction without its first part");
	return held;
}

static void
release(Parts *parts, Held *held)
{
	if (held == NULL)
		return;
	parts->bytes -= repl_spool_size(held->spool);
	parts->held = list_delete_ptr(parts->held, held);
	MemoryContextDelete(held->context);
}

static Held *
hold(Parts *parts, uint32 xid)
{
	release(parts, find(parts, xid));

	MemoryContext context = repl_context_create(parts->context, "replication parts");
	MemoryContext caller = MemoryContextSwitchTo(context);
	Held *held = palloc(sizeof(Held));

	*held = (Held){context, xid, .spool = repl_spool_create(&held->hides_values)};
	MemoryContextSwitchTo(parts->context);
	parts->held = lappend(parts->held, held);
	MemoryContextSwitchTo(caller);
	return held;
}

/* The other half of the limit is for writing the transaction. */
static bool
has_room(const Parts *parts, Wire content)
{
	return temp_file_limit < 0 || parts->bytes + content.left < (uint64) temp_file_limit * 1024 / 2;
}

static void
parse(const Parts *parts, char type, Wire content, PgoutputMessage *message)
{
	if (!repl_pgoutput_parse_content(type, content, message))
		repl_pg_fail_protocol(parts->source->endpoint, "a malformed replication message");
}

/* Each transaction that comes in parts announces its tables anew, ahead of their rows. */
static PartsOutcome
keep(Parts *parts, PgoutputMessage *message)
{
	Spool *spool = parts->current->spool;
	uint64 before = repl_spool_size(spool);

	if (message->xid != parts->current->xid || !has_room(parts, message->content))
		return PARTS_REFUSED;
	repl_spool_add(spool, (uint8) message->content_type, message->content);
	parts->bytes += repl_spool_size(spool) - before;
	if (message->content_type == 'R')
	{
		parse(parts, message->content_type, message->content, message);
		parts->current->hides_values |= repl_router_may_hide(parts->router, message);
	}
	return PARTS_TAKEN;
}

/* We must see the very commits that rewind.c does, and only 14 sends an empty transaction whole. */
static PartsOutcome
commit(Parts *parts, PgoutputMessage *message)
{
	parts->current = require(parts, message->xid);
	if (repl_spool_size(parts->current->spool) == 0 && repl_pg_major(parts->source) > 14)
	{
		release(parts, parts->current);
		return PARTS_TAKEN;
	}
	parts->cursor = 0;
	parts->end_lsn = message->end_lsn;
	message->kind = PGOUTPUT_BEGIN;
	return PARTS_COMMITTED;
}

PartsOutcome
repl_parts_take(Parts *parts, PgoutputMessage *message)
{
	switch (message->kind)
	{
		case PGOUTPUT_PART_START:
			parts->current =
				message->is_first_part ? hold(parts, message->xid) : require(parts, message->xid);
			return PARTS_TAKEN;
		case PGOUTPUT_PART_CONTENT:
			return keep(parts, message);
		case PGOUTPUT_PART_STOP:
			repl_spool_spill(parts->current->spool);
			return PARTS_TAKEN;
		case PGOUTPUT_PARTS_COMMIT:
			return commit(parts, message);
		case PGOUTPUT_PARTS_SUBROLLBACK:
			return PARTS_REFUSED;
		default:
			release(parts, find(parts, message->xid));
			return PARTS_TAKEN;
	}
}

bool
repl_parts_replay(Parts *parts, PgoutputMessage *message)
{
	uint32 type;
	Wire content;

	if (!repl_spool_next(parts->current->spool, &parts->cursor, &type, &content))
	{
		release(parts, parts->current);
		message->kind = PGOUTPUT_COMMIT;
		message->lsn = parts->end_lsn;
		return false;
	}
	parse(parts, (char) type, content, message);
	return true;
}

void
repl_parts_forget(Parts *parts)
{
	while (parts->held != NIL)
		release(parts, linitial(parts->held));
}
