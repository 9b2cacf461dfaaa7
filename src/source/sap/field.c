/*
 * field.c
 *	  Turns the values of SAP's types into cells of PostgreSQL's.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/datetime.h"

#include "compat.h"
#include "source/common.h"
#include "source/sap/field.h"
#include "source/wire.h"

#define DATE_DIGITS 8
#define TIME_DIGITS 6
#define MOST_DECIMAL_DIGITS 31
#define LONGEST_FIELD 65535
#define SHOWN_BYTES 64

static const struct
{
	const char *datatype;
	SapKind kind;
} kinds[] = {
	{"ACCP", SAP_DIGITS},	  {"CHAR", SAP_CHARACTERS}, {"CLNT", SAP_CHARACTERS},
	{"CUKY", SAP_CHARACTERS}, {"CURR", SAP_DECIMAL},	{"DATS", SAP_DATE},
	{"DEC", SAP_DECIMAL},	  {"FLTP", SAP_FLOAT},		{"INT1", SAP_INTEGER},
	{"INT2", SAP_INTEGER},	  {"INT4", SAP_INTEGER},	{"INT8", SAP_INTEGER},
	{"LANG", SAP_CHARACTERS}, {"LCHR", SAP_CHARACTERS}, {"LRAW", SAP_BYTES},
	{"NUMC", SAP_DIGITS},	  {"PREC", SAP_INTEGER},	{"QUAN", SAP_DECIMAL},
	{"RAW", SAP_BYTES},		  {"TIMS", SAP_TIME},		{"UNIT", SAP_CHARACTERS},
};

SapKind
repl_sap_kind(const char *datatype)
{
	for (size_t i = 0; i < lengthof(kinds); i++)
		if (strcmp(kinds[i].datatype, datatype) == 0)
			return kinds[i].kind;
	return SAP_OTHER;
}

bool
repl_sap_is_textual(const SapField *field)
{
	return field->kind == SAP_CHARACTERS || field->kind == SAP_DIGITS || field->kind == SAP_DATE ||
		   field->kind == SAP_TIME;
}

int32
repl_sap_typmod(const SapField *field)
{
	if (field->length < 1 || field->length > LONGEST_FIELD)
		return -1;
	if (field->kind == SAP_CHARACTERS || field->kind == SAP_DIGITS)
		return field->length + VARHDRSZ;
	if (field->kind != SAP_DECIMAL || field->length > MOST_DECIMAL_DIGITS ||
		field->decimals > field->length)
		return -1;
	return (field->length << 16 | field->decimals) + VARHDRSZ;
}

bool
repl_sap_can_unpack(const SapField *field)
{
	int width = field->width;

	if (field->length < 1 || field->length > LONGEST_FIELD)
		return false;
	if (repl_sap_is_textual(field))
		return width == field->length || width == 2 * field->length;
	switch (field->kind)
	{
		case SAP_DECIMAL:
			return repl_sap_typmod(field) >= 0 && width == field->length / 2 + 1;
		case SAP_INTEGER:
			return width == 1 || width == 2 || width == 4 || width == 8;
		case SAP_FLOAT:
			return width == sizeof(float8);
		default:
			return field->kind == SAP_BYTES && width == field->length;
	}
}

Cell
repl_sap_bytes(Cell cell)
{
	if (cell.state != CELL_DATUM)
		return cell;
	return (Cell){VARDATA_ANY(cell.data), (int32) VARSIZE_ANY_EXHDR(cell.data), CELL_BINARY};
}

Cell
repl_sap_trim(Cell cell)
{
	while (cell.length > 0 && cell.data[cell.length - 1] == ' ')
		cell.length--;
	return cell;
}

static inline bool
is_digit(char character)
{
	return character >= '0' && character <= '9';
}

/* -1 unless the cell is just that many digits. */
static int
read_digits(Cell cell, int count)
{
	int number = 0;

	if (cell.length != count)
		return -1;
	for (int i = 0; i < count; i++)
	{
		if (!is_digit(cell.data[i]))
			return -1;
		number = number * 10 + (cell.data[i] - '0');
	}
	return number;
}

SapReading
repl_sap_read_date(Cell cell, DateADT *date)
{
	cell = repl_sap_trim(cell);

	int number = read_digits(cell, DATE_DIGITS);
	int year = number / 10000;
	int month = number / 100 % 100;
	int day = number % 100;

	if (cell.length == 0 || number == 0)
		return SAP_EMPTY;
	if (year < 1 || month < 1 || month > MONTHS_PER_YEAR || day < 1 ||
		day > day_tab[isleap(year)][month - 1])
		return SAP_INVALID;
	*date = date2j(year, month, day) - POSTGRES_EPOCH_JDATE;
	return SAP_VALID;
}

SapReading
repl_sap_read_time(Cell cell, TimeADT *time)
{
	cell = repl_sap_trim(cell);

	int number = read_digits(cell, TIME_DIGITS);
	int minutes = number / 100 % 100;
	int seconds = number % 100;

	if (cell.length == 0)
		return SAP_EMPTY;
	*time = number / 10000 * USECS_PER_HOUR + minutes * USECS_PER_MINUTE + seconds * USECS_PER_SEC;
	return number < 0 || minutes >= MINS_PER_HOUR || seconds >= SECS_PER_MINUTE ||
				   *time > USECS_PER_DAY
			   ? SAP_INVALID
			   : SAP_VALID;
}

/* The last "length" bytes of a number, in network order. */
static Cell
binary_cell(uint64 value, int length)
{
	uint64 *bytes = palloc(sizeof(uint64));

	*bytes = pg_hton64(value);
	return (Cell){(char *) (bytes + 1) - length, length, CELL_BINARY};
}

/* PostgreSQL's own types would read many such values in some way of their own, or round them. */
static Cell
refused_cell(const SapField *field, Cell cell)
{
	return repl_text_cell(
		psprintf("%s '%s'", field->datatype, pnstrdup(cell.data, Min(cell.length, SHOWN_BYTES))));
}

/* A key cannot be NULL, and two keys must not become one. */
static Cell
unreadable_cell(const SapField *field, Cell cell, SapReading reading, bool lenient)
{
	if (!field->is_key && (reading == SAP_EMPTY || lenient))
		return (Cell){.state = CELL_NULL};
	if (reading == SAP_EMPTY && repl_sap_trim(cell).length > 0)
		return repl_text_cell("-infinity");
	return refused_cell(field, cell);
}

static bool
fits_scale(Cell cell, int scale)
{
	int decimals = -1;

	for (int i = 0; i < cell.length; i++)
	{
		char character = cell.data[i];

		if (character == '.')
			decimals = 0;
		else if (is_digit(character) ? decimals >= 0 && ++decimals > scale && character != '0'
									 : character != '-' && character != ' ')
			return false;
	}
	return true;
}

Cell
repl_sap_convert(const SapField *field, Cell cell, bool lenient)
{
	SapReading reading;
	DateADT date = 0;
	TimeADT time = 0;

	cell = repl_sap_bytes(cell);
	if (cell.state != CELL_TEXT && cell.state != CELL_BINARY)
		return cell;
	switch (field->kind)
	{
		case SAP_DATE:
			if ((reading = repl_sap_read_date(cell, &date)) == SAP_VALID)
				return binary_cell((uint32) date, sizeof(date));
			return unreadable_cell(field, cell, reading, lenient);
		case SAP_TIME:
			if ((reading = repl_sap_read_time(cell, &time)) == SAP_VALID)
				return binary_cell(time, sizeof(time));
			return unreadable_cell(field, cell, reading, lenient);
		case SAP_DECIMAL:
			cell.state = CELL_TEXT;
			return fits_scale(cell, field->decimals) ? cell : refused_cell(field, cell);
		default:
			return cell;
	}
}

/* ISO 8859-1 or UTF-16.  Half a surrogate pair comes out as UTF-8 that is not valid. */
static Cell
unpack_characters(const SapField *field, Wire wire)
{
	int unit = field->width / field->length;
	unsigned char *start = palloc((Size) field->length * MAX_MULTIBYTE_CHAR_LEN);
	unsigned char *end = start;

	while (wire.left > 0)
	{
		pg_wchar character = (pg_wchar) wire_little_endian(&wire, unit);
		Wire rest = wire;
		pg_wchar second = (pg_wchar) wire_little_endian(&rest, unit);

		if (is_utf16_surrogate_first(character) && is_utf16_surrogate_second(second))
		{
			character = surrogate_pair_to_codepoint(character, second);
			wire = rest;
		}
		end += pg_utf_mblen(unicode_to_utf8(character, end));
	}

	Cell cell = repl_sap_trim((Cell){(char *) start, (int32) (end - start), CELL_BINARY});

	if (GetDatabaseEncoding() != PG_UTF8)
	{
		start[cell.length] = '\0';
		cell.data = pg_any_to_server(cell.data, cell.length, PG_UTF8);
		cell.length = (int32) strlen(cell.data);
	}
	return cell;
}

/* Two digits to a byte, and the sign last.  Whatever is neither comes out as a question mark. */
static Cell
unpack_decimal(const SapField *field, const uint8 *bytes)
{
	int digits = 2 * field->width - 1;
	char *text = palloc(digits + 2);
	int length = 0;

	text[length++] = "??????????+-+-++"[bytes[field->width - 1] & 0x0F];
	for (int i = 0; i < digits; i++)
	{
		if (i == digits - field->decimals)
			text[length++] = '.';
		text[length++] = "0123456789??????"[i % 2 == 0 ? bytes[i / 2] >> 4 : bytes[i / 2] & 0x0F];
	}
	return (Cell){text, length, CELL_TEXT};
}

Cell
repl_sap_unpack_field(const SapField *field, const char *bytes, bool lenient)
{
	Wire wire = wire_open(bytes, field->width);

	switch (field->kind)
	{
		case SAP_DECIMAL:
			return unpack_decimal(field, (const uint8 *) bytes);
		case SAP_INTEGER:
		case SAP_FLOAT:
			/* INT1 has no sign, and becomes a smallint. */
			return binary_cell(wire_little_endian(&wire, field->width), Max(field->width, 2));
		case SAP_BYTES:
			return (Cell){bytes, field->width, CELL_BINARY};
		default:
			return repl_sap_convert(field, unpack_characters(field, wire), lenient);
	}
}
