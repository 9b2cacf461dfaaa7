/*
 * trigger_entry.c
 *	  Fuzzes the parser of trigger logs.  An input is an entry's kind and its images, and a trace.
 *
 * The fields before the images are well formed, or hardly any input would get past them.
 */
#include "source/postgres/trigger/entry.c" /* NOLINT(bugprone-suspicious-include) */

#include "fuzz.h"

/* The transaction, the time, the leaf and its file, all zero, and the length of the kind. */
static const uint8 head[] = {[3] = 8, [15] = 8, [27] = 4, [35] = 4, [43] = 1};

static void
check_image(const RowImage *image, const uint8 *data, size_t size)
{
	require(image->count >= 0 && image->count <= MaxHeapAttributeNumber);
	require_cells_within(image->cells, image->count, data, size);
}

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	static LogEntry entry;
	static bool dropped[MaxHeapAttributeNumber + 1];

	if (size < 1)
		return 0;

	/* Those of the trace, which is null, and of the images. */
	uint32 lengths[] = {PG_UINT32_MAX, pg_hton32((uint32) size - 1)};
	size_t length = sizeof(head) + sizeof(lengths) + size;
	uint8 *row = malloc(length);
	Wire wire = wire_open((const char *) row, length);

	memcpy(row, head, sizeof(head));
	row[sizeof(head)] = data[0];
	memcpy(row + sizeof(head) + 1, lengths, sizeof(lengths));
	memcpy(row + sizeof(head) + 1 + sizeof(lengths), data + 1, size - 1);
	entry.old_row.count = entry.new_row.count = 0;
	if (repl_trigger_parse_entry(&wire, &entry))
	{
		check_image(&entry.old_row, row, length);
		check_image(&entry.new_row, row, length);
	}
	free(row);

	Cell trace = {(const char *) data, (int32) size, CELL_BINARY};

	require(repl_trigger_parse_trace(trace, dropped) <= MaxHeapAttributeNumber);
	return 0;
}
