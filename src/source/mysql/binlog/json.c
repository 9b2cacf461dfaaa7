/*
 * json.c
 *	  Prints MySQL's stored JSON, and parses the edits that stand for a partial update.
 *
 * As jsonb, the text must equal what the source prints, down to the digits of each number.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "common/base64.h"
#include "common/shortest_dec.h"
#include "datatype/timestamp.h"

#include "source/mysql/binlog/event.h"

#define DEEPEST_NESTING 200
/* Offsets that point at one value many times could otherwise fill all memory. */
#define MOST_GROWTH 32
#define BASE64_LINE_BYTES 57
/* From here on the source prints a double with an exponent. */
#define FIRST_SCIENTIFIC 1e15

typedef enum JsonType
{
	JSON_SMALL_OBJECT,
	JSON_LARGE_OBJECT,
	JSON_SMALL_ARRAY,
	JSON_LARGE_ARRAY,
	JSON_LITERAL,
	JSON_INT16,
	JSON_UINT16,
	JSON_INT32,
	JSON_UINT32,
	JSON_INT64,
	JSON_UINT64,
	JSON_DOUBLE,
	JSON_STRING,
	JSON_OPAQUE = 15
} JsonType;

/* What an opaque value may be, besides bytes. */
#define OPAQUE_TIMESTAMP 7
#define OPAQUE_DATE 10
#define OPAQUE_TIME 11
#define OPAQUE_DATETIME 12
#define OPAQUE_DECIMAL 246
#define OPAQUE_STRING 253

typedef struct Printer
{
	StringInfoData out;
	size_t limit;
	int depth;
} Printer;

static bool print_value(Printer *printer, JsonType type, Wire wire);

static void
print_string(StringInfo out, Wire text)
{
	appendStringInfoChar(out, '"');
	for (const char *c = text.next; c < text.next + text.left; c++)
	{
		if ((uint8) *c < ' ' || *c == '"' || *c == '\\')
			appendStringInfo(out, "\\u%04x", *c);
		else
			appendStringInfoCharMacro(out, *c);
	}
	appendStringInfoChar(out, '"');
}

/* Our shortest form never lies halfway to the next double, as the source's does for 1e23. */
static bool
print_double(StringInfo out, uint64 bits)
{
	char text[DOUBLE_SHORTEST_DECIMAL_LEN];
	char shorter[2 * DOUBLE_SHORTEST_DECIMAL_LEN];
	const char *best = text;
	double value;

	memcpy(&value, &bits, sizeof(value));
	double_to_shortest_decimal_buf(value, text);
	for (int digits = DBL_DIG; digits <= DBL_DIG + 1 && fabs(value) >= FIRST_SCIENTIFIC; digits++)
	{
		snprintf(shorter, sizeof(shorter), "%.*g", digits, value);
		if (strtod(shorter, NULL) == value && strlen(shorter) < strlen(text))
		{
			best = shorter;
			break;
		}
	}
	appendStringInfoString(out, best);
	if (fabs(value) < FIRST_SCIENTIFIC && strpbrk(best, ".e") == NULL)
		appendStringInfoString(out, ".0");
	return isfinite(value);
}

/* Seven bits a byte, the lowest first. */
static Wire
take_counted(Wire *wire)
{
	uint64 length = 0;
	uint8 byte = 0x80;

	for (int shift = 0; IS_HIGHBIT_SET(byte) && shift < 35; shift += 7)
	{
		byte = wire_char(wire);
		length |= (uint64) (byte & 0x7F) << shift;
	}
	return wire_part(wire, length);
}

static void
print_clock(StringInfo out, int64 time)
{
	appendStringInfo(out, "%02d:%02d:%02d.%06d", (int) (time / USECS_PER_HOUR),
					 (int) (time / USECS_PER_MINUTE % MINS_PER_HOUR),
					 (int) (time / USECS_PER_SEC % SECS_PER_MINUTE), (int) (time % USECS_PER_SEC));
}

static void
print_temporal(StringInfo out, uint8 type, int64 packed)
{
	Moment moment = repl_binlog_unpack_moment(packed);

	if (type == OPAQUE_TIME)
	{
		appendStringInfoString(out, packed < 0 ? "-" : "");
		print_clock(out, llabs(repl_binlog_unpack_time(packed)));
		return;
	}
	appendStringInfo(out, "%04d-%02d-%02d", moment.year, moment.month, moment.day);
	if (type == OPAQUE_DATE)
		return;
	appendStringInfoChar(out, ' ');
	print_clock(out, moment.microseconds);
}

static void
print_base64(StringInfo out, uint8 type, Wire bytes)
{
	appendStringInfo(out, "base64:type%d:", type);
	while (bytes.left > 0)
	{
		Wire part = wire_part(&bytes, Min(bytes.left, BASE64_LINE_BYTES));
		char line[2 * BASE64_LINE_BYTES];

		appendBinaryStringInfo(
			out, line,
			pg_b64_encode((const void *) part.next, (int) part.left, line, sizeof(line)));
		if (bytes.left > 0)
			appendStringInfoString(out, "\\n");
	}
}

static bool
print_opaque(StringInfo out, Wire wire)
{
	uint8 type = wire_char(&wire);
	Wire bytes = take_counted(&wire);

	if (type == OPAQUE_DECIMAL)
	{
		uint8 precision = wire_char(&bytes);
		uint8 scale = wire_char(&bytes);
		char *text = repl_binlog_decimal_text(&bytes, precision, scale);

		appendStringInfoString(out, text == NULL ? "" : text);
		return text != NULL;
	}
	if (type == OPAQUE_STRING)
	{
		print_string(out, bytes);
		return !bytes.broken;
	}
	appendStringInfoChar(out, '"');
	if (type == OPAQUE_TIMESTAMP || (type >= OPAQUE_DATE && type <= OPAQUE_DATETIME))
		print_temporal(out, type, (int64) wire_little_endian(&bytes, sizeof(int64)));
	else
		print_base64(out, type, bytes);
	appendStringInfoChar(out, '"');
	return !bytes.broken;
}

static Wire
from_offset(Wire container, uint64 offset)
{
	wire_bytes(&container, offset);
	return container;
}

/* A value that fits stands in place of its offset. */
static bool
print_member(Printer *printer, Wire container, Wire *entries, size_t width)
{
	JsonType type = (uint8) wire_char(entries);
	Wire place = wire_part(entries, width);

	if (type >= JSON_LITERAL && type <= (width == sizeof(uint32) ? JSON_UINT32 : JSON_UINT16))
		return print_value(printer, type, place);
	return !entries->broken &&
		   print_value(printer, type, from_offset(container, wire_little_endian(&place, width)));
}

/* A count and a size; an offset and a length for each key; a type and an offset for each value. */
static bool
print_container(Printer *printer, Wire wire, bool is_object, size_t width)
{
	Wire entries = wire;
	uint64 count = wire_little_endian(&entries, width);
	Wire container = wire_part(&wire, wire_little_endian(&entries, width));
	Wire keys = wire_part(&entries, is_object ? count * (width + sizeof(uint16)) : 0);
	bool is_sound = !entries.broken && !container.broken && ++printer->depth < DEEPEST_NESTING;

	appendStringInfoChar(&printer->out, is_object ? '{' : '[');
	for (uint64 i = 0; i < count && is_sound; i++)
	{
		if (i > 0)
			appendStringInfoChar(&printer->out, ',');
		if (is_object)
		{
			Wire key = from_offset(container, wire_little_endian(&keys, width));

			print_string(&printer->out, wire_part(&key, wire_little_endian(&keys, sizeof(uint16))));
			appendStringInfoChar(&printer->out, ':');
			is_sound = !key.broken;
		}
		is_sound = is_sound && print_member(printer, container, &entries, width);
	}
	appendStringInfoChar(&printer->out, is_object ? '}' : ']');
	printer->depth--;
	return is_sound;
}

static void
print_integer(StringInfo out, JsonType type, Wire *wire)
{
	size_t bytes = sizeof(int16) << (type - JSON_INT16) / 2;
	uint64 bits = wire_little_endian(wire, bytes);
	uint64 sign = repl_binlog_sign_bit(bytes);

	if (type == JSON_UINT16 || type == JSON_UINT32 || type == JSON_UINT64)
		appendStringInfo(out, UINT64_FORMAT, bits);
	else
		appendStringInfo(out, INT64_FORMAT, (int64) ((bits ^ sign) - sign));
}

static bool
print_value(Printer *printer, JsonType type, Wire wire)
{
	static const char *const literals[] = {"null", "true", "false"};
	StringInfo out = &printer->out;

	if ((size_t) out->len > printer->limit)
		return false;
	if (type <= JSON_LARGE_ARRAY)
		return print_container(printer, wire, type <= JSON_LARGE_OBJECT,
							   type % 2 == 0 ? sizeof(uint16) : sizeof(uint32));
	if (type == JSON_OPAQUE)
		return print_opaque(out, wire);
	if (type == JSON_DOUBLE)
		return print_double(out, wire_little_endian(&wire, sizeof(double))) && !wire.broken;

	if (type == JSON_STRING)
		print_string(out, take_counted(&wire));
	else if (type >= JSON_INT16 && type <= JSON_UINT64)
		print_integer(out, type, &wire);
	else if (type == JSON_LITERAL && wire.left > 0 && (uint8) *wire.next < lengthof(literals))
		appendStringInfoString(out, literals[(uint8) *wire.next]);
	else
		return false;
	return !wire.broken;
}

/* Old rows have nothing at all in a NOT NULL column that was added later. */
char *
repl_binlog_json_text(Wire stored)
{
	Printer printer = {.limit = MOST_GROWTH * stored.left};

	if (stored.left == 0)
		return stored.broken ? NULL : pstrdup("null");
	initStringInfo(&printer.out);

	JsonType type = (uint8) wire_char(&stored);

	return print_value(&printer, type, stored) ? printer.out.data : NULL;
}

/* After the dot; a bare key has nothing in it that needs an escape. */
static char *
take_key(const char **path)
{
	const char *start = *path;

	if (*start != '"')
	{
		*path += strcspn(start, ".[");
		return psprintf("\"%s\"", pnstrdup(start, *path - start));
	}

	const char *end = start + 1;

	while (*end != '"' && *end != '\0')
		end += end[0] == '\\' && end[1] != '\0' ? 2 : 1;
	*path = end + (*end == '"');
	return *end == '"' ? pnstrdup(start, *path - start) : NULL;
}

/* After the bracket: "3]", "last]" or "last-3]". */
static char *
take_index(const char **path)
{
	bool from_end = strncmp(*path, "last", strlen("last")) == 0;
	const char *digits = *path + strspn(*path, from_end ? "last- " : "");
	const char *end = digits + strspn(digits, "0123456789");
	uint64 index = strtou64(digits, NULL, 10);

	index = Min(index, PG_INT32_MAX - 1);
	*path = end + (*end == ']');
	return *end == ']' ? psprintf("%d", from_end ? -1 - (int) index : (int) index) : NULL;
}

static bool
parse_path(const char *path, JsonEdit *edit)
{
	edit->nsteps = 0;
	edit->steps = palloc(strlen(path) * sizeof(char *));
	if (*path++ != '$')
		return false;
	while (*path == '.' || *path == '[')
	{
		char *step = *path++ == '.' ? take_key(&path) : take_index(&path);

		if (step == NULL)
			return false;
		edit->steps[edit->nsteps++] = step;
	}
	return *path == '\0';
}

bool
repl_binlog_parse_json_edit(Wire *edits, JsonEdit *edit)
{
	edit->operation = (uint8) wire_char(edits);

	Wire path = wire_part(edits, repl_binlog_packed_integer(edits));

	if (edits->broken || edit->operation > JSON_REMOVE ||
		!parse_path(pnstrdup(path.next, path.left), edit))
		return false;
	if (edit->operation == JSON_REMOVE)
		return true;
	edit->value = repl_binlog_json_text(wire_part(edits, repl_binlog_packed_integer(edits)));
	return edit->value != NULL;
}
