/*
 * dates.c
 *	  The rule for dates: a day, a month and a year that the calendar has.
 */
#include "postgres.h"

#include "utils/datetime.h"

#include "transform/quality/entity.h"

#define SHORTEST_MONTH_NAME 3
#define FIRST_SHORT_YEAR 1970
#define ORDINAL_ENDINGS " st nd rd th er º ° ª e "
#define FILLERS " of de del di "

/*
 * English, German, French, Spanish, Italian, Portuguese, Dutch, Swedish, Danish, Polish, Czech,
 * Hungarian, Romanian, Greek, Finnish, Turkish, Indonesian, Russian and Ukrainian, in the form that
 * a date uses.
 */
static const char *const month_names[MONTHS_PER_YEAR] = {
	" january január ianuarie ιανουαρίου januar jänner janvier enero gennaio janeiro januari stycznia ledna tammikuuta ocak "
	"января січня ",
	" february február februarie φεβρουαρίου februar février fevrier febrero febbraio fevereiro februari lutego února helmikuuta "
	"şubat февраля лютого ",
	" march március martie μαρτίου märz maerz mrz mars marzo março marco maart mrt marts marca března maaliskuuta mart "
	"maret марта березня ",
	" april április aprilie απριλίου avril abril aprile kwietnia dubna huhtikuuta nisan апреля квітня ",
	" may május μαΐου mai mayo maggio maio mei maj maja května toukokuuta mayıs мая травня ",
	" june június iunie ιουνίου juni juin junio giugno junho czerwca června kesäkuuta haziran июня червня ",
	" july július iulie ιουλίου juli juillet julio luglio julho lipca července heinäkuuta temmuz июля липня ",
	" august augusztus αυγούστου août aout agosto augustus augusti sierpnia srpna elokuuta ağustos agustus августа "
	"серпня ",
	" september szeptember septembrie σεπτεμβρίου septembre septiembre setiembre settembre setembro września září syyskuuta eylül "
	"сентября вересня ",
	" october október octombrie οκτωβρίου oktober octobre octubre ottobre outubro października října lokakuuta ekim октября "
	"жовтня ",
	" november noiembrie νοεμβρίου novembre noviembre novembro listopada listopadu marraskuuta kasım ноября листопада ",
	" december decembrie δεκεμβρίου dezember décembre decembre diciembre dicembre dezembro desember grudnia prosince "
	"joulukuuta aralık декабря грудня "};

typedef struct Field
{
	int value;
	int digits; /* 0 if no number of up to four stands there */
	int end;
} Field;

static Field
read_field(const Reading *reading, int at)
{
	Field field = {0, repl_skip_digits(reading, at) - at, at};

	if (field.digits > 4)
		return (Field){.end = at};
	for (; field.end < at + field.digits; field.end++)
		field.value = field.value * 10 + (int) (reading->text[field.end] - '0');
	return field;
}

/* The earliest month with a name that starts so: "mar" is March, not the Finnish November. */
static Field
read_month(const Reading *reading, int at)
{
	int end = repl_skip_letters(reading, at);
	WordKey word = repl_word_key(reading->text, at, end);

	for (int i = 0; end - at >= SHORTEST_MONTH_NAME && i < MONTHS_PER_YEAR; i++)
		if (repl_word_starts_one_of(&word, month_names[i]))
			return (Field){i + 1, 2, end};
	return (Field){.end = at};
}

/* In ISO form, or NULL if there is no such date. */
static const char *
spell_date(Field year, Field month, Field day)
{
	int full = year.digits == 4
				   ? year.value
				   : FIRST_SHORT_YEAR + (year.value + 100 - FIRST_SHORT_YEAR % 100) % 100;

	if ((year.digits != 2 && year.digits != 4) || full < 1000 || full > 2999 || month.digits > 2 ||
		day.digits > 2 || month.value < 1 || month.value > MONTHS_PER_YEAR || day.value < 1 ||
		day.value > day_tab[isleap(full)][month.value - 1])
		return NULL;
	return psprintf("%04d-%02d-%02d", full, month.value, day.value);
}

static bool
accept_date(Entity *found, int end, const char *date)
{
	*found = (Entity){.end = end, .normalized = date};
	return date != NULL;
}

/*
 * Whoever writes full stops puts the day first.  Otherwise only the caller can settle 01/02/2024.
 */
static bool
read_either_way(const Reading *reading, const Field fields[3], pg_wchar mark, Entity *found)
{
	const char *day_first = spell_date(fields[2], fields[1], fields[0]);
	const char *month_first = spell_date(fields[2], fields[0], fields[1]);
	int end = fields[2].end;

	if (day_first == NULL || month_first == NULL || fields[0].value == fields[1].value)
		return accept_date(found, end, day_first != NULL ? day_first : month_first);
	if (reading->date_order == ORDER_MDY)
		return accept_date(found, end, month_first);
	accept_date(found, end, reading->date_order == ORDER_DMY || mark == '.' ? day_first : NULL);
	return true;
}

static bool
read_numeric(const Reading *reading, Field first, Entity *found)
{
	int space = reading->text[first.end] == ' ';
	char mark[] = {(char) reading->text[first.end + space], '\0'};
	Field fields[3] = {first};

	for (int i = 1; i < 3; i++)
	{
		int at = fields[i - 1].end + (space && reading->text[fields[i - 1].end] == ' ');

		if (!one_of_at(reading, at, "./-") || !one_of_at(reading, at, mark))
			return false;
		fields[i] =
			read_field(reading, at + 1 + ((*mark == '.' || space) && reading->text[at + 1] == ' '));
	}

	int end = fields[2].end;
	bool is_short = first.digits < 4 && fields[2].digits < 4;
	bool starts_range =
		one_of_at(reading, end, "-/") && !one_of_at(reading, end, mark) && !is_short;
	bool has_time = reading->text[end] == 't' && digit_at(reading, end + 1);

	/* Such as version 1.2.10, or the start of a phone number. */
	if ((letter_at(reading, end) && !has_time && !(*mark == '.' && reading->text[end] >= 0x80)) ||
		(number_goes_on(reading, end, "./-", 1) && !starts_range) ||
		(is_short && (*mark == '.' || space) && (first.digits < 2 || fields[1].digits < 2)))
		return false;
	if (first.digits == 4 || (is_short && reading->date_order == ORDER_YMD))
		return accept_date(found, end, spell_date(first, fields[1], fields[2]));
	return read_either_way(reading, fields, *mark, found);
}

/* 2024年3月5日, and its Korean form. */
static bool
read_with_units(const Reading *reading, Field year, Entity *found)
{
	static const char *const units[] = {" 年 년 ", " 月 월 ", " 日 일 号 號 "};
	Field fields[3] = {year};
	int at = 0;

	for (int i = 0; i < 3; i++)
	{
		if (i > 0)
			fields[i] = read_field(reading, repl_skip_any(reading, at, " "));
		at = repl_skip_word(reading, repl_skip_any(reading, fields[i].end, " "), units[i]);
		if (at < 0 || year.digits != 4)
			return false;
	}
	return accept_date(found, at, spell_date(year, fields[1], fields[2]));
}

/* What may stand between two parts of a date that names its month. */
static int
skip_gap(const Reading *reading, int at)
{
	at = repl_skip_any(reading, Max(at, repl_skip_word(reading, at, ORDINAL_ENDINGS)), " .,-/");
	return repl_skip_any(reading, Max(at, repl_skip_word(reading, at, FILLERS)), " ");
}

/* Two digits are a year in 05-MAR-24, but not in "5 may 10 people". */
static bool
read_year(const Reading *reading, Field month, Field day, Entity *found)
{
	int at = skip_gap(reading, Max(month.end, day.end));
	Field year = read_field(reading, at);
	bool stands_alone = !word_at(reading, repl_skip_any(reading, year.end, " :"));

	if (year.digits == 2 &&
		(day.end > month.end || (reading->text[at - 1] == ' ' && !stands_alone)))
		return false;
	return accept_date(found, year.end, spell_date(year, month, day));
}

static bool
read_number_first(const Reading *reading, int start, Entity *found)
{
	Field first = read_field(reading, start);
	bool continues_number =
		start - 1 != reading->taken && number_goes_on(reading, start - 1, "./-", -1);

	if ((!continues_number && read_numeric(reading, first, found)) ||
		read_with_units(reading, first, found))
		return true;

	Field month = read_month(reading, skip_gap(reading, first.end));

	if (month.digits == 0)
		return false;
	if (first.digits < 4)
		return read_year(reading, month, first, found);

	/* The full stop is Hungary's; without it, 2024 May 5 is as likely to be two things. */
	Field day = read_field(
		reading, repl_skip_any(reading, month.end, reading->text[first.end] == '.' ? " ." : "-/"));

	return accept_date(found, day.end, spell_date(first, month, day));
}

bool
repl_entity_date(const Reading *reading, int start, Entity *found)
{
	if (digit_at(reading, start))
		return !one_of_at(reading, start - 1, "+") && read_number_first(reading, start, found);

	int end = repl_skip_letters(reading, start);
	Field day = read_field(reading, repl_skip_any(reading, end, " .-/"));

	return end > start && day.digits > 0 &&
		   read_year(reading, read_month(reading, start), day, found);
}
