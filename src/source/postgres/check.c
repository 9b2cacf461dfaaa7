/*
 * check.c
 *	  Finds out early what would keep a flow from reading its tables.
 */
#include "postgres.h"

#include "source/postgres/pg_source.h"
#include "support/support.h"

bool
repl_pg_has_error(List *findings)
{
	foreach_item (Finding, finding, findings)
		if (finding->severity == SEVERITY_ERROR)
			return true;
	return false;
}

Question *
repl_pg_pose_requirements(PgSource *source, const Requirement *requirements)
{
	List *conditions = NIL;

	for (const Requirement *each = requirements; each->unmet_sql != NULL; each++)
		conditions = lappend(conditions, (char *) each->unmet_sql);
	return repl_pg_pose(source, psprintf("SELECT %s FROM (SELECT %s::name AS ours) flow",
										 repl_text_join(conditions, ", ", false),
										 repl_pg_literal(source->base.config.capture_name)));
}

List *
repl_pg_unmet_requirements(const Answer *answer, const Requirement *requirements)
{
	List *findings = NIL;

	for (int i = 0; requirements[i].unmet_sql != NULL; i++)
	{
		const Requirement *unmet = &requirements[i];

		if (!repl_pg_flag(answer, 0, i))
			continue;
		findings =
			repl_source_add_finding(findings, unmet->severity, NULL, unmet->problem, unmet->remedy);
		((Finding *) llast(findings))->rules_out_capture = unmet->rules_out_capture;
	}
	return findings;
}

bool
repl_pg_has_view(List *feeds)
{
	foreach_item (Feed, feed, feeds)
		if (feed->table->is_view)
			return true;
	return false;
}

static bool
has_any_leaf(const Feed *feed, const List *ids)
{
	foreach_item (Leaf, leaf, repl_pg_facts(feed->table)->leaves)
		if (list_member_oid(ids, leaf->id))
			return true;
	return false;
}

List *
repl_pg_logged_feeds(PgSource *source, List *feeds)
{
	if (feeds == NIL)
		return NIL;

	Answer *answer = repl_pg_ask(
		source,
		"SELECT oid FROM pg_class WHERE relkind = 'f' OR (relkind = 'r' AND relpersistence = 'u')");
	List *unlogged = NIL;
	List *logged = NIL;

	for (int row = 0; row < answer->rows; row++)
		unlogged = lappend_oid(unlogged, (Oid) repl_pg_integer(answer, row, 0));
	foreach_item (Feed, feed, feeds)
		if (!has_any_leaf(feed, unlogged))
			logged = lappend(logged, feed);
	return logged;
}

static List *
add_objections(List *findings, List *objections, Severity severity, const char *outcome)
{
	foreach_item (Finding, objection, objections)
		if (objection->severity == SEVERITY_ERROR)
			findings = repl_source_add_finding(findings, severity, objection->table,
											   psprintf("%s: %s", outcome, objection->problem),
											   objection->remedy);
	return findings;
}

/* Says why "auto" does not take log capture: as warnings if triggers will not do either. */
static List *
explain_choice(Source *source, List *findings, List *feeds)
{
	if (repl_pg_has_view(feeds))
		return repl_source_add_finding(
			findings, SEVERITY_WARNING, NULL,
			"compare capture is chosen for all tables, since the flow has a view",
			"To capture the tables' changes, give views a flow of their own.");

	List *against_log = repl_pg_log_capture.check(source, feeds);

	if (source->config.capture == CAPTURE_TRIGGER)
		return add_objections(findings, against_log, SEVERITY_INFO, "trigger capture is chosen");
	findings = add_objections(findings, against_log, SEVERITY_WARNING,
							  "compare capture is chosen, as log capture is not possible");
	return add_objections(findings, repl_pg_trigger_capture.check(source, feeds), SEVERITY_WARNING,
						  "compare capture is chosen, as trigger capture is not possible");
}

/* A row of VALUES: the feed's place, its table, and the numbers of the columns that we read. */
static char *
wanted_row(const Feed *feed, int place)
{
	List *ids = NIL;

	for (int i = 0; i < feed->table->ncolumns; i++)
		if (repl_pg_is_sent(feed, i))
			ids = lappend(ids, psprintf("%d", feed->table->columns[i].id));
	return psprintf("(%d, %u::oid, '{%s}'::int2[])", place, repl_pg_facts(feed->table)->id,
					repl_text_join(ids, ",", false));
}

static Question *
pose_reading(PgSource *source, List *feeds)
{
	List *rows = NIL;

	foreach_item (Feed, feed, feeds)
		rows = lappend(rows, wanted_row(feed, list_length(rows)));
	return repl_pg_pose(
		source,
		psprintf(
			"SELECT quote_ident(current_user), c.oid IS NULL, c.relnamespace::regnamespace,"
			"   has_schema_privilege(c.relnamespace, 'USAGE'),"
			"   has_any_column_privilege(c.oid, 'SELECT') AND NOT EXISTS (SELECT"
			"     FROM unnest(w.columns) a WHERE NOT has_column_privilege(c.oid, a, 'SELECT')),"
			"   row_security_active(c.oid)"
			" FROM (VALUES %s) w (place, oid, columns) LEFT JOIN pg_class c USING (oid)"
			" ORDER BY w.place",
			repl_text_join(rows, ", ", false)));
}

static List *
check_reading(List *findings, const char *table, const Answer *answer, int row)
{
	const char *role = repl_pg_text(answer, row, 0);

	if (repl_pg_flag(answer, row, 1))
		return repl_source_add_finding(findings, SEVERITY_ERROR, table,
									   "the table no longer exists on the source",
									   "Remove it from the flow.");
	if (!repl_pg_flag(answer, row, 3))
		findings =
			repl_source_add_finding(findings, SEVERITY_ERROR, table,
									psprintf("role %s may not use the table's schema", role),
									psprintf("On the source, run GRANT USAGE ON SCHEMA %s TO %s.",
											 repl_pg_text(answer, row, 2), role));
	if (!repl_pg_flag(answer, row, 4))
		findings = repl_source_add_finding(
			findings, SEVERITY_ERROR, table, psprintf("role %s may not read the table", role),
			psprintf("On the source, run GRANT SELECT ON %s TO %s.", table, role));
	if (repl_pg_flag(answer, row, 5))
		findings =
			repl_source_add_finding(findings, SEVERITY_ERROR, table,
									psprintf("row-level security may hide rows from role %s", role),
									psprintf("On the source, run ALTER ROLE %s BYPASSRLS.", role));
	return findings;
}

List *
repl_pg_check(Source *source, List *feeds)
{
	PgSource *self = (PgSource *) source;
	Question *reading = feeds == NIL ? NULL : pose_reading(self, feeds);
	List *findings = self->capture->check(source, feeds);

	if (self->fell_back)
		findings = explain_choice(source, findings, feeds);
	if (feeds == NIL)
		return findings;

	Answer *answer = repl_pg_hear(self, reading);
	int row = 0;

	foreach_item (Feed, feed, feeds)
		findings = check_reading(findings, repl_pg_facts(feed->table)->name, answer, row++);
	return findings;
}
