/*
 * entry.c
 *	  Parses an entry of a log.
 *
 * Its images are the old row and then the new one, as far as the change has them, each as
 * record_send() or record_out() gives it.  Text is taken byte by byte, as it was quoted, so a value
 * that is invalid in its encoding reaches the transform like any other.
 */
#include "postgres.h"

#include "source/postgres/trigger/trigger.h"

/* Of an array in binary form.  An empty one has no bounds. */
#define ARRAY_HEADER_BYTES 12
#define ARRAY_BOUNDS_BYTES 8

static inline void
parse_binary_image(Wire *wire, RowImage *image)
{
	uint32 count = wire_uint32(wire);

	if (unlikely(count > MaxHeapAttributeNumber))
		wire_break(wire);
	image->count = wire->broken ? 0 : (int) count;
	for (int i = 0; i < image->count; i++)
	{
		image->types[i] = wire_uint32(wire);
		image->cells[i] = wire_cell(wire, CELL_BINARY);
	}
}

static inline bool
comes_next(const Wire *wire, char expected)
{
	return wire->left > 0 && *wire->next == expected;
}

/*
 * Within quotes, a quote or a backslash is doubled.  The value is put in place of its quoted form.
 */
static Cell
parse_quoted(Wire *wire)
{
	char *value = unconstify(char *, wire_bytes(wire, 1));
	int32 length = 0;

	for (char c = wire_char(wire); !wire->broken; c = wire_char(wire))
	{
		if (c == '"' && !comes_next(wire, '"'))
			break;
		if (c == '"' || c == '\\')
			c = wire_char(wire);
		value[length++] = c;
	}
	return (Cell){value, length, CELL_TEXT};
}

static Cell
parse_unquoted(Wire *wire)
{
	size_t length = 0;

	while (length < wire->left && wire->next[length] != ',' && wire->next[length] != ')')
		length++;
	return (Cell){wire_bytes(wire, length), (int32) length, length == 0 ? CELL_NULL : CELL_TEXT};
}

/* "()" may also be one null, which reads the same as a column that was added later. */
static void
parse_text_image(Wire *wire, RowImage *image)
{
	char separator = wire_char(wire);

	image->count = 0;
	if (comes_next(wire, ')'))
		separator = wire_char(wire);
	while ((separator == '(' || separator == ',') && image->count < MaxHeapAttributeNumber)
	{
		image->cells[image->count++] =
			comes_next(wire, '"') ? parse_quoted(wire) : parse_unquoted(wire);
		separator = wire_char(wire);
	}
	if (separator != ')')
		wire_break(wire);
}

static inline void
parse_image(Wire *wire, RowImage *image)
{
	if (comes_next(wire, '('))
		parse_text_image(wire, image);
	else
		parse_binary_image(wire, image);
}

static inline Wire *
field_of(Wire *row, uint32 length)
{
	if (unlikely(wire_uint32(row) != length))
		wire_break(row);
	return row;
}

/* The kind is the first letter of TG_OP. */
static inline ChangeKind
parse_kind(Wire *row)
{
	switch (wire_char(field_of(row, sizeof(char))))
	{
		case 'I':
			return CHANGE_INSERT;
		case 'U':
			return CHANGE_UPDATE;
		case 'D':
			return CHANGE_DELETE;
		case 'T':
			return CHANGE_TRUNCATE;
		default:
			wire_break(row);
			return CHANGE_TRUNCATE;
	}
}

bool
repl_trigger_parse_entry(Wire *row, LogEntry *entry)
{
	entry->stamp.transaction = wire_uint64(field_of(row, sizeof(uint64)));
	entry->stamp.time = (TimestampTz) wire_uint64(field_of(row, sizeof(uint64)));
	entry->leaf = wire_uint32(field_of(row, sizeof(uint32)));
	entry->filenode = wire_uint32(field_of(row, sizeof(uint32)));
	entry->change = parse_kind(row);
	entry->trace = wire_cell(row, CELL_BINARY);

	Cell images = wire_cell(row, CELL_BINARY);

	if (unlikely(!wire_is_done(row) || !IS_VALID_TIMESTAMP(entry->stamp.time)))
		return false;
	entry->is_lost = images.state == CELL_NULL;
	if (unlikely(entry->is_lost))
		return true;

	Wire wire = wire_open(images.data, images.length);

	if (entry->change == CHANGE_UPDATE || entry->change == CHANGE_DELETE)
		parse_image(&wire, &entry->old_row);
	if (entry->change == CHANGE_UPDATE || entry->change == CHANGE_INSERT)
		parse_image(&wire, &entry->new_row);
	return wire_is_done(&wire);
}

int
repl_trigger_parse_trace(Cell trace, bool dropped[MaxHeapAttributeNumber + 1])
{
	Wire wire = wire_open(trace.data, trace.length);
	int last = 0;

	memset(dropped, false, MaxHeapAttributeNumber + 1);
	wire_bytes(&wire, ARRAY_HEADER_BYTES);
	if (wire.left > 0)
		wire_bytes(&wire, ARRAY_BOUNDS_BYTES);
	while (wire.left > 0)
	{
		int number = (int16) wire_uint16(field_of(&wire, sizeof(int16)));

		if (abs(number) > MaxHeapAttributeNumber)
			return -1;
		dropped[abs(number)] = number < 0;
		last = Max(last, abs(number));
	}
	return wire_is_done(&wire) ? last : -1;
}
