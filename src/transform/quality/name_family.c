/*
 * name_family.c
 *	  Tells the family name from the given ones.
 *
 * The first sign that a name shows decides: a comma, the caller's convention, the script, capitals,
 * initials, a patronymic or a particle.
 */
#include "postgres.h"

#include "transform/quality/name.h"

static void
mark_family(const List *names, int start, int end)
{
	for (int i = start; i < end; i++)
		word_at(names, i)->part = PART_FAMILY;
}

static bool
is_particle(const Word *word)
{
	return is_in(word, PARTICLES) || (word->capitals == 0 && is_in(word, SMALL_PARTICLES));
}

/* Marks the words before the first comma, and particles at the end: Beethoven, Ludwig van. */
static void
divide_at_comma(const List *names)
{
	foreach_item (Word, word, names)
		if (word->segment == word_at(names, 0)->segment)
			word->part = PART_FAMILY;
	for (int i = list_length(names) - 1; word_at(names, i - 1)->part == PART_GIVEN; i--)
	{
		if (!is_particle(word_at(names, i)) || word_at(names, i)->capitals > 0)
			break;
		word_at(names, i)->part = PART_FAMILY;
	}
}

/* DUPONT Jean, and Jean DE LA TOUR; but JK Rowling has initials. */
static bool
divide_by_capitals(const List *names)
{
	int count = list_length(names);
	int leading = 0;
	int trailing = 0;

	while (leading < count && is_in_capitals(word_at(names, leading)))
		leading++;
	while (trailing < count && is_in_capitals(word_at(names, -1 - trailing)))
		trailing++;
	if (leading == count || (leading > 0) == (trailing > 0))
		return false;

	const Word *other = word_at(names, leading > 0 ? leading : -1 - trailing);
	const Word *first = word_at(names, 0);

	if (other->capitals == other->letters || is_particle(other) ||
		(leading == 1 && first->letters <= 3 && strpbrk(first->key.text, "aeiou") == NULL))
		return false;
	mark_family(names, leading > 0 ? 0 : count - trailing, leading > 0 ? leading : count);
	return true;
}

static bool
is_patronymic(const Word *word)
{
	return repl_word_ends_with_one_of(&word->key, PATRONYMIC_ENDINGS);
}

static bool
shows_family_first(const List *names)
{
	const Word *first = word_at(names, 0);
	bool has_three = list_length(names) >= 3;

	return is_east_asian(first) || is_in(first, VIETNAMESE_FAMILIES) ||
		   (has_three && is_in(word_at(names, 1), VIETNAMESE_MIDDLES)) ||
		   (is_initials(word_at(names, -1)) && word_at(names, -1)->has_stop &&
			!is_initials(first)) ||
		   (has_three && is_patronymic(word_at(names, -1)) && !is_patronymic(word_at(names, -2)));
}

/* Of the family name whose main word is at "position", with its particles. */
static int
with_particles(const List *names, int position)
{
	while (position > 1 && is_particle(word_at(names, position - 1)))
		position--;
	return position;
}

static int
family_start(const List *names, Convention convention)
{
	int count = list_length(names);
	int start = with_particles(names, count - 1);

	if (is_particle(word_at(names, 0)) && word_at(names, 0)->capitals == 0 &&
		word_at(names, -1)->capitals > 0)
		return 0;
	if (start > 2 && is_in(word_at(names, start - 1), FAMILY_LINKS) &&
		word_at(names, start - 1)->capitals == 0 && word_at(names, -1)->capitals > 0)
		return with_particles(names, start - 2);
	if (start < 2 || is_in(word_at(names, start - 1), DEVOTIONS))
		return start;

	/* A particle shows that the word before belongs to the family name too. */
	int earlier = with_particles(names, start - 1);

	return convention == TWO_FAMILY_NAMES || earlier < start - 1 ? earlier : start;
}

void
repl_name_mark_family(const List *names, Convention convention, bool has_title)
{
	int count = list_length(names);
	int end = 1;

	if (count == 1)
		mark_family(names, 0, has_title || convention == FAMILY_FIRST ? 1 : 0);
	else if (word_at(names, 0)->segment != word_at(names, -1)->segment)
		divide_at_comma(names);
	else if (convention == CONVENTION_AUTO && divide_by_capitals(names))
		return;
	else if (convention == FAMILY_FIRST ||
			 (convention == CONVENTION_AUTO && shows_family_first(names)))
	{
		while (end < count - 1 && is_particle(word_at(names, end - 1)))
			end++;
		mark_family(names, 0, end);
	}
	else
		mark_family(names, family_start(names, convention), count);
}
