/*
 * spool.c
 *	  Holds a transaction's events: the first in a file, and the rest in memory.
 *
 * The events hold masked and excluded columns as they are, so from the moment that the flow has
 * any, what goes to the file is enciphered.
 */
#include "postgres.h"

#include "storage/fd.h"
#include "utils/wait_event.h"

#include "source/mysql/binlog/spool.h"
#include "support/cipher.h"

#define MEMORY_BYTES (4 * 1024 * 1024)

typedef struct Record
{
	uint32 length;
	uint16 flags;
	uint16 type;
} Record;

struct Spool
{
	MemoryContext context;
	MemoryContextCallback on_delete;
	File file; /* 0 until it is needed */
	const bool *hides_values;
	uint64 stream; /* of the cipher, for all after the plain bytes */
	uint64 plain;
	uint64 spilled;
	StringInfoData rest;
	StringInfoData body; /* of the event that was last read from the file */
};

static void
close_file(void *arg)
{
	Spool *spool = arg;

	if (spool->file > 0)
		FileClose(spool->file);
	spool->file = 0;
	spool->stream = CIPHER_NONE;
}

Spool *
repl_spool_create(const bool *hides_values)
{
	Spool *spool = palloc0(sizeof(Spool));

	spool->context = CurrentMemoryContext;
	spool->hides_values = hides_values;
	spool->on_delete = (MemoryContextCallback){.func = close_file, .arg = spool};
	initStringInfo(&spool->rest);
	initStringInfo(&spool->body);
	MemoryContextRegisterResetCallback(spool->context, &spool->on_delete);
	return spool;
}

static void
shrink(Spool *spool, StringInfo buffer)
{
	MemoryContext caller = MemoryContextSwitchTo(spool->context);

	pfree(buffer->data);
	initStringInfo(buffer);
	MemoryContextSwitchTo(caller);
}

void
repl_spool_spill(Spool *spool)
{
	if (spool->file == 0)
		spool->file = OpenTemporaryFile(true);
	if (spool->stream == CIPHER_NONE && *spool->hides_values)
	{
		spool->stream = repl_cipher_new_stream();
		spool->plain = spool->spilled;
	}
	repl_cipher_apply(spool->stream, spool->spilled, spool->rest.data, spool->rest.len);
	if (FileWrite(spool->file, spool->rest.data, spool->rest.len, (off_t) spool->spilled,
				  WAIT_EVENT_BUFFILE_WRITE) != spool->rest.len)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not write a source transaction to a temporary file: %m"));
	spool->spilled += spool->rest.len;
	shrink(spool, &spool->rest);
}

void
repl_spool_add(Spool *spool, const Event *event)
{
	Record record = {event->body.left, event->flags, event->type};

	if (spool->rest.len > 0 && spool->rest.len + event->body.left > MEMORY_BYTES)
		repl_spool_spill(spool);
	appendBinaryStringInfo(&spool->rest, (char *) &record, sizeof(record));
	appendBinaryStringInfo(&spool->rest, event->body.next, (int) event->body.left);
}

uint64
repl_spool_size(const Spool *spool)
{
	return spool->spilled + spool->rest.len;
}

void
repl_spool_truncate(Spool *spool, uint64 size)
{
	spool->spilled = Min(spool->spilled, size);
	spool->plain = Min(spool->plain, size);
	spool->rest.len = (int) (size - spool->spilled);
	if (size > 0)
		return;
	close_file(spool);
	if (spool->rest.maxlen > MEMORY_BYTES)
		shrink(spool, &spool->rest);
	if (spool->body.maxlen > MEMORY_BYTES)
		shrink(spool, &spool->body);
}

static const char *
take(Spool *spool, uint64 *cursor, int length)
{
	uint64 start = *cursor;

	*cursor += length;
	if (start >= spool->spilled)
		return spool->rest.data + (start - spool->spilled);
	enlargeStringInfo(&spool->body, length);
	if (FileRead(spool->file, spool->body.data, length, (off_t) start, WAIT_EVENT_BUFFILE_READ) !=
		length)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not read a source transaction from a temporary file: %m"));
	if (start >= spool->plain)
		repl_cipher_apply(spool->stream, start, spool->body.data, length);
	return spool->body.data;
}

bool
repl_spool_next(Spool *spool, uint64 *cursor, Event *event)
{
	Record record;

	if (*cursor >= repl_spool_size(spool))
		return false;
	memcpy(&record, take(spool, cursor, sizeof(record)), sizeof(record));
	*event = (Event){.flags = record.flags,
					 .type = record.type,
					 .body = wire_open(take(spool, cursor, (int) record.length), record.length)};
	return true;
}
