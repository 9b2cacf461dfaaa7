/*
 * log.c
 *	  What log capture asks of a source, and its methods.
 */
#include "postgres.h"

#include "source/postgres/log/log.h"
#include "support/support.h"

#define SLOT_IS_NEW "NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = ours)"

static const Requirement requirements[] = {
	{"pg_is_in_recovery()", "the source is a standby", "Point the server at the primary.",
	 .severity = SEVERITY_ERROR, .rules_out_capture = true},
	{"current_setting('wal_level') <> 'logical'", "wal_level is not \"logical\" on the source",
	 "Set wal_level = logical on the source, and restart it; or use capture => 'trigger'.",
	 .severity = SEVERITY_ERROR, .rules_out_capture = true},
	{"NOT EXISTS (SELECT FROM pg_roles WHERE rolname = current_user AND (rolsuper OR rolreplication)"
	 " OR rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE'))",
	 "the role of the user mapping lacks REPLICATION on the source",
	 "On the source, give it that attribute with ALTER ROLE ... REPLICATION; or use capture => 'trigger'.",
	 .severity = SEVERITY_ERROR},
	{"NOT has_database_privilege(current_database(), 'CREATE')",
	 "the role of the user mapping may not create a publication on the source",
	 "On the source, grant it CREATE on the database.", .severity = SEVERITY_ERROR},
	{SLOT_IS_NEW " AND (SELECT count(*) FROM pg_replication_slots)"
				 " >= current_setting('max_replication_slots')::int4",
	 "the source has no free replication slot",
	 "Raise max_replication_slots on the source, or drop a slot that is not used.",
	 .severity = SEVERITY_ERROR},
	{SLOT_IS_NEW " AND (SELECT count(*) FROM pg_stat_replication)"
				 " >= current_setting('max_wal_senders')::int4",
	 "the source has no free WAL sender", "Raise max_wal_senders on the source.",
	 .severity = SEVERITY_ERROR},
	{repl_log_synchronous_sql, SYNCHRONOUS_PROBLEM, SYNCHRONOUS_REMEDY, .severity = SEVERITY_ERROR},
	{NULL},
};

static List *
check(Source *source, List *feeds)
{
	PgSource *self = (PgSource *) source;
	Question *unmet = repl_pg_pose_requirements(self, requirements);
	List *leaves = feeds == NIL ? NIL : repl_log_leaf_states(self, feeds);
	List *findings = repl_pg_unmet_requirements(repl_pg_hear(self, unmet), requirements);

	foreach_item (LeafState, leaf, leaves)
	{
		if (leaf->problem != NULL)
			findings = repl_source_add_finding(findings, SEVERITY_ERROR, leaf->name, leaf->problem,
											   leaf->remedy);
		else if (leaf->needs_full && !leaf->is_full)
			findings = repl_source_add_finding(
				findings, SEVERITY_INFO, leaf->name,
				"the table will get REPLICA IDENTITY FULL, so its updates and deletes write more WAL",
				"None is needed: its replica identity is restored when the last flow leaves.");
	}
	return findings;
}

/* Until the capture is chosen, a walsender may be refused, or count against the choice. */
static void
expect_stream(Source *source)
{
	if (source->config.capture == CAPTURE_LOG)
		repl_pg_dial_ahead(((PgSource *) source)->endpoint, true);
}

const CaptureMethods repl_pg_log_capture = {
	.keeps_order = true,
	.check = check,
	.mark_sql = repl_log_mark_sql,
	.expect_stream = expect_stream,
	.objects = repl_log_objects,
	.install = repl_log_install,
	.capture = repl_log_capture,
	.release = repl_log_release,
	.tend = repl_log_tend,
	.uninstall = repl_log_uninstall,
	.open_stream = repl_log_open_stream,
	.set_feeds = repl_log_set_feeds,
	.read = repl_log_read,
	.wait = repl_log_wait,
	.position = repl_log_position,
	.acknowledge = repl_log_acknowledge,
	.barrier = repl_log_barrier,
	.reached = repl_log_reached,
	.probe = repl_log_probe,
	.succeeds = repl_log_succeeds,
};
