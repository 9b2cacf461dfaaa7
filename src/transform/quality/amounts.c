/*
 * amounts.c
 *	  The rule for amounts: a number with a currency before or after it.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/numeric.h"

#include "transform/quality/entity.h"

#define LONGEST_NUMBER 40
#define ARABIC_DECIMAL_MARK 0x66B
#define ARABIC_GROUP_MARK 0x66C

/* Written in capitals, since some are words. */
#define CURRENCY_CODES                                                                              \
	" aed ars aud bdt bgn bhd brl cad chf clp cny cop czk dkk egp eur gbp hkd huf idr ils inr isk " \
	"jod jpy kes krw kwd mad mxn myr ngn nok nzd omr pen php pkr pln qar ron rsd rub sar sek sgd "  \
	"thb tnd try twd uah usd vnd zar "
/* Those whose homes write 1.234 for a thousand and more, and those with three decimals. */
#define GROUPED_BY_STOPS                                                                           \
	" ARS BRL CLP COP CZK DKK EUR HUF IDR ISK NOK PLN RON RSD RUB SEK TRY UAH VND kr "
#define THREE_DECIMALS " BHD JOD KWD OMR TND "

typedef struct Currency
{
	const char *signs; /* a list of words; of two that start alike, the longer comes first */
	const char *code;  /* or the sign, where several currencies share it */
} Currency;

static const Currency currencies[] = {{" € euros euro eur евро ", "EUR"},
									  {" us$ u$s usd ", "USD"},
									  {" r$ reais ", "BRL"},
									  {" ca$ c$ ", "CAD"},
									  {" au$ a$ ", "AUD"},
									  {" hk$ ", "HKD"},
									  {" nz$ ", "NZD"},
									  {" s$ ", "SGD"},
									  {" mx$ ", "MXN"},
									  {" nt$ ", "TWD"},
									  {" $ dollars dollar dólares ", "$"},
									  {" £ ￡ gbp ", "GBP"},
									  {" 円 yen ", "JPY"},
									  {" 元 yuan rmb ", "CNY"},
									  {" ¥ ￥ ", "¥"},
									  {" ₩ ￦ 원 ", "KRW"},
									  {" ₹ ", "INR"},
									  {" rs. rs rupees ", "Rs"},
									  {" ₽ рублей рубля руб ", "RUB"},
									  {" ₴ грн ", "UAH"},
									  {" ₺ tl ", "TRY"},
									  {" zł ", "PLN"},
									  {" kč ", "CZK"},
									  {" kr. kr ", "kr"},
									  {" chf sfr. fr. franken ", "CHF"},
									  {" ₪ ", "ILS"},
									  {" ₫ đ ", "VND"},
									  {" ฿ บาท ", "THB"},
									  {" ₦ ", "NGN"},
									  {" ₱ ", "PHP"},
									  {" rp. rp ", "IDR"},
									  {" lei ", "RON"},
									  {" rm ", "MYR"}};

static const struct
{
	const char *words;
	int exponent;
} multipliers[] = {
	{" k thousand tsd. tsd mil mille тыс. тыс tys. 千 천 ", 3},
	{" 万 萬 만 ", 4},
	{" lakhs lakh ", 5},
	{" m mn mm million millions millionen mio. mio millones millón milhões milhão milioni mln млн ",
	 6},
	{" crores crore cr ", 7},
	{" 億 亿 억 ", 8},
	{" b bn billion milliarden milliarde mrd. mrd milliards milliard miliardi bilhões mld млрд ",
	 9},
	{" tn trillion ", 12}};

typedef struct Number
{
	char text[LONGEST_NUMBER + 1]; /* digits, and the marks between them */
	int exponent;
	bool is_negative;
} Number;

/* Returns its end, or -1. */
static int
read_currency(const Reading *reading, int at, Entity *found)
{
	if (reading->text[at] == 0 || digit_at(reading, at))
		return -1;
	if (repl_skip_letters(reading, at) == at + 3 &&
		repl_character_is_upper(reading->written[at + 2]) &&
		repl_skip_word(reading, at, CURRENCY_CODES) >= 0)
	{
		found->currency = repl_characters_text(reading->written, at, at + 3);
		return at + 3 + (reading->text[at + 3] == '$');
	}
	for (size_t i = 0; i < lengthof(currencies); i++)
	{
		int end = repl_skip_word(reading, at, currencies[i].signs);

		found->currency = currencies[i].code;
		if (end >= 0)
			return end;
	}
	return -1;
}

/* The mark here, if the number goes on after it; a space or an apostrophe only groups. */
static char
mark_at(const Reading *reading, int at, bool may_group)
{
	int digits = reading->text[at] == 0 ? 0 : repl_skip_digits(reading, at + 1) - at - 1;

	if (digits > 0 && one_of_at(reading, at, ".,"))
		return (char) reading->text[at];
	if (digits > 0 && reading->text[at] == ARABIC_DECIMAL_MARK)
		return '.';
	return may_group && digits == 3 &&
				   (one_of_at(reading, at, " '") || reading->text[at] == ARABIC_GROUP_MARK)
			   ? ' '
			   : '\0';
}

static int
read_digits(const Reading *reading, int at, Number *number)
{
	bool may_group = repl_skip_digits(reading, at) - at <= 3;
	int length = 0;

	for (; length < LONGEST_NUMBER; at++)
	{
		char next = digit_at(reading, at) ? (char) reading->text[at]
										  : mark_at(reading, at, may_group && length > 0);

		if (next == '\0')
			return length > 0 ? at : -1;
		may_group &= next != '.' && next != ',';
		number->text[length++] = next;
	}
	return -1;
}

/* With what follows it: the dash of 12,- or a word such as "million". */
static int
read_number(const Reading *reading, int at, Number *number)
{
	at = read_digits(reading, at, number);
	if (at < 0)
		return -1;
	if (one_of_at(reading, at, ".,/") && reading->text[at + 1] == '-')
		return repl_skip_any(reading, at + 1, "-");

	int word = at + (reading->text[at] == ' ');

	for (size_t i = 0; i < lengthof(multipliers); i++)
	{
		int end = repl_skip_word(reading, word, multipliers[i].words);

		/* A single letter must be joined on. */
		if (end > word + (word > at && reading->text[word] < 0x80))
		{
			number->exponent = multipliers[i].exponent;
			return end;
		}
	}
	return at;
}

static bool
currency_is_in(const char *currency, const char *list)
{
	return strstr(list, psprintf(" %s ", currency)) != NULL;
}

/* The decimal mark, 0 if it has none, or -1 if that cannot be told. */
static int
find_decimal_mark(const Reading *reading, const Number *number, const char *currency)
{
	const char *text = number->text;
	const char *stop = strrchr(text, '.');
	const char *comma = strrchr(text, ',');
	const char *last = stop == NULL || (comma != NULL && comma > stop) ? comma : stop;

	if (last == NULL || strchr(text, *last) != last)
		return 0;
	if (strlen(last + 1) != 3 || last == text || last - text > 3 || text[0] == '0')
		return *last;
	if (reading->decimal_mark != 0)
		return reading->decimal_mark == (pg_wchar) *last ? *last : 0;
	if (currency_is_in(currency, THREE_DECIMALS))
		return -1;
	return currency_is_in(currency, GROUPED_BY_STOPS) == (*last == '.') ? 0 : -1;
}

/* NULL unless the last group has three digits, and the others three or, as in India, two. */
static const char *
spell_number(const Number *number, int decimal_mark)
{
	StringInfoData plain;

	initStringInfo(&plain);
	appendStringInfoString(&plain, number->is_negative ? "-0" : "0");
	for (const char *at = number->text; *at != '\0'; at++)
	{
		size_t group = strspn(at + 1, "0123456789");
		bool is_last = at[1 + group] == '\0' || at[1 + group] == decimal_mark;

		if (*at == decimal_mark || repl_character_is_digit(*at))
			appendStringInfoChar(&plain, *at == decimal_mark ? '.' : *at);
		else if (group != 3 && (group != 2 || is_last))
			return NULL;
	}
	appendStringInfo(&plain, "e%d", number->exponent);
	return DatumGetCString(DirectFunctionCall1(
		numeric_out, DirectFunctionCall3(numeric_in, CStringGetDatum(plain.data), InvalidOid,
										 Int32GetDatum(-1))));
}

static int
read_sign(const Reading *reading, int at, Number *number)
{
	number->is_negative |= reading->text[at] == '-';
	return at + (reading->text[at] == '-');
}

static int
read_currency_last(const Reading *reading, int at, Number *number, Entity *found)
{
	if (number_goes_on(reading, at - 1, ".,/:", -1))
		return -1;
	at = read_number(reading, at, number);
	if (at < 0)
		return -1;
	at = repl_skip_any(reading, at, " ");
	if (number->exponent > 0)
		at = repl_skip_any(reading, Max(at, repl_skip_word(reading, at, " de d' di ")), " ");

	int end = read_currency(reading, at, found);

	/* 12€50 */
	if (end == at + 1 && digit_at(reading, at - 1) && repl_skip_digits(reading, end) == end + 2 &&
		strspn(number->text, "0123456789 ") == strlen(number->text) &&
		strlen(number->text) + 3 <= LONGEST_NUMBER)
	{
		sprintf(strchr(number->text, '\0'), ",%s",
				repl_characters_text(reading->text, end, end + 2));
		return end + 2;
	}
	/* In "3 $20 bills" the sign belongs to what follows. */
	if (end < 0 || digit_at(reading, end))
		return -1;
	/* Nor is the full stop of "20 kr." its own. */
	return end - (reading->text[end - 1] == '.');
}

static int
read_currency_first(const Reading *reading, int at, Number *number, Entity *found)
{
	int after = Max(repl_skip_letters(reading, at), at + 1);

	/* Spares most words the search for a currency. */
	after = repl_skip_any(reading, after, " $.-");
	if (!digit_at(reading, after) || (at = read_currency(reading, at, found)) < 0)
		return -1;
	at = read_number(reading, read_sign(reading, repl_skip_any(reading, at, " "), number), number);
	if (at < 0 || strcmp(found->currency, "$") != 0 || reading->text[at] != ' ')
		return at;

	/* $20 USD */
	Entity exact;
	int end = repl_skip_word(reading, at + 1, " usd cad aud nzd sgd hkd mxn ars clp cop ");

	if (end < 0 || read_currency(reading, at + 1, &exact) < 0)
		return at;
	found->currency = exact.currency;
	return end;
}

bool
repl_entity_amount(const Reading *reading, int start, Entity *found)
{
	Number number = {0};
	bool may_have_sign = !word_at(reading, start - 1) && (start == 0 || start != reading->taken);
	int at = may_have_sign ? read_sign(reading, start, &number) : start;

	if (reading->text[at] == 0)
		return false;
	found->end = digit_at(reading, at) ? read_currency_last(reading, at, &number, found)
									   : read_currency_first(reading, at, &number, found);
	if (found->end < 0)
		return false;

	int decimal_mark = find_decimal_mark(reading, &number, found->currency);

	found->currency = pg_any_to_server(found->currency, (int) strlen(found->currency), PG_UTF8);
	/* Of 1万5000円 only a part was read, and the same goes for the next part. */
	if (decimal_mark >= 0 && !(number.exponent > 0 && digit_at(reading, found->end)) &&
		!(start > 1 && repl_skip_word(reading, start - 1, " 万 萬 만 千 천 億 亿 억 ") == start))
		found->normalized = spell_number(&number, decimal_mark);
	return true;
}
