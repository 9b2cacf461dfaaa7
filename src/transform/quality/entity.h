/*
 * entity.h
 *	  The rules of extract_entities(), and what they read.
 *
 * A rule is tried where a word or a symbol starts.  It either takes what it looks at or looks a
 * bounded way ahead, so time is linear in the text.
 */
#ifndef REPL_ENTITY_H
#define REPL_ENTITY_H

#include "lib/stringinfo.h"

#include "transform/quality/words.h"

typedef enum DateFieldOrder
{
	ORDER_DMY,
	ORDER_MDY,
	ORDER_YMD,
	ORDER_UNKNOWN
} DateFieldOrder;

typedef struct Reading
{
	const pg_wchar *written;
	const pg_wchar *text; /* the same, folded; both end with a zero */
	int taken;			  /* where the last entity ended */
	DateFieldOrder date_order;
	pg_wchar decimal_mark; /* 0 if unknown */
} Reading;

typedef struct Entity
{
	int end;
	const char *normalized; /* NULL if it can be read in two ways */
	const char *currency;
} Entity;

typedef bool (*EntityRule)(const Reading *reading, int start, Entity *found);

extern bool repl_entity_url(const Reading *reading, int start, Entity *found);
extern bool repl_entity_email(const Reading *reading, int start, Entity *found);
extern bool repl_entity_iban(const Reading *reading, int start, Entity *found);
extern bool repl_entity_date(const Reading *reading, int start, Entity *found);
extern bool repl_entity_amount(const Reading *reading, int start, Entity *found);
extern bool repl_entity_phone(const Reading *reading, int start, Entity *found);

static inline bool
digit_at(const Reading *reading, int at)
{
	return at >= 0 && repl_character_is_digit(reading->text[at]);
}

/* Letters of scripts without spaces do not count, as an entity may stand right among them. */
static inline bool
letter_at(const Reading *reading, int at)
{
	return at >= 0 && repl_character_is_letter(reading->text[at]) &&
		   !repl_character_is_unspaced(reading->text[at]);
}

static inline bool
word_at(const Reading *reading, int at)
{
	return digit_at(reading, at) || letter_at(reading, at);
}

static inline bool
one_of_at(const Reading *reading, int at, const char *ascii)
{
	return at >= 0 && reading->text[at] != 0 && reading->text[at] < 0x80 &&
		   strchr(ascii, (int) reading->text[at]) != NULL;
}

/* Is there one of these marks, with a digit on its far side?  "step" is 1 or -1. */
static inline bool
number_goes_on(const Reading *reading, int at, const char *marks, int step)
{
	return one_of_at(reading, at, marks) && digit_at(reading, at + step);
}

/* These return the position after what they skip, which is never more than LONGEST_WORD + 1. */
extern int repl_skip_digits(const Reading *reading, int at);
extern int repl_skip_letters(const Reading *reading, int at);
extern int repl_skip_any(const Reading *reading, int at, const char *ascii);
/* Skips the first of a list's words that stands there whole, or returns -1. */
extern int repl_skip_word(const Reading *reading, int at, const char *list);

#endif /* REPL_ENTITY_H */
