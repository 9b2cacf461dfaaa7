/*
 * cells.c
 *	  Makes cells of MySQL's values, in PostgreSQL's binary form where that is cheap.
 *
 * A value that PostgreSQL cannot hold becomes text that the type will refuse, so that the row is a
 * bad row like any other.  If the flow converts such values, a date that does not exist is NULL,
 * and a character that text cannot hold is U+FFFD.  That could merge two keys, so in a key only the
 * zero date is converted, to -infinity.
 */
#include "postgres.h"

#include <sys/socket.h>

#include "mb/pg_wchar.h"
#include "port/pg_bswap.h"
#include "utils/date.h"
#include "utils/datetime.h"
#include "utils/inet.h"

#include "source/common.h"
#include "source/mysql/table.h"
#include "source/wire.h"

#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"
#define DIGITS "0123456789"
#define GROUP_DIGITS 4
#define MOST_DIGITS 100
#define NUMERIC_NEGATIVE 0x4000
#define SRID_BYTES 4
#define WKB_HEADER_BYTES 5
#define WKB_HAS_SRID 0x20

static inline Cell
big_endian_cell(uint64 value, int bytes)
{
	uint64 *word = palloc(sizeof(uint64));

	*word = pg_hton64(value);
	return (Cell){(char *) (word + 1) - bytes, bytes, CELL_BINARY};
}

Cell
repl_mysql_integer_cell(const MysqlColumn *column, uint64 value)
{
	int bytes = repl_mysql_integer_bytes(column);

	if (bytes > (int) sizeof(uint64))
		return repl_mysql_decimal_cell(psprintf(UINT64_FORMAT, value));
	return big_endian_cell(value, bytes);
}

Cell
repl_mysql_float_cell(const MysqlColumn *column, double value)
{
	union
	{
		float4 single;
		uint32 single_bits;
		float8 twice;
		uint64 bits;
	} number = {.twice = value};

	if (column->kind == COLUMN_DOUBLE)
		return big_endian_cell(number.bits, sizeof(float8));
	number.single = (float4) value;
	return big_endian_cell(number.single_bits, sizeof(float4));
}

/* A numeric is a count, a weight, a sign and a scale, and then groups of digits. */
static Cell
numeric_cell(const uint16 *groups, int count, int weight, bool negative, int scale)
{
	for (; count > 0 && groups[0] == 0; groups++, count--)
		weight--;
	while (count > 0 && groups[count - 1] == 0)
		count--;

	int32 length = (4 + count) * (int32) sizeof(uint16);
	uint16 *words = palloc(length);

	words[0] = pg_hton16(count);
	words[1] = pg_hton16(count == 0 ? 0 : weight);
	words[2] = pg_hton16(negative && count > 0 ? NUMERIC_NEGATIVE : 0);
	words[3] = pg_hton16(scale);
	for (int i = 0; i < count; i++)
		words[4 + i] = pg_hton16(groups[i]);
	return (Cell){(char *) words, length, CELL_BINARY};
}

Cell
repl_mysql_decimal_cell(const char *text)
{
	static const uint16 place_values[GROUP_DIGITS] = {1000, 100, 10, 1};
	const char *digits = text + (*text == '-');
	size_t whole = strspn(digits, DIGITS);
	const char *fraction = digits + whole + (digits[whole] == '.');
	size_t scale = strspn(fraction, DIGITS);
	uint16 groups[MOST_DIGITS / GROUP_DIGITS + 2] = {0};

	if (whole == 0 || fraction[scale] != '\0' || whole + scale > MOST_DIGITS)
		return repl_text_cell(text);

	size_t whole_groups = (whole + GROUP_DIGITS - 1) / GROUP_DIGITS;
	size_t place = whole_groups * GROUP_DIGITS - whole;

	for (const char *c = digits; *c != '\0'; c++)
	{
		if (*c == '.')
			continue;
		groups[place / GROUP_DIGITS] += (*c - '0') * place_values[place % GROUP_DIGITS];
		place++;
	}
	return numeric_cell(groups, (int) (place + GROUP_DIGITS - 1) / GROUP_DIGITS,
						(int) whole_groups - 1, *text == '-', (int) scale);
}

Cell
repl_mysql_bit_cell(const MysqlColumn *column, uint64 bits)
{
	int count = Min(column->size, 64);
	char *text = palloc(count);

	for (int i = 0; i < count; i++)
		text[i] = bits >> (count - 1 - i) & 1 ? '1' : '0';
	return (Cell){text, count, CELL_TEXT};
}

static Cell
impossible_moment_cell(const MysqlColumn *column, Moment moment)
{
	int seconds = (int) (moment.microseconds / USECS_PER_SEC);
	char *date = psprintf("%04d-%02d-%02d", moment.year, moment.month, moment.day);

	if (column->converts && !column->is_key)
		return (Cell){.state = CELL_NULL};
	if (column->converts && (moment.year | moment.month | moment.day | moment.microseconds) == 0)
		return repl_text_cell("-infinity");
	if (column->kind == COLUMN_DATE)
		return repl_text_cell(date);
	return repl_text_cell(psprintf("%s %02d:%02d:%02d", date, seconds / SECS_PER_HOUR,
								   seconds / SECS_PER_MINUTE % MINS_PER_HOUR,
								   seconds % SECS_PER_MINUTE));
}

/* The year 0 is 1 BC. */
Cell
repl_mysql_moment_cell(const MysqlColumn *column, Moment moment)
{
	if (moment.month < 1 || moment.month > MONTHS_PER_YEAR || moment.day < 1 ||
		moment.day > day_tab[isleap(moment.year)][moment.month - 1])
		return impossible_moment_cell(column, moment);

	int64 days = date2j(moment.year, moment.month, moment.day) - POSTGRES_EPOCH_JDATE;

	if (column->kind == COLUMN_DATE)
		return big_endian_cell(days, sizeof(DateADT));
	return repl_mysql_timestamp_cell(days * USECS_PER_DAY + moment.microseconds);
}

Cell
repl_mysql_timestamp_cell(Timestamp time)
{
	return big_endian_cell(time, sizeof(Timestamp));
}

Cell
repl_mysql_interval_cell(int64 microseconds)
{
	uint64 *words = palloc0(sizeof(Interval));

	words[0] = pg_hton64(microseconds);
	return (Cell){(char *) words, sizeof(Interval), CELL_BINARY};
}

static Cell
replace_invalid_characters(Cell text)
{
	Wire rest = wire_open(text.data, text.length);
	StringInfoData valid;

	if (pg_encoding_verifymbstr(PG_UTF8, text.data, text.length) == text.length)
		return text;
	initStringInfo(&valid);
	while (rest.left > 0)
	{
		int length = pg_encoding_verifymbstr(PG_UTF8, rest.next, (int) rest.left);

		appendBinaryStringInfo(&valid, wire_part(&rest, length).next, length);
		if (rest.left == 0)
			break;
		appendStringInfoString(&valid, REPLACEMENT_CHARACTER);
		do
			wire_bytes(&rest, 1);
		while (rest.left > 0 && (*rest.next & 0xC0) == 0x80);
	}
	return (Cell){valid.data, valid.len, CELL_TEXT};
}

Cell
repl_mysql_text_cell(const MysqlColumn *column, Cell text)
{
	text.state = column->is_binary ? CELL_BINARY : CELL_TEXT;
	if (column->converts && !column->is_key && !column->is_binary)
		return replace_invalid_characters(text);
	return text;
}

static Cell
replace_escaped_nuls(Cell json)
{
	static const char nul[] = "\\u0000";
	char *text = memcpy(palloc(json.length), json.data, json.length);

	for (int32 i = 0; i + (int32) strlen(nul) <= json.length; i += text[i] == '\\' ? 2 : 1)
		if (memcmp(text + i, nul, strlen(nul)) == 0)
			memcpy(text + i, "\\ufffd", sizeof(nul) - 1);
	return (Cell){text, json.length, CELL_TEXT};
}

/* The log leaves out the zeros at the end of fixed-length bytes. */
static Cell
padded_cell(Cell stored, int32 offset, int32 length)
{
	char *bytes = palloc0(offset + Max(length, stored.length));

	if (stored.data != NULL)
		memcpy(bytes + offset, stored.data, stored.length);
	return (Cell){bytes, offset + Max(length, stored.length), CELL_BINARY};
}

static Cell
inet_cell(const MysqlColumn *column, Cell stored)
{
	const uint8 header[] = {column->size == 4 ? PGSQL_AF_INET : PGSQL_AF_INET6,
							column->size * BITS_PER_BYTE, false, column->size};
	Cell cell = padded_cell(stored, sizeof(header), column->size);

	memcpy(unconstify(char *, cell.data), header, sizeof(header));
	return cell;
}

/*
 * Stored as an SRID and little-endian WKB.  Any SRID but 0 is kept the way that PostGIS reads it.
 */
static Cell
geometry_cell(Cell stored)
{
	if (stored.length < SRID_BYTES + WKB_HEADER_BYTES)
		return (Cell){stored.data, stored.length, CELL_BINARY};
	if (memcmp(stored.data, "\0\0\0\0", SRID_BYTES) == 0)
		return (Cell){stored.data + SRID_BYTES, stored.length - SRID_BYTES, CELL_BINARY};

	char *extended = memcpy(palloc(stored.length), stored.data, stored.length);

	memcpy(extended, stored.data + SRID_BYTES, WKB_HEADER_BYTES);
	memcpy(extended + WKB_HEADER_BYTES, stored.data, SRID_BYTES);
	extended[WKB_HEADER_BYTES - 1] |= WKB_HAS_SRID;
	return (Cell){extended, stored.length, CELL_BINARY};
}

Cell
repl_mysql_string_cell(const MysqlColumn *column, Cell stored)
{
	if (column->kind == COLUMN_GEOMETRY)
		return geometry_cell(stored);
	if (column->kind == COLUMN_INET)
		return inet_cell(column, stored);
	if (column->kind == COLUMN_UUID || (column->kind == COLUMN_CHAR && column->is_binary))
		return padded_cell(stored, 0, column->size);
	if (column->kind == COLUMN_JSON && column->converts)
		stored = replace_escaped_nuls(stored);
	if (column->charset != NULL)
		stored = repl_mysql_recode(column->charset, stored);
	while (column->kind == COLUMN_CHAR && stored.length > 0 &&
		   stored.data[stored.length - 1] == ' ')
		stored.length--;
	return repl_mysql_text_cell(column, stored);
}
