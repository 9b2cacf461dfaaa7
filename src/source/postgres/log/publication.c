/*
 * publication.c
 *	  Publishes leaves, and gives them the replica identity that their feeds need.
 *
 * A published table without a usable identity refuses the application's updates.  So a leaf gets
 * FULL no later than it is published, and loses it no sooner than it is withdrawn.  Such a leaf
 * has a transaction of its own, so that we never hold one table's exclusive lock while we wait
 * for another's.
 *
 * The publication's comment remembers what identity each leaf that we need FULL had before.  An
 * entry is written before the change and removed after it is undone, so we may stop at any point.
 */
#include "postgres.h"

#include "source/postgres/log/log.h"
#include "support/support.h"

/* Each takes a place in the source's shared lock table. */
#define TABLES_PER_STEP 250

static char *
comment_sql(PgSource *source, List *identities)
{
	char *comment = psprintf(
		"Used by a replication flow %s. Replica identities to restore (table:kind:index): %s",
		repl_pg_text(repl_pg_ask(source, OID_SCOPE_SQL), 0, 0),
		identities == NIL ? "none" : repl_text_join(identities, " ", false));

	return psprintf("COMMENT ON PUBLICATION %s IS %s", repl_log_identifier(source),
					repl_pg_literal(comment));
}

static char *
drop_sql(const PgSource *source)
{
	return psprintf("DROP PUBLICATION IF EXISTS %s", repl_log_identifier(source));
}

/* "action" is ADD or DROP. */
static char *
membership_sql(const PgSource *source, const char *action, List *leaves)
{
	List *names = NIL;

	foreach_item (LeafState, leaf, leaves)
		names = lappend(names, psprintf("ONLY %s", leaf->name));
	return psprintf("ALTER PUBLICATION %s %s TABLE %s", repl_log_identifier(source), action,
					repl_text_join(names, ", ", false));
}

static List *
add_membership_steps(List *steps, const PgSource *source, const char *action, List *leaves)
{
	for (int first = 0; first < list_length(leaves); first += TABLES_PER_STEP)
	{
		List *some = list_truncate(list_copy_tail(leaves, first), TABLES_PER_STEP);
		List *ids = NIL;

		foreach_item (LeafState, leaf, some)
			ids = lappend_oid(ids, leaf->id);
		steps = repl_pg_add_step(steps, membership_sql(source, action, some), ids);
	}
	return steps;
}

/* Does the leaf have FULL for our sake, or is it about to? */
static bool
holds_full(const LeafState *leaf)
{
	return leaf->needs_full || (leaf->remembered && leaf->is_full);
}

static List *
held_identities(List *leaves)
{
	List *identities = NIL;

	foreach_item (LeafState, leaf, leaves)
		if (holds_full(leaf))
			identities = lappend(identities, (char *) leaf->own_identity);
	return identities;
}

static List *
plan_creation(PgSource *source, void *arg)
{
	List *identities = held_identities(repl_log_leaf_states(source, NIL));

	/* 18 refuses to update a table whose replica identity has a column that is not published. */
	const char *options =
		repl_pg_major(source) >= 18 ? " WITH (publish_generated_columns = stored)" : "";

	return repl_pg_add_step(NIL,
							psprintf("%s; CREATE PUBLICATION %s%s; %s", drop_sql(source),
									 repl_log_identifier(source), options,
									 comment_sql(source, identities)),
							NIL);
}

void
repl_log_create_publication(PgSource *source)
{
	repl_pg_alter(source, plan_creation, NULL);
}

static void
require_capturable(const PgSource *source, const LeafState *leaf)
{
	if (!leaf->has_publication)
		repl_source_fail_gap(&source->base, "The publication no longer exists.");
	if (leaf->problem != NULL)
		repl_pg_fail_to_capture(leaf->name, leaf->problem, leaf->remedy);
}

static List *
add_full_step(List *steps, const PgSource *source, LeafState *leaf)
{
	char *sql = psprintf("ALTER TABLE ONLY %s REPLICA IDENTITY FULL", leaf->name);

	if (!leaf->published || leaf->narrowed)
		sql = psprintf("%s; %s", sql, membership_sql(source, "ADD", list_make1(leaf)));
	return repl_pg_add_step(steps, sql, list_make1_oid(leaf->id));
}

static List *
plan_capture(PgSource *source, void *feeds)
{
	List *leaves = repl_log_leaf_states(source, feeds);
	List *narrowed = NIL;
	List *unpublished = NIL;
	List *full_steps = NIL;
	List *steps = NIL;
	bool has_news = false;

	foreach_item (LeafState, leaf, leaves)
	{
		if (!leaf->wanted)
			continue;
		require_capturable(source, leaf);
		has_news |= leaf->needs_full && !(leaf->remembered && leaf->is_full);
		if (leaf->narrowed)
			narrowed = lappend(narrowed, leaf);
		if (leaf->needs_full && !leaf->is_full)
			full_steps = add_full_step(full_steps, source, leaf);
		else if (!leaf->published || leaf->narrowed)
			unpublished = lappend(unpublished, leaf);
	}
	if (has_news)
		steps = repl_pg_add_step(steps, comment_sql(source, held_identities(leaves)), NIL);
	steps = add_membership_steps(steps, source, "DROP", narrowed);
	steps = add_membership_steps(steps, source, "ADD", unpublished);
	return list_concat(steps, full_steps);
}

/* DDL has made these unfit.  The application must not go on failing along with the flow. */
static List *
plan_withdrawal(PgSource *source, void *feeds)
{
	List *leaves = repl_log_leaf_states(source, feeds);
	List *obstructing = NIL;

	foreach_item (LeafState, leaf, leaves)
		if (leaf->published && leaf->obstructs)
			obstructing = lappend(obstructing, leaf);
	return add_membership_steps(NIL, source, "DROP", obstructing);
}

void
repl_log_capture(Source *source, List *feeds)
{
	if (repl_pg_major((PgSource *) source) >= 18)
		repl_pg_alter((PgSource *) source, plan_withdrawal, feeds);
	repl_pg_alter((PgSource *) source, plan_capture, feeds);
	repl_pg_wait_out_writers((PgSource *) source, repl_pg_leaf_ids(feeds));
}

static List *
plan_rescue(PgSource *source, void *arg)
{
	List *leaves = repl_log_stranded_states(source);
	List *steps = NIL;

	foreach_item (LeafState, leaf, leaves)
		if (leaf->wanted && leaf->problem == NULL && !leaf->narrowed)
			steps = add_full_step(steps, source, leaf);
	if (steps == NIL)
		return NIL;
	return list_concat(repl_pg_add_step(NIL, comment_sql(source, held_identities(leaves)), NIL),
					   steps);
}

void
repl_log_tend(Source *source)
{
	repl_pg_alter((PgSource *) source, plan_rescue, NULL);
}

static List *
plan_release(PgSource *source, void *feeds)
{
	List *leaves = repl_log_leaf_states(source, feeds);
	List *unwanted = NIL;
	List *restore_steps = NIL;
	List *kept = NIL;
	bool forgets = false;

	foreach_item (LeafState, leaf, leaves)
	{
		if (leaf->published && !leaf->wanted)
			unwanted = lappend(unwanted, leaf);
		if (!leaf->remembered)
			continue;
		if (leaf->needs_full)
			kept = lappend(kept, leaf);
		else if (leaf->is_full && !leaf->remembered_by_others)
			restore_steps =
				repl_pg_add_step(restore_steps, leaf->restore_sql, list_make1_oid(leaf->id));
		forgets |= !leaf->needs_full;
	}

	List *steps = list_concat(add_membership_steps(NIL, source, "DROP", unwanted), restore_steps);

	return forgets ? repl_pg_add_step(steps, comment_sql(source, held_identities(kept)), NIL)
				   : steps;
}

void
repl_log_release(Source *source, List *feeds)
{
	repl_pg_alter((PgSource *) source, plan_release, feeds);
}

/* Dropping withdraws every table, whoever owns it by now; only the comment must outlast that. */
static List *
plan_removal(PgSource *source, void *arg)
{
	List *leaves = repl_log_leaf_states(source, NIL);
	List *steps = NIL;

	foreach_item (LeafState, leaf, leaves)
	{
		const char *sql = leaf->restore_sql;

		if (!holds_full(leaf) || leaf->remembered_by_others)
			continue;
		if (leaf->published)
			sql = psprintf("%s; %s", sql, membership_sql(source, "DROP", list_make1(leaf)));
		steps = repl_pg_add_step(steps, sql, list_make1_oid(leaf->id));
	}
	return repl_pg_add_step(steps, drop_sql(source), NIL);
}

void
repl_log_drop_publication(PgSource *source)
{
	repl_pg_alter(source, plan_removal, NULL);
}

/* In the order in which they can safely be removed. */
List *
repl_log_objects(Source *source, List *feeds)
{
	PgSource *self = (PgSource *) source;
	const char *name = pstrdup(source->config.capture_name);
	List *leaves = repl_log_leaf_states(self, feeds);
	List *objects = repl_pg_add_object(
		NIL, "slot", name, psprintf("SELECT pg_drop_replication_slot(%s)", repl_log_literal(self)));

	objects = repl_pg_add_object(objects, "publication", name, drop_sql(self));
	foreach_item (LeafState, leaf, leaves)
		if (holds_full(leaf))
			objects =
				repl_pg_add_object(objects, "replica identity", leaf->name, leaf->restore_sql);
	return objects;
}
