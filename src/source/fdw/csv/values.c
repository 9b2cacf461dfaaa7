/*
 * values.c
 *	  Turns a CSV file's fields into values, without the guessing and rounding of input functions.
 *
 * 1.234 and 03/04/2024 can each be read in two ways.  We take the likelier, and after the last row
 * refuse it unless other values of the column have shown it to be right.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "source/fdw/csv/csv.h"

#define DIGITS "0123456789"
#define YEAR_DIGITS 4
#define SHORT_DATE_DIGITS 6
#define GROUP_DIGITS 3
#define MONTHS 12
#define DATE_HINT                                                                                  \
	"Write dates as 2024-12-31, or read the column as text and convert it in a projection, with "  \
	"to_date() and its format."

/* One of the two ways in which a column's values can be read. */
typedef struct Reading
{
	bool is_shown;		 /* a value allows no other */
	int64 doubtful_line; /* the first on which it was only assumed */
	char doubtful_text[sizeof("01/02/2024")];
} Reading;

enum
{
	DECIMAL_POINT,
	DECIMAL_COMMA
};

enum
{
	MONTH_FIRST,
	DAY_FIRST
};

struct CsvType
{
	FmgrInfo input;
	Oid parameter;
	int32 typmod;
	Oid base; /* which a domain is over */
	bool has_fraction;
	bool has_year;
	bool may_round;
	int scale; /* that many digits of a fraction are kept, if it is not negative */
	Reading readings[2];
};

CsvType *
repl_csv_type(Form_pg_attribute column)
{
	CsvType *type = palloc(sizeof(CsvType));
	int32 typmod = column->atttypmod;
	Oid base = getBaseTypeAndTypmod(column->atttypid, &typmod);
	Oid function;

	*type = (CsvType){
		.typmod = column->atttypmod,
		.base = base,
		.has_fraction = base == NUMERICOID || base == FLOAT8OID || base == FLOAT4OID,
		.has_year = base == DATEOID || base == TIMESTAMPOID || base == TIMESTAMPTZOID,
	};
	type->may_round = typmod >= 0 && (base == NUMERICOID || type->has_year || base == TIMEOID ||
									  base == TIMETZOID);
	/* A numeric's scale is in the lowest 11 bits, with a sign. */
	type->scale = base == NUMERICOID ? (((typmod - VARHDRSZ) & 0x7ff) ^ 0x400) - 0x400 : typmod;
	getTypeInputInfo(column->atttypid, &function, &type->parameter);
	fmgr_info(function, &type->input);
	return type;
}

static inline int
count_digits(const char *text)
{
	int count = 0;

	while (text[count] >= '0' && text[count] <= '9')
		count++;
	return count;
}

static void
assume(Reading *reading, int64 line, const char *text, const char *end)
{
	if (reading->doubtful_line > 0)
		return;
	reading->doubtful_line = line;
	strlcpy(reading->doubtful_text, text, end - text + 1);
}

/* A copy for the input function, in which "decimal" is a point and the other mark is left out. */
static char *
respell_number(const char *text, char decimal)
{
	char *copy = palloc0(strlen(text) + 1);

	for (char *to = copy; *text != '\0'; text++)
		if (*text == decimal)
			*to++ = '.';
		else if (*text != '.' && *text != ',')
			*to++ = *text;
	return copy;
}

static char *
plain_number(CsvType *type, char *text, int64 line)
{
	const char *number = text + strspn(text, " ");
	const char *digits = number + (*number == '-' || *number == '+');
	int whole = count_digits(digits);
	const char *mark = digits + whole;

	if (*mark != '.' && *mark != ',')
		return text;

	char other = *mark == '.' ? ',' : '.';
	const char *end = mark;
	int groups = 0;

	if (whole > 0 && whole <= GROUP_DIGITS && *digits != '0')
		for (; *end == *mark && count_digits(end + 1) == GROUP_DIGITS; groups++)
			end += 1 + GROUP_DIGITS;

	bool is_grouped = groups > 1 || (groups == 1 && *end == other);
	char decimal = (char) (is_grouped ? other : *mark);
	Reading *reading = &type->readings[decimal == '.' ? DECIMAL_POINT : DECIMAL_COMMA];

	if (*end == decimal && (is_grouped || groups == 0))
		end += 1 + count_digits(end + 1);
	if (end == mark + 1 || strpbrk(end, ".,") != NULL)
		return text;
	if (groups == 1 && !is_grouped && *end != 'e' && *end != 'E')
		assume(reading, line, number, end);
	else
		reading->is_shown = true;
	return decimal == '.' && !is_grouped ? text : respell_number(text, decimal);
}

/* Puts the year first, if it follows two numbers. */
static char *
iso_date(CsvType *type, char *text, int64 line)
{
	const char *date = text + strspn(text, " ");
	const char *mark = date + count_digits(date);

	if (mark == date || mark > date + 2 || *mark == '\0' || strchr("./-", *mark) == NULL)
		return text;

	const char *again = mark + 1 + count_digits(mark + 1);

	if (again == mark + 1 || again > mark + 3 || *again != *mark ||
		count_digits(again + 1) != YEAR_DIGITS)
		return text;

	const char *end = again + 1 + YEAR_DIGITS;
	long first = strtol(date, NULL, 10);
	long second = strtol(mark + 1, NULL, 10);
	bool is_day_first = first > MONTHS;

	if (first > MONTHS || second > MONTHS)
		type->readings[is_day_first].is_shown = true;
	else if (first != second)
	{
		is_day_first = type->readings[DAY_FIRST].is_shown ||
					   (*mark != '/' && !type->readings[MONTH_FIRST].is_shown);
		assume(&type->readings[is_day_first], line, date, end);
	}
	return psprintf("%.*s-%02ld-%02ld%s", YEAR_DIGITS, again + 1, is_day_first ? second : first,
					is_day_first ? first : second, end);
}

int64
repl_csv_doubtful_value(CsvType *type, bool expects_points, const char **text)
{
	Reading *readings = type->readings;

	if (type->has_fraction && expects_points && !readings[DECIMAL_COMMA].is_shown)
		readings[DECIMAL_POINT].is_shown = true;
	for (int i = 0; i < 2; i++)
		if (readings[i].doubtful_line > 0 && (!readings[i].is_shown || readings[1 - i].is_shown))
		{
			*text = readings[i].doubtful_text;
			return readings[i].doubtful_line;
		}
	return 0;
}

void
repl_csv_refuse_doubt(const CsvType *type, const char *text)
{
	if (type->has_year)
		ereport(ERROR, errcode(ERRCODE_BAD_CSV),
				errmsg("date \"%s\" could begin with the day or with the month", text),
				errhint(DATE_HINT));
	ereport(
		ERROR, errcode(ERRCODE_BAD_CSV),
		errmsg("number \"%s\" could have a decimal mark or a thousands separator", text),
		errhint(
			"Read the column as text, and convert it in a projection with replace(). If all its numbers have decimal points, it is enough to set the option delimiter."));
}

/* Six digits are 030424.  Within a time, those of a fraction or an offset are no year. */
static void
require_full_year(const char *text)
{
	const char *time = strchr(text, ':');
	const char *first = text + strcspn(text, DIGITS);

	for (const char *at = first; *at != '\0'; at += strcspn(at, DIGITS))
	{
		int count = count_digits(at);

		if (count >= YEAR_DIGITS && (count != SHORT_DATE_DIGITS || at[count] == '-') &&
			(time == NULL || at < time || at[-1] == ' '))
			return;
		at += count;
	}
	if (*first != '\0')
		ereport(ERROR, errcode(ERRCODE_BAD_CSV),
				errmsg("date \"%s\" does not show which of its numbers is the year", text),
				errhint(DATE_HINT));
}

static void
require_unrounded(const CsvType *type, char *text, Datum value)
{
	const char *point = strchr(text, '.');
	Oid input;
	Oid parameter;

	if ((point == NULL ? 0 : count_digits(point + 1)) <= type->scale && !strpbrk(text, "eE"))
		return;
	getTypeInputInfo(type->base, &input, &parameter);
	if (!DatumGetBool(
			FunctionCall2(&lookup_type_cache(type->base, TYPECACHE_EQ_OPR_FINFO)->eq_opr_finfo,
						  value, OidInputFunctionCall(input, text, parameter, -1))))
		ereport(
			ERROR, errcode(ERRCODE_BAD_CSV),
			errmsg("value \"%s\" would be rounded to fit its column", text),
			errhint(
				"Give the foreign table's column a type without a precision. To have values rounded, cast them in a projection."));
}

Datum
repl_csv_value(CsvType *type, char *text, int64 line)
{
	if (text != NULL && type->has_fraction)
		text = plain_number(type, text, line);
	if (text != NULL && type->has_year)
		text = iso_date(type, text, line);

	Datum value = InputFunctionCall(&type->input, text, type->parameter, type->typmod);

	if (text != NULL && type->has_year && count_digits(text) != YEAR_DIGITS)
		require_full_year(text);
	if (text != NULL && type->may_round)
		require_unrounded(type, text, value);
	return value;
}
