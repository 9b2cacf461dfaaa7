/*
 * pgoutput.c
 *	  The formats of the messages in a logical replication stream.
 */
#include "postgres.h"

#include "source/postgres/log/pgoutput.h"

#define LSN_SIZE 8
#define TIME_SIZE 8
#define FLAGS_SIZE 1

static inline int
read_column_count(Wire *wire)
{
	int count = wire_uint16(wire);

	if (likely(count <= PGOUTPUT_MAX_COLUMNS))
		return count;
	wire_break(wire);
	return 0;
}

static inline void
read_tuple(Wire *wire, PgoutputTuple *tuple)
{
	int ncells = read_column_count(wire);

	tuple->present = true;
	tuple->ncells = ncells;
	for (int i = 0; i < ncells; i++)
	{
		char form = wire_char(wire);

		if (form == 'b' || form == 't')
		{
			uint32 length = wire_uint32(wire);

			tuple->cells[i] = (Cell){wire_bytes(wire, length), (int32) length,
									 form == 'b' ? CELL_BINARY : CELL_TEXT};
		}
		else if (form == 'n')
			tuple->cells[i] = (Cell){.state = CELL_NULL};
		else if (form == 'u')
		{
			tuple->cells[i] = (Cell){.state = CELL_UNCHANGED};
			tuple->has_unchanged = true;
		}
		else
			wire_break(wire);
	}
}

static void
read_change(Wire *wire, PgoutputMessage *message, ChangeKind change)
{
	message->kind = PGOUTPUT_CHANGE;
	message->change = change;
	message->relation = wire_uint32(wire);
	message->old.present = message->old.has_unchanged = false;
	message->new.present = message->new.has_unchanged = false;

	char part = wire_char(wire);

	message->old_is_whole = part == 'O';
	if (change != CHANGE_INSERT && (part == 'O' || part == 'K'))
	{
		read_tuple(wire, &message->old);
		if (change == CHANGE_DELETE)
			return;
		part = wire_char(wire);
	}
	if (change != CHANGE_DELETE && part == 'N')
		read_tuple(wire, &message->new);
	else
		wire_break(wire);
}

static void
read_relation(Wire *wire, PgoutputMessage *message)
{
	message->kind = PGOUTPUT_RELATION;
	message->relation = wire_uint32(wire);
	wire_string(wire); /* schema */
	wire_string(wire); /* name */
	wire_char(wire);   /* kind of replica identity */
	message->ncolumns = read_column_count(wire);
	for (int i = 0; i < message->ncolumns; i++)
	{
		PgoutputColumn *column = &message->columns[i];

		column->in_identity = (wire_char(wire) & 1) != 0;
		column->name = wire_string(wire);
		column->type = wire_uint32(wire);
		column->typmod = (int32) wire_uint32(wire);
	}
}

static void
read_truncate(Wire *wire, PgoutputMessage *message)
{
	uint32 count = wire_uint32(wire);

	if (count > PG_INT32_MAX / sizeof(Oid))
		wire_break(wire);
	wire_bytes(wire, FLAGS_SIZE);
	message->kind = PGOUTPUT_TRUNCATE;
	message->ntruncated = (int) count;
	message->truncated = wire_bytes(wire, count * sizeof(Oid));
}

Oid
repl_pgoutput_truncated(const PgoutputMessage *message, int index)
{
	Wire wire = wire_open(message->truncated + index * sizeof(Oid), sizeof(Oid));

	return wire_uint32(&wire);
}

static void
read_begin(Wire *wire, PgoutputMessage *message)
{
	message->kind = PGOUTPUT_BEGIN;
	message->lsn = wire_uint64(wire);
	message->commit_time = (TimestampTz) wire_uint64(wire);
	message->xid = wire_uint32(wire);
}

static void
read_commit(Wire *wire, PgoutputMessage *message)
{
	message->kind = PGOUTPUT_COMMIT;
	wire_bytes(wire, FLAGS_SIZE + LSN_SIZE);
	message->lsn = wire_uint64(wire);
	wire_bytes(wire, TIME_SIZE);
}

static void
read_logical_message(Wire *wire, PgoutputMessage *message)
{
	message->kind = PGOUTPUT_MESSAGE;
	message->transactional = (wire_char(wire) & 1) != 0;
	wire_bytes(wire, LSN_SIZE);
	message->prefix = wire_string(wire);
	wire_bytes(wire, wire_uint32(wire));
}

static void
read_other(Wire *wire, PgoutputMessage *message)
{
	message->kind = PGOUTPUT_OTHER;
	wire_bytes(wire, wire->left);
}

static void
read_content(Wire *wire, PgoutputMessage *message, char type)
{
	switch (type)
	{
		case 'I':
			read_change(wire, message, CHANGE_INSERT);
			break;
		case 'U':
			read_change(wire, message, CHANGE_UPDATE);
			break;
		case 'D':
			read_change(wire, message, CHANGE_DELETE);
			break;
		case 'T':
			read_truncate(wire, message);
			break;
		case 'R':
			read_relation(wire, message);
			break;
		case 'M':
			read_logical_message(wire, message);
			break;
		case 'Y':
		case 'O':
			read_other(wire, message);
			break;
		default:
			wire_break(wire);
	}
}

static void
read_part_start(Wire *wire, PgoutputMessage *message)
{
	message->kind = PGOUTPUT_PART_START;
	message->in_part = true;
	message->xid = wire_uint32(wire);
	message->is_first_part = wire_char(wire) != 0;
}

static void
read_in_part(Wire *wire, PgoutputMessage *message, char type)
{
	if (type == 'E')
	{
		message->kind = PGOUTPUT_PART_STOP;
		message->in_part = false;
	}
	else if (type == 'O')
		read_other(wire, message);
	else
	{
		message->kind = PGOUTPUT_PART_CONTENT;
		message->content_type = type;
		message->xid = wire_uint32(wire);
		message->content = wire_part(wire, wire->left);
	}
}

static void
read_parts_commit(Wire *wire, PgoutputMessage *message)
{
	message->kind = PGOUTPUT_PARTS_COMMIT;
	message->xid = wire_uint32(wire);
	wire_bytes(wire, FLAGS_SIZE);
	message->lsn = wire_uint64(wire);
	message->end_lsn = wire_uint64(wire);
	message->commit_time = (TimestampTz) wire_uint64(wire);
}

static void
read_parts_rollback(Wire *wire, PgoutputMessage *message)
{
	message->xid = wire_uint32(wire);
	message->kind =
		wire_uint32(wire) == message->xid ? PGOUTPUT_PARTS_ROLLBACK : PGOUTPUT_PARTS_SUBROLLBACK;
}

static void
read_payload(Wire *wire, PgoutputMessage *message)
{
	char type = wire_char(wire);

	if (message->in_part)
		read_in_part(wire, message, type);
	else if (type == 'B')
		read_begin(wire, message);
	else if (type == 'C')
		read_commit(wire, message);
	else if (type == 'S')
		read_part_start(wire, message);
	else if (type == 'c')
		read_parts_commit(wire, message);
	else if (type == 'A')
		read_parts_rollback(wire, message);
	else
		read_content(wire, message, type);
}

static void
read_data(Wire *wire, PgoutputMessage *message)
{
	wire_bytes(wire, LSN_SIZE + LSN_SIZE);
	message->send_time = (TimestampTz) wire_uint64(wire);
	read_payload(wire, message);
}

static void
read_keepalive(Wire *wire, PgoutputMessage *message)
{
	message->kind = PGOUTPUT_KEEPALIVE;
	message->lsn = wire_uint64(wire);
	message->send_time = (TimestampTz) wire_uint64(wire);
	message->wants_reply = wire_char(wire) != 0;
}

bool
repl_pgoutput_parse(const char *data, size_t length, PgoutputMessage *message)
{
	Wire wire = wire_open(data, length);
	char kind = wire_char(&wire);

	if (kind == 'w')
		read_data(&wire, message);
	else if (kind == 'k')
		read_keepalive(&wire, message);
	else
		return false;
	return wire_is_done(&wire);
}

bool
repl_pgoutput_parse_bare(const char *data, size_t length, PgoutputMessage *message)
{
	Wire wire = wire_open(data, length);

	read_payload(&wire, message);
	return wire_is_done(&wire);
}

bool
repl_pgoutput_parse_content(char type, Wire content, PgoutputMessage *message)
{
	read_content(&content, message, type);
	return wire_is_done(&content);
}
