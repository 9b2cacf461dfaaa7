/*
 * spool.c
 *	  Holds a transaction's messages: the first in a file, and the rest in memory.
 *
 * The messages hold masked and excluded columns as they are, so from the moment that there may be
 * any, what goes to the file is enciphered.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "storage/fd.h"
#include "utils/wait_event.h"

#include "source/spool.h"
#include "support/cipher.h"

#define MEMORY_BYTES (4 * 1024 * 1024)
#define READ_BYTES (64 * 1024)

typedef struct Record
{
	uint32 length;
	uint32 label;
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
	StringInfoData read; /* the part of the file that was last read */
	uint64 read_from;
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
	initStringInfo(&spool->read);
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
	if (spool->rest.len == 0)
		return;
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
repl_spool_add(Spool *spool, uint32 label, Wire body)
{
	Record record = {body.left, label};

	if (spool->rest.len + sizeof(record) + body.left >= MEMORY_BYTES)
		repl_spool_spill(spool);
	appendBinaryStringInfo(&spool->rest, (char *) &record, sizeof(record));
	appendBinaryStringInfo(&spool->rest, body.next, (int) body.left);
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
	spool->read.len = 0;
	if (size > 0)
		return;
	close_file(spool);
	if (spool->rest.maxlen > MEMORY_BYTES)
		shrink(spool, &spool->rest);
	if (spool->read.maxlen > MEMORY_BYTES)
		shrink(spool, &spool->read);
}

static void
read_file(Spool *spool, uint64 start, int least)
{
	int length = (int) Min(Max(least, READ_BYTES), spool->spilled - start);
	int plain = (int) Min(length, Max(spool->plain, start) - start);

	spool->read.len = 0;
	enlargeStringInfo(&spool->read, length);
	if (FileRead(spool->file, spool->read.data, length, (off_t) start, WAIT_EVENT_BUFFILE_READ) !=
		length)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not read a source transaction from a temporary file: %m"));
	repl_cipher_apply(spool->stream, start + plain, spool->read.data + plain, length - plain);
	spool->read.len = length;
	spool->read_from = start;
}

static const char *
take(Spool *spool, uint64 *cursor, int length)
{
	uint64 start = *cursor;

	*cursor += length;
	if (start >= spool->spilled)
		return spool->rest.data + (start - spool->spilled);
	if (start < spool->read_from || *cursor > spool->read_from + spool->read.len)
		read_file(spool, start, length);
	return spool->read.data + (start - spool->read_from);
}

bool
repl_spool_next(Spool *spool, uint64 *cursor, uint32 *label, Wire *body)
{
	Record record;

	if (*cursor >= repl_spool_size(spool))
		return false;
	memcpy(&record, take(spool, cursor, sizeof(record)), sizeof(record));
	*label = record.label;
	*body = wire_open(take(spool, cursor, (int) record.length), record.length);
	return true;
}
