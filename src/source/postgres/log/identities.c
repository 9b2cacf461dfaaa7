/*
 * identities.c
 *	  Tells which columns the stream sends, if their names are not the described ones.
 *
 * The stream names columns as they were called at some time between the former description and the
 * present one.  They come in the order of their numbers, and only dropped and generated ones are
 * left out.  Of the ways to number them so, we take those with the fewest names that neither
 * description has.  A column on which these disagree stays unknown.  A partition has an order of
 * its own, which leaves only the names to go by.
 */
#include "postgres.h"

#include "source/postgres/log/log.h"
#include "support/support.h"

#define UNKNOWN_ID 0

/* What speaks against a way to number the columns. */
#define COST_OTHER_NAME 2
#define COST_LONG_DROPPED 3 /* the stream may be a little behind the former description too */
#define COST_IMPOSSIBLE (PG_INT32_MAX / 4)

typedef struct Inquiry
{
	SourceTable *present;
	SourceTable *former;
	const PgoutputColumn *columns;
	int ncolumns;
} Inquiry;

/* A column that the table has or had. */
typedef struct Candidate
{
	const SourceColumn *present; /* NULL if it is not in that description, like the next */
	const SourceColumn *former;
	bool is_new;
	bool may_be_left_out; /* though a later one is sent */
} Candidate;

static const SourceColumn *
column_with_id(const SourceTable *table, int id)
{
	int position = repl_description_position(table, id);

	return position < 0 ? NULL : &table->columns[position];
}

static int
id_of_name(const SourceTable *table, const char *name)
{
	int position = repl_description_find(table, name);

	return position < 0 ? UNKNOWN_ID : table->columns[position].id;
}

/* Unless the name has passed from one column to another. */
static int
only_bearer(const Inquiry *inquiry, const char *name)
{
	int present = id_of_name(inquiry->present, name);
	int former = id_of_name(inquiry->former, name);

	if (present == UNKNOWN_ID)
		return former;
	return former == UNKNOWN_ID || former == present ? present : UNKNOWN_ID;
}

static bool
is_surely_sent(const Inquiry *inquiry, int id)
{
	for (int i = 0; i < inquiry->ncolumns; i++)
		if (only_bearer(inquiry, inquiry->columns[i].name) == id)
			return true;
	return false;
}

static int
identify_by_name(const Inquiry *inquiry, const char *name)
{
	int id = only_bearer(inquiry, name);
	int present = id_of_name(inquiry->present, name);
	int former = id_of_name(inquiry->former, name);

	if (id != UNKNOWN_ID || present == UNKNOWN_ID)
		return id;
	if (is_surely_sent(inquiry, former))
		return present;
	return is_surely_sent(inquiry, present) ? former : UNKNOWN_ID;
}

static Oid
filenode_of(SourceTable *table)
{
	List *leaves = repl_pg_facts(table)->leaves;

	return leaves == NIL ? InvalidOid : ((Leaf *) linitial(leaves))->filenode;
}

/* A new column may have lost its expression since, but adding it would have rewritten the table. */
static Candidate
describe_candidate(const Inquiry *inquiry, int id)
{
	const SourceColumn *present = column_with_id(inquiry->present, id);
	const SourceColumn *former = column_with_id(inquiry->former, id);
	bool is_new = id > repl_pg_facts(inquiry->former)->last_column;
	bool was_generated = former != NULL
							 ? former->generated != NULL
							 : filenode_of(inquiry->former) != filenode_of(inquiry->present);

	return (Candidate){present, former, is_new,
					   present == NULL || present->generated != NULL || was_generated};
}

static bool
has_borne(const Candidate *candidate, const char *name)
{
	return (candidate->present != NULL && strcmp(candidate->present->name, name) == 0) ||
		   (candidate->former != NULL && strcmp(candidate->former->name, name) == 0);
}

static int
cost_of_sending(const Candidate *candidate, const PgoutputColumn *column)
{
	if (has_borne(candidate, column->name))
		return 0;
	return candidate->former != NULL || candidate->is_new ? COST_OTHER_NAME : COST_LONG_DROPPED;
}

static int
cost_of_leaving_out(const Candidate *candidate, bool is_past_the_end)
{
	return candidate->may_be_left_out || (is_past_the_end && candidate->is_new) ? 0
																				: COST_IMPOSSIBLE;
}

/* [c * (ncolumns + 1) + s] is the least cost of candidates from c on, for columns from s on. */
static int *
least_costs(const Inquiry *inquiry, const Candidate *candidates, int ncandidates)
{
	Size width = inquiry->ncolumns + 1;
	int *costs = palloc((ncandidates + 1) * width * sizeof(int));

	for (int s = 0; s <= inquiry->ncolumns; s++)
		costs[ncandidates * width + s] = s == inquiry->ncolumns ? 0 : COST_IMPOSSIBLE;
	for (int c = ncandidates - 1; c >= 0; c--)
		for (int s = 0; s <= inquiry->ncolumns; s++)
		{
			const int *rest = &costs[(c + 1) * width + s];
			int cost = cost_of_leaving_out(&candidates[c], s == inquiry->ncolumns) + rest[0];

			if (s < inquiry->ncolumns)
				cost = Min(cost, cost_of_sending(&candidates[c], &inquiry->columns[s]) + rest[1]);
			costs[c * width + s] = Min(cost, COST_IMPOSSIBLE);
		}
	return costs;
}

/* Follows all the cheapest ways at once, and counts the numbers that they give each column. */
static void
follow_cheapest(const Inquiry *inquiry, const Candidate *candidates, int ncandidates,
				const int *costs, int *ids)
{
	Size width = inquiry->ncolumns + 1;
	bool *is_reached = palloc0(width);
	bool *is_numbered = palloc0(width);

	is_reached[0] = true;
	for (int c = 0; c < ncandidates; c++)
		for (int s = inquiry->ncolumns - 1; s >= 0; s--)
		{
			const int *rest = &costs[(c + 1) * width + s];
			int least = costs[c * width + s];

			if (!is_reached[s])
				continue;
			is_reached[s] = cost_of_leaving_out(&candidates[c], false) + rest[0] == least;
			if (cost_of_sending(&candidates[c], &inquiry->columns[s]) + rest[1] != least)
				continue;
			ids[s] = is_numbered[s] ? UNKNOWN_ID : c + 1;
			is_numbered[s] = is_reached[s + 1] = true;
		}
}

/* False if no way is possible.  What may be a secret is not taken for another column on a guess. */
static bool
identify_by_order(const Inquiry *inquiry, bool has_secrets, int *ids)
{
	int ncandidates = repl_pg_facts(inquiry->present)->last_column;
	Candidate *candidates = palloc(ncandidates * sizeof(Candidate));

	for (int c = 0; c < ncandidates; c++)
		candidates[c] = describe_candidate(inquiry, c + 1);

	int *costs = least_costs(inquiry, candidates, ncandidates);
	bool is_possible = costs[0] < COST_IMPOSSIBLE;

	if (is_possible)
		follow_cheapest(inquiry, candidates, ncandidates, costs, ids);
	pfree(costs);
	for (int i = 0; has_secrets && i < inquiry->ncolumns; i++)
		if (ids[i] != UNKNOWN_ID && !has_borne(&candidates[ids[i] - 1], inquiry->columns[i].name))
			ids[i] = UNKNOWN_ID;
	return is_possible;
}

int *
repl_log_identify_columns(const Feed *feed, const PgoutputColumn *columns, int ncolumns)
{
	SourceTable *table = feed->table;
	Inquiry inquiry = {table, table->former, columns, ncolumns};
	int *ids = palloc0(ncolumns * sizeof(int));
	int *places = palloc(table->ncolumns * sizeof(int));

	if (repl_pg_facts(table)->partitioned || !identify_by_order(&inquiry, feed->hides_values, ids))
		for (int i = 0; i < ncolumns; i++)
			ids[i] = identify_by_name(&inquiry, columns[i].name);
	for (int position = 0; position < table->ncolumns; position++)
	{
		places[position] = -1;
		for (int i = 0; i < ncolumns; i++)
			if (ids[i] == table->columns[position].id)
				places[position] = i;
	}
	return places;
}
