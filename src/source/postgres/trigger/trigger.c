/*
 * trigger.c
 *	  What trigger capture asks of a source, and its methods.
 */
#include "postgres.h"

#include "source/postgres/trigger/trigger.h"
#include "support/support.h"

static const Requirement requirements[] = {
	{"pg_is_in_recovery()", "the source is a standby", "Point the server at the primary.",
	 .severity = SEVERITY_ERROR, .rules_out_capture = true},
	{"NOT has_database_privilege(current_database(), 'CREATE')",
	 "the role of the user mapping may not create a schema on the source",
	 "On the source, grant it CREATE on the database.", .severity = SEVERITY_ERROR},
	{"NOT EXISTS (SELECT FROM pg_language"
	 " WHERE lanname = 'plpgsql' AND has_language_privilege(oid, 'USAGE'))",
	 "the role of the user mapping may not use PL/pgSQL on the source",
	 "On the source, grant it USAGE on language plpgsql.", .severity = SEVERITY_ERROR},
	{"EXISTS (SELECT FROM pg_publication WHERE puballtables)",
	 "a publication of all tables on the source will publish the flow's logs too, and its "
	 "subscribers will stop if they lack those tables",
	 "Publish tables by name or by schema, or use log capture.", .severity = SEVERITY_WARNING},
	{NULL},
};

static List *
check(Source *source, List *feeds)
{
	PgSource *self = (PgSource *) source;
	Question *unmet = repl_pg_pose_requirements(self, requirements);
	List *of_leaves = repl_trigger_check_leaves(self, feeds);
	List *findings =
		list_concat(repl_pg_unmet_requirements(repl_pg_hear(self, unmet), requirements), of_leaves);

	foreach_item (Feed, feed, feeds)
		if (feed->every_version && feed->table->key != NIL && !feed->table->key_is_exact)
			findings = repl_source_add_finding(
				findings, SEVERITY_WARNING, repl_pg_facts(feed->table)->name,
				"the key is deferrable, so versions may come out of order if a transaction takes a "
				"key before a concurrent one has given it up",
				"Use log capture, or a key that is not deferrable.");
	return findings;
}

static SourceProbe
probe(Source *source, const char *position)
{
	LogState state = repl_trigger_inspect((PgSource *) source, position);
	SourceProbe seen = {.mark = state.snapshot, .activity = state.activity};

	for (int log = 0; log < LOG_COUNT; log++)
		seen.backlog_bytes += state.bytes[log];
	return seen;
}

const CaptureMethods repl_pg_trigger_capture = {
	.keeps_order = false,
	.check = check,
	.mark_sql = repl_trigger_mark_sql,
	.expect_stream = repl_pg_expect_connection,
	.objects = repl_trigger_objects,
	.install = repl_trigger_install,
	.capture = repl_trigger_capture,
	.release = repl_trigger_release,
	.uninstall = repl_trigger_uninstall,
	.open_stream = repl_trigger_open_stream,
	.set_feeds = repl_trigger_set_feeds,
	.read = repl_trigger_read,
	.wait = repl_trigger_wait,
	.position = repl_trigger_position,
	.acknowledge = repl_trigger_acknowledge,
	.barrier = repl_trigger_barrier,
	.reached = repl_trigger_reached,
	.probe = probe,
};
