/*
 * conversion.c
 *	  Tells which entries are to be read as described, after a column was converted or dropped.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "source/postgres/trigger/trigger.h"
#include "support/support.h"

#define ANY_DIGITS PG_INT32_MAX
/* The scale is in the low bits of a numeric's modifier, with a sign. */
#define SCALE_BITS 0x7ff
#define SCALE_SIGN 0x400

/*
 * Only a rewrite tells which entries came before a conversion.  A wider limit needs none, and the
 * former limit would round the later values.
 */
Lag
repl_trigger_lag(const Feed *feed, List *columns)
{
	const SourceTable *table = feed->table;
	Lag lag = LAG_NONE;

	foreach_item (LeafColumn, column, columns)
	{
		int position = repl_description_position(table, column->id);

		if (position >= 0 && column->is_dropped)
			lag = Max(lag, LAG_DROPPED);
		if (position < 0 || column->is_dropped)
			continue;

		/* No limit is -1, and so compares as the widest. */
		uint32 limit = (uint32) table->columns[position].typmod;
		bool has_same_type = column->type == repl_pg_facts(feed->table)->columns[position].type;

		if (has_same_type && (uint32) column->typmod > limit)
			return LAG_NONE;
		if (!has_same_type || (uint32) column->typmod < limit)
			lag = LAG_CONVERTED;
	}
	return lag;
}

/* How many digits after the point the type keeps, before it rounds. */
static int
kept_digits(const SourceType *type, int32 typmod)
{
	for (; type->kind == SOURCE_TYPE_DOMAIN || type->kind == SOURCE_TYPE_ARRAY; type = type->base)
		if (type->kind == SOURCE_TYPE_DOMAIN)
			typmod = type->base_typmod;
	if (typmod < 0 || type->kind != SOURCE_TYPE_BUILTIN)
		return ANY_DIGITS;
	if (strcmp(type->name, "numeric") == 0)
		return (typmod - VARHDRSZ) & SCALE_SIGN ? 0 : (typmod - VARHDRSZ) & SCALE_BITS;
	if (strcmp(type->name, "interval") == 0)
		return INTERVAL_PRECISION(typmod);
	return strncmp(type->name, "time", strlen("time")) == 0 ? typmod : ANY_DIGITS;
}

static bool
has_more_digits(const Cell *cell, int most)
{
	int digits = -1; /* unless in a fraction */

	for (int i = 0; i < cell->length && digits <= most; i++)
		if (cell->data[i] == '.')
			digits = 0;
		else
			digits = digits >= 0 && isdigit((unsigned char) cell->data[i]) ? digits + 1 : -1;
	return digits > most;
}

bool
repl_trigger_would_round(const Feed *feed, const Cell *cells)
{
	for (int i = 0; i < feed->table->ncolumns; i++)
	{
		int most = kept_digits(feed->table->columns[i].type, feed->table->columns[i].typmod);

		if (most != ANY_DIGITS && cells[i].state == CELL_TEXT && has_more_digits(&cells[i], most))
			return true;
	}
	return false;
}
