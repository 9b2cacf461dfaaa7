/*
 * doubts.c
 *	  Tells in which columns DDL or a new projection has left the target's rows behind.
 *
 * A target that retains rows must know this, or it would take a changed row for a new one.  Doubts
 * are stored with the fed layout, where they add up until a sync has finished.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "flow/route.h"
#include "target/table/ddl/portable.h"

static bool
reads_rewritten(const Route *route, int column, const SourceTable *now)
{
	List *inputs = repl_transform_inputs(route->transform, column);

	for (int i = 0; i < list_length(inputs); i++)
		if (now->columns[list_nth_int(inputs, i)].is_rewritten)
			return true;
	return false;
}

/* A wider type takes each value as it is; if a source has changed them as well, it says so. */
static bool
holds_same_values(const LayoutColumn *former, const LayoutColumn *column)
{
	Oid from = former->type;
	Oid to = column->type;

	if (from == to && former->typmod == column->typmod)
		return true;
	if ((from == VARCHAROID || from == TEXTOID) && (to == VARCHAROID || to == TEXTOID))
		return column->typmod < 0 || (former->typmod >= 0 && former->typmod < column->typmod);
	return (from == INT2OID || from == INT4OID) && (to == INT4OID || to == INT8OID);
}

void
repl_route_raise_doubts(Route *route, const Layout *before, const SourceTable *now)
{
	const int *formers = repl_ddl_match_columns(before, &route->fed);
	const FlowTable *table = route->table;
	const FlowTable *planned =
		table->is_reshaped ? repl_table_as_planned(route->flow, table) : table;

	for (int i = 0; i < route->layout->ncolumns; i++)
	{
		LayoutColumn *column = &route->fed.columns[i];
		const LayoutColumn *former = formers[i] < 0 ? NULL : &before->columns[formers[i]];

		if (former == NULL)
			column->doubt = DOUBT_ADDED;
		else if (former->doubt != DOUBT_NONE)
			column->doubt = former->doubt;
		else if (!holds_same_values(former, column) || reads_rewritten(route, i, now) ||
				 ((former->source_id == 0 || column->source_id == 0) &&
				  !repl_transform_writes_alike(route->transform, column->name,
											   planned->shape.projection, table->shape.projection)))
			column->doubt = DOUBT_REWRITTEN;
	}
}

Layout
repl_route_layout_without(const Route *route, Doubt least)
{
	const Layout *fed = repl_table_fed_layout(route->table->id);
	Layout layout = *route->layout;

	layout.columns = palloc(layout.ncolumns * sizeof(LayoutColumn));
	for (int i = 0; i < layout.ncolumns; i++)
	{
		LayoutColumn *column = &layout.columns[i];
		int position = repl_layout_find(fed, route->layout->columns[i].name);

		*column = route->layout->columns[i];
		column->doubt = position < 0 ? DOUBT_NONE : fed->columns[position].doubt;
		column->comparable &= column->doubt < least;
	}
	return layout;
}

bool
repl_route_has_rewritten_column(const Route *route)
{
	const Layout *fed = repl_table_fed_layout(route->table->id);

	for (int i = 0; i < fed->ncolumns; i++)
		if (fed->columns[i].doubt == DOUBT_REWRITTEN)
			return true;
	return false;
}
