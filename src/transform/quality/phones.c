/*
 * phones.c
 *	  The rule for phone numbers.
 *
 * Digits alone could be anything, so a number needs a sign: a country code, a trunk zero, an area
 * code in brackets, a well-known grouping, or a word such as "phone" before it.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "transform/quality/entity.h"

#define FEWEST_DIGITS 7
#define FEWEST_WITHOUT_LABEL 9
#define MOST_DIGITS 15
#define LABEL_REACH 20

#define LABELS                                                                                        \
	" tel tél phone telephone téléphone telefon telefono teléfono telefone telefoon tlf tfno ph " \
	"mobile mobil móvil mob cell cel celular cellulare handy portable gsm fax call whatsapp тел " \
	"телефон 電話 电话 手机 携帯 전화 "
#define OTHER_LABELS                                                                               \
	" sku cpf order invoice account acct ref isbn id ssn tracking serial konto rechnung facture factura "

/* North America's, and those of Chinese and Brazilian mobile numbers. */
static const char *const known_groupings[] = {"3-3-4",	 "3.3.4", "3 3 4", "1-3-3-4", "1.3.3.4",
											  "1 3 3 4", "3 4 4", "3-4-4", "2 5-4",	  NULL};

/*
 * Countries whose numbers have a fixed greatest length, with the code; a space after it ends one.
 */
static const struct
{
	const char *code;
	int digits;
} lengths[] = {{"1", 11},  {"7", 11},  {"27", 11}, {"31", 11}, {"32", 11}, {"33", 11}, {"34", 11},
			   {"41", 11}, {"44", 12}, {"45", 10}, {"47", 10}, {"48", 11}, {"55", 13}, {"61", 11},
			   {"65", 10}, {"81", 12}, {"86", 13}, {"90", 12}, {"91", 12}};

typedef struct Phone
{
	char digits[MOST_DIGITS + 1];
	int count;
	char grouping[4 * MOST_DIGITS]; /* the lengths of the groups, and the marks between them */
	bool is_international;
	bool has_brackets;
	int end;
} Phone;

static bool
is_complete(const Phone *phone)
{
	for (size_t i = 0; phone->is_international && i < lengthof(lengths); i++)
		if (strncmp(phone->digits, lengths[i].code, strlen(lengths[i].code)) == 0)
			return phone->count >= lengths[i].digits;
	return false;
}

/* Over the marks between two groups, or -1 if the number ends here. */
static int
skip_marks(const Reading *reading, const Phone *phone)
{
	int at = phone->end;
	bool is_long = phone->count >= FEWEST_WITHOUT_LABEL;

	at += reading->text[at] == ')' && phone->has_brackets;
	if (reading->text[at] == '.')
		return is_complete(phone) ? -1 : at + 1;
	at += reading->text[at] == ' ' && reading->written[at] != '\n' && reading->written[at] != '\t';
	if (one_of_at(reading, at, is_long ? "-" : "-/"))
		at += 1 + (reading->text[at + 1] == ' ');
	return is_complete(phone) || (is_long && reading->text[at] == '(') ? -1 : at;
}

/* Is it rather the start of a date, an amount, a time or a word? */
static bool
starts_something_else(const Reading *reading, int at, int end)
{
	Entity other;

	return (letter_at(reading, end) && reading->text[end] != 'x') ||
		   number_goes_on(reading, end, ":", 1) ||
		   (one_of_at(reading, at - 1, " ") &&
			(repl_entity_date(reading, at, &other) || repl_entity_amount(reading, at, &other)));
}

static void
note_group(Phone *phone, char mark, int length)
{
	char *end = phone->grouping + strlen(phone->grouping);

	if (mark != '\0')
		*end++ = mark;
	pg_ultostr(end, length);
}

/* False if there are too many digits for a phone number. */
static bool
read_groups(const Reading *reading, int at, Phone *phone)
{
	for (; at >= 0; at = skip_marks(reading, phone))
	{
		bool is_bracketed = reading->text[at] == '(';
		int first = at + is_bracketed;
		int end = repl_skip_digits(reading, first);

		if (end == first || (is_bracketed && reading->text[end] != ')') ||
			(phone->count >= FEWEST_DIGITS && starts_something_else(reading, first, end)))
			break;
		if (phone->count + end - first > MOST_DIGITS || strlen(phone->grouping) > 3 * MOST_DIGITS)
			return phone->is_international;
		note_group(phone, phone->count > 0 ? (char) reading->text[at - 1] : '\0', end - first);
		/* +44 (0)20: the zero is for callers at home. */
		if (phone->is_international && is_bracketed && reading->text[first] == '0')
			first++;
		while (first < end)
			phone->digits[phone->count++] = (char) reading->text[first++];
		phone->has_brackets |= is_bracketed;
		phone->end = end;
	}
	return true;
}

static bool
has_label(const Reading *reading, int start, const char *labels)
{
	for (int at = start - 1; at >= Max(reading->taken, start - LABEL_REACH); at--)
	{
		if (digit_at(reading, at))
			return false;
		if (!letter_at(reading, at - 1) && repl_skip_word(reading, at, labels) >= 0)
			return true;
	}
	return false;
}

static bool
looks_dialled(const Phone *phone)
{
	bool is_grouped = strlen(phone->grouping) > 2;

	for (const char *const *grouping = known_groupings; *grouping != NULL; grouping++)
		if (strcmp(phone->grouping, *grouping) == 0)
			return true;
	/* Neither a ZIP+4 code nor a social security number is one. */
	if (strcmp(phone->grouping, "5-4") == 0 || strcmp(phone->grouping, "3-2-4") == 0)
		return false;
	return phone->count >= FEWEST_WITHOUT_LABEL + !is_grouped && phone->count <= 13 &&
		   (phone->has_brackets ||
			(phone->digits[0] == '0' && phone->digits[1] != '0' &&
			 strncmp(phone->grouping, "1.", 2) != 0 && strncmp(phone->grouping, "1-", 2) != 0));
}

/* Over + or 00, and the bracket of (+34). */
static int
skip_exit_code(const Reading *reading, int start, Phone *phone)
{
	int at = start + (reading->text[start] == '(');
	int end = repl_skip_word(reading, at, " + 00 ");

	if (end < 0)
		return start;
	end += reading->text[end] == ' ';
	phone->is_international = reading->text[end] != '0';
	phone->has_brackets = at > start;
	return phone->is_international ? end : start;
}

bool
repl_entity_phone(const Reading *reading, int start, Entity *found)
{
	Phone phone = {0};
	bool is_inside_number = start - 1 > reading->taken && digit_at(reading, start) &&
							reading->written[start - 1] != '\n' &&
							reading->written[start - 1] != '\t' &&
							number_goes_on(reading, start - 1, " .,-/", -1);

	if (!one_of_at(reading, start, "+(0123456789") || is_inside_number ||
		digit_at(reading, start - 1) ||
		!read_groups(reading, skip_exit_code(reading, start, &phone), &phone) ||
		phone.count < FEWEST_DIGITS + phone.is_international ||
		(word_at(reading, phone.end) && reading->text[phone.end] != 'x'))
		return false;

	bool has_plus = phone.is_international && !digit_at(reading, start);
	bool has_sign = phone.is_international ? strlen(phone.grouping) > 2 || phone.count > 10
										   : looks_dialled(&phone);

	if (!has_plus && !has_label(reading, start, LABELS) &&
		(!has_sign || has_label(reading, start, OTHER_LABELS)))
		return false;
	found->end = phone.end;
	found->normalized = psprintf("%s%s", phone.is_international ? "+" : "", phone.digits);
	return true;
}
