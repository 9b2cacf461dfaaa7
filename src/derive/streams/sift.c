/*
 * sift.c
 *	  Writes a window's other results when some cannot be computed, as after a division by zero.
 *
 * The scope is halved until the rows that fail stand alone, each part in a subtransaction.  The
 * newest windows come first, since there is a limit to the attempts, and old failures pile up.
 */
#include "postgres.h"

#include "derive/streams/recipe.h"

#define PLACES_NAME "replication_places"
#define MOST_FAILURES 256
#define LONGEST_KEY 200

typedef struct Sifting
{
	Round *round;
	const char *query;
	EphemeralNamedRelation places; /* the rows of the scope, numbered from 1 */
	const char *part;			   /* a condition on those, like each of the next */
	List *failed;
	int failures;
} Sifting;

static char *
select_places(const char *condition)
{
	return psprintf("SELECT * FROM " PLACES_NAME " WHERE %s", condition);
}

static void
write_part(void *arg)
{
	const Sifting *sifting = arg;
	Round *part = repl_round_begin(sifting->round->recipe, sifting->round->horizon);

	SPI_register_relation(sifting->places);
	repl_round_keep(part, SCOPE_NAME, select_places(sifting->part));
	repl_results_write(part, sifting->query);
	repl_round_end(part);
}

static char *
explain(const Sifting *sifting, const ErrorData *error)
{
	const Recipe *recipe = sifting->round->recipe;
	const char *key =
		recipe->nkeys == 0
			? "''"
			: psprintf("'key ' || left(ROW(%s)::text, %d) || ' in '",
					   repl_sql_numbered("k", recipe->nkeys) + strlen(", "), LONGEST_KEY);

	repl_round_read(psprintf("SELECT %s || 'the window from ' || since::text FROM (%s) p", key,
							 select_places(sifting->part)));
	return psprintf("%s, for %s. That row waits while the others are written. If the query is at "
					"fault, mend it with CREATE OR REPLACE VIEW %s.",
					error->message, SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1),
					repl_relation_name(recipe->output->definition));
}

static void
sift(Sifting *sifting, uint64 first, uint64 last)
{
	sifting->part = psprintf("place BETWEEN " UINT64_FORMAT " AND " UINT64_FORMAT, first, last);
	if (sifting->failures >= MOST_FAILURES && sifting->round->error != NULL)
	{
		sifting->failed = lappend(sifting->failed, (char *) sifting->part);
		return;
	}

	ErrorData *error = repl_attempt(write_part, sifting);

	if (error == NULL)
		return;
	if (!repl_error_is_about_data(error->sqlerrcode))
		ReThrowError(error);
	sifting->failures++;
	if (first < last)
	{
		sift(sifting, first, (first + last) / 2);
		sift(sifting, (first + last) / 2 + 1, last);
		return;
	}
	if (sifting->round->error == NULL)
		sifting->round->error = explain(sifting, error);
	sifting->failed = lappend(sifting->failed, (char *) sifting->part);
}

void
repl_results_sift(Round *round, const char *query)
{
	uint64 count = repl_round_keep(
		round, PLACES_NAME,
		"SELECT *, row_number() OVER (ORDER BY since DESC) AS place FROM " SCOPE_NAME);
	Sifting sifting = {round, query, .places = llast(round->kept)};

	if (count > 0)
		sift(&sifting, 1, count);
	if (sifting.failed != NIL)
		repl_round_keep(round, FAILED_NAME,
						select_places(repl_text_join(sifting.failed, " OR ", false)));
}
