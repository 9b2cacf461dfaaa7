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
	{
		int id = route->feed->table->columns[list_nth_int(inputs, i)].id;
		int position = repl_description_position(now, id);

		if (position >= 0 && now->columns[position].is_rewritten)
			return true;
	}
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

/* PostgreSQL's stream does not show a rewrite that keeps the types.  NULL if we need not ask. */
static const SourceTable *
describe_ahead(const Route *route)
{
	Source *source = route->source;
	SourceTable *known = route->feed->table;

	if (source->config.capture != CAPTURE_LOG || source->ids_are_names)
		return NULL;

	SourceTable *now = repl_source_describe(source, route->table->source);

	return now != NULL && source->methods->drift(source, known, now) == DRIFT_ROWS ? now : NULL;
}

bool
repl_route_has_rewritten_identity(const Route *route)
{
	Layout doubts = repl_route_layout_without(route, DOUBT_REWRITTEN);
	const SourceTable *ahead = describe_ahead(route);

	for (int i = 0; i < doubts.ncolumns; i++)
		if (repl_layout_identifies(route->layout, i) &&
			(doubts.columns[i].doubt == DOUBT_REWRITTEN ||
			 (ahead != NULL && reads_rewritten(route, i, ahead))))
			return true;
	return false;
}

void
repl_route_refuse_repeat(const Route *route, const char *key)
{
	ErrorContextCallback frame;

	repl_route_blame(&frame, route->table);
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("the target of %s would get changed rows a second time", route->table->label),
		errdetail("No unchanged key tells whether %s is a new row or one that the target has.",
				  key),
		errhint(
			"Call alter_table with a key whose values have not changed, with a projection that gives the rows as they were, or with another target_table. Or give the target's rows their new values, and resume_flow. If the key has kept its values after all, remove_table and add it again with on_existing_rows => 'keep'. To go on with new changes only, pass load_type => 'delta_only'."));
}
