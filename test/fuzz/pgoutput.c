/*
 * pgoutput.c
 *	  Fuzzes the parser of the replication stream.  An input is one message.
 */
#include "source/postgres/log/pgoutput.c" /* NOLINT(bugprone-suspicious-include) */

#include "fuzz.h"

static void
check_tuple(const PgoutputTuple *tuple, const uint8 *data, size_t size)
{
	bool has_unchanged = false;

	if (!tuple->present)
		return;
	require(tuple->ncells >= 0 && tuple->ncells <= PGOUTPUT_MAX_COLUMNS);
	require_cells_within(tuple->cells, tuple->ncells, data, size);
	for (int i = 0; i < tuple->ncells; i++)
		has_unchanged |= tuple->cells[i].state == CELL_UNCHANGED;
	require(has_unchanged == tuple->has_unchanged);
}

static void
check_change(const PgoutputMessage *message, const uint8 *data, size_t size)
{
	require(message->new.present == (message->change != CHANGE_DELETE));
	require(message->change == CHANGE_UPDATE || message->old.present != message->new.present);
	require(message->old.present || !message->old_is_whole);
	check_tuple(&message->old, data, size);
	check_tuple(&message->new, data, size);
}

static void
check_string(const char *string, const uint8 *data, size_t size)
{
	require_within(string, (int64) strlen(string) + 1, data, size);
}

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	/* As in a stream, it holds what earlier messages left in it. */
	static PgoutputMessage message;

	message.in_part = size > 1 && data[1] % 2 != 0;
	if (!repl_pgoutput_parse((const char *) data, size, &message) ||
		(message.kind == PGOUTPUT_PART_CONTENT &&
		 !repl_pgoutput_parse_content(message.content_type, message.content, &message)))
		return 0;
	if (message.kind == PGOUTPUT_CHANGE)
		check_change(&message, data, size);
	if (message.kind == PGOUTPUT_MESSAGE)
		check_string(message.prefix, data, size);
	for (int i = 0; message.kind == PGOUTPUT_RELATION && i < message.ncolumns; i++)
		check_string(message.columns[i].name, data, size);
	for (int i = 0; message.kind == PGOUTPUT_TRUNCATE && i < message.ntruncated; i++)
		require_within(message.truncated, (i + 1) * (int64) sizeof(Oid), data, size);
	return 0;
}
