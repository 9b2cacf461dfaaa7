/*
 * values.c
 *	  Turns a CSV file's fields into values, where a type's input function alone would guess or
 *round.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "source/fdw/csv/csv.h"

#define DIGITS "0123456789"
#define YEAR_DIGITS 4
#define GROUP_DIGITS 3

/* What a column has shown of the point, or of the comma. */
typedef struct Mark
{
	bool is_decimal;
	int64 doubtful_line; /* the first on which it could also stand between thousands */
	char doubtful_text[sizeof("-123.456")];
} Mark;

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
	Mark point;
	Mark comma;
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

/* Notes a number's decimal mark, and returns it with a point for that. */
static char *
with_point(CsvType *type, char *text, int64 line)
{
	const char *number = text + strspn(text, " ");
	const char *digits = number + (*number == '-' || *number == '+');
	int whole = count_digits(digits);
	const char *at = digits + whole;

	if (*at != '.' && *at != ',')
		return text;

	Mark *mark = *at == '.' ? &type->point : &type->comma;
	int fraction = count_digits(at + 1);
	const char *end = at + 1 + fraction;

	if (fraction == 0 || strchr(" eE", *end) == NULL)
		return text;
	if (fraction != GROUP_DIGITS || whole == 0 || whole > GROUP_DIGITS || *digits == '0' ||
		*end == 'e' || *end == 'E')
		mark->is_decimal = true;
	else if (mark->doubtful_line == 0)
	{
		mark->doubtful_line = line;
		strlcpy(mark->doubtful_text, number, end - number + 1);
	}
	if (*at == '.')
		return text;

	char *copy = pstrdup(text);

	copy[at - text] = '.';
	return copy;
}

int64
repl_csv_doubtful_number(CsvType *type, bool expects_points, const char **text)
{
	const Mark *marks[] = {&type->point, &type->comma};

	type->point.is_decimal |= expects_points && !type->comma.is_decimal;
	for (int i = 0; i < 2; i++)
		if (marks[i]->doubtful_line > 0 && (!marks[i]->is_decimal || marks[1 - i]->is_decimal))
		{
			*text = marks[i]->doubtful_text;
			return marks[i]->doubtful_line;
		}
	return 0;
}

/* Within a time, the digits of a fraction or an offset are no year. */
static void
require_full_year(const char *text)
{
	const char *time = strchr(text, ':');
	const char *first = text + strcspn(text, DIGITS);

	for (const char *at = first; *at != '\0'; at += strcspn(at, DIGITS))
	{
		if (count_digits(at) >= YEAR_DIGITS && (time == NULL || at < time || at[-1] == ' '))
			return;
		at += count_digits(at);
	}
	if (*first != '\0')
		ereport(
			ERROR, errcode(ERRCODE_BAD_CSV),
			errmsg("date \"%s\" does not show which of its numbers is the year", text),
			errhint(
				"Write dates as 2024-12-31, or read the column as text and convert it in a projection, with to_date() and its format."));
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
		text = with_point(type, text, line);

	Datum value = InputFunctionCall(&type->input, text, type->parameter, type->typmod);

	if (text != NULL && type->has_year && count_digits(text) < YEAR_DIGITS)
		require_full_year(text);
	if (text != NULL && type->may_round)
		require_unrounded(type, text, value);
	return value;
}
