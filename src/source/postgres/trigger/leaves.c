/*
 * leaves.c
 *	  Puts the flow's two triggers on each leaf, and takes them off again.
 *
 * They are on leaves, since a partition does not inherit a TRUNCATE trigger.  Each leaf has a
 * transaction of its own, so that we never hold one table's lock while we wait for another's.
 * Creating a trigger waits for the table's writers, and a transaction that it has logged is read
 * whole whenever it commits, so there is nobody else to wait out.
 */
#include "postgres.h"

#include "catalog/pg_trigger.h"
#include "utils/builtins.h"

#include "source/postgres/trigger/trigger.h"
#include "support/support.h"

#define ROW_TRIGGER_TYPE                                                                           \
	(TRIGGER_TYPE_ROW | TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE)

/* A leaf that the feeds want, or that has a trigger of ours. */
typedef struct TriggeredLeaf
{
	Oid id;
	const char *name; /* quoted and qualified */
	bool wanted;
	ImageForm needed_form;
	ImageForm form;
	bool is_captured;
	bool is_owned;
	const char *problem; /* why it cannot be captured, or NULL */
	const char *remedy;
} TriggeredLeaf;

typedef enum LeafField
{
	LEAF_ID,
	LEAF_NAME,
	LEAF_WANTED,
	LEAF_NEEDED_FORM,
	LEAF_FORM,
	LEAF_CAPTURED,
	LEAF_OWNED,
	LEAF_LOGGED
} LeafField;

static const char *
row_trigger(const PgSource *source)
{
	return source->base.config.capture_name;
}

static char *
truncate_trigger(const PgSource *source)
{
	return psprintf("%s_truncate", row_trigger(source));
}

/* What follows FROM, for the triggers "t" of the pg_class row "l" that are as we made them. */
static char *
working_triggers_sql(const PgSource *source)
{
	return psprintf("pg_trigger t WHERE t.tgrelid = l.oid AND l.relpersistence = 'p'"
					" AND (t.tgname, t.tgtype) IN ((%s, %d), (%s, %d)) AND t.tgfoid = ANY (%s)"
					" AND t.tgenabled = 'A' AND t.tgqual IS NULL AND t.tgattr = ''",
					repl_pg_literal(row_trigger(source)), ROW_TRIGGER_TYPE,
					repl_pg_literal(truncate_trigger(source)), TRIGGER_TYPE_TRUNCATE,
					repl_trigger_function_ids_sql(source));
}

/*
 * Disabling a trigger writes its row, and so does enabling it again.  The planner takes our
 * triggers for rare, and in a plain join would read them all for each table.
 */
char *
repl_trigger_mark_sql(Source *source)
{
	return psprintf("(SELECT CASE WHEN count(*) = 2 * cardinality(parts.leaves) THEN '1 ' ||"
					"   hashtextextended(concat(string_agg((t.oid, t.xmin)::text, ''"
					"     ORDER BY t.oid)), 0) END"
					" FROM pg_class l, LATERAL (SELECT t.oid, t.xmin FROM %s OFFSET 0) t"
					" WHERE l.oid = ANY (parts.leaves))",
					working_triggers_sql((PgSource *) source));
}

/* Text serves any column that may be added, so no change is lost while the trigger is replaced. */
static ImageForm
needed_form(const Source *source, const Feed *feed)
{
	if (feed->needs_backlog)
		return IMAGE_TRACED;
	for (int i = 0; i < feed->table->ncolumns; i++)
		if (!repl_pg_allows_binary(source, feed, i))
			return IMAGE_TEXT;
	return IMAGE_BINARY;
}

/* For the pg_class row "l". */
static char *
needed_form_sql(const PgSource *source, List *feeds)
{
	List *needing[IMAGE_FORMS] = {NIL};

	foreach_item (Feed, feed, feeds)
	{
		ImageForm form = needed_form(&source->base, feed);

		needing[form] = lappend(needing[form], feed);
	}
	return psprintf("CASE WHEN l.oid = ANY (%s) THEN %d WHEN l.oid = ANY (%s) THEN %d ELSE %d END",
					repl_pg_oid_array(repl_pg_leaf_ids(needing[IMAGE_TRACED])), IMAGE_TRACED,
					repl_pg_oid_array(repl_pg_leaf_ids(needing[IMAGE_TEXT])), IMAGE_TEXT,
					IMAGE_BINARY);
}

static char *
leaves_sql(const PgSource *source, List *feeds)
{
	const char *wanted = repl_pg_oid_array(repl_pg_leaf_ids(feeds));

	return psprintf(
		"SELECT l.oid, format('%%s.%%I', l.relnamespace::regnamespace, l.relname),"
		"   l.oid = ANY (%s), %s, (SELECT coalesce(max(array_position(%s, tgfoid) - 1), 0)"
		"     FROM pg_trigger WHERE tgrelid = l.oid),"
		"   (SELECT count(*) = 2 FROM %s), pg_has_role(l.relowner, 'USAGE'),"
		"   l.relkind = 'r' AND l.relpersistence = 'p' AND l.oid >= 16384"
		" FROM pg_class l WHERE l.oid IN (SELECT unnest(%s)"
		"   UNION SELECT tgrelid FROM pg_trigger WHERE tgname IN (%s, %s))"
		" ORDER BY l.oid",
		wanted, needed_form_sql(source, feeds), repl_trigger_function_ids_sql(source),
		working_triggers_sql(source), wanted, repl_pg_literal(row_trigger(source)),
		repl_pg_literal(truncate_trigger(source)));
}

static ImageForm
read_form(const Answer *answer, int row, LeafField field)
{
	return (ImageForm) ((uint64) repl_pg_integer(answer, row, field) % IMAGE_FORMS);
}

static TriggeredLeaf *
read_leaf(const Answer *answer, int row)
{
	TriggeredLeaf *leaf = palloc0(sizeof(TriggeredLeaf));

	leaf->id = (Oid) repl_pg_integer(answer, row, LEAF_ID);
	leaf->name = repl_pg_text(answer, row, LEAF_NAME);
	leaf->wanted = repl_pg_flag(answer, row, LEAF_WANTED);
	leaf->needed_form = read_form(answer, row, LEAF_NEEDED_FORM);
	leaf->form = read_form(answer, row, LEAF_FORM);
	leaf->is_captured = repl_pg_flag(answer, row, LEAF_CAPTURED);
	leaf->is_owned = repl_pg_flag(answer, row, LEAF_OWNED);
	if (!repl_pg_flag(answer, row, LEAF_LOGGED))
	{
		leaf->problem = "the table is unlogged, foreign or a system catalog, so its rows can "
						"change without firing a trigger";
		leaf->remedy = UNLOGGED_REMEDY;
	}
	else if (!leaf->is_owned)
	{
		leaf->problem = "the role of the user mapping does not own the table, so it cannot put "
						"triggers on it";
		leaf->remedy = "On the source, make that role a member of the table's owner.";
	}
	return leaf;
}

static List *
read_leaves(PgSource *source, List *feeds)
{
	Answer *answer = repl_pg_ask(source, leaves_sql(source, feeds));
	List *leaves = NIL;

	for (int row = 0; row < answer->rows; row++)
		leaves = lappend(leaves, read_leaf(answer, row));
	return leaves;
}

List *
repl_trigger_check_leaves(PgSource *source, List *feeds)
{
	List *leaves = feeds == NIL ? NIL : read_leaves(source, feeds);
	List *findings = NIL;

	foreach_item (TriggeredLeaf, leaf, leaves)
		if (leaf->wanted && leaf->problem != NULL)
			findings = repl_source_add_finding(findings, SEVERITY_ERROR, leaf->name, leaf->problem,
											   leaf->remedy);
	return findings;
}

/* A leaf never goes back to a cheaper form, since another feed may be the one that needs it. */
static char *
create_triggers_sql(const PgSource *source, const TriggeredLeaf *leaf)
{
	const char *rows = quote_identifier(row_trigger(source));
	const char *truncation = quote_identifier(truncate_trigger(source));
	const char *function = repl_trigger_function(source, Max(leaf->needed_form, leaf->form));

	return psprintf("CREATE OR REPLACE TRIGGER %s AFTER INSERT OR UPDATE OR DELETE ON %s"
					"   FOR EACH ROW EXECUTE FUNCTION %s;"
					" CREATE OR REPLACE TRIGGER %s AFTER TRUNCATE ON %s EXECUTE FUNCTION %s;"
					" ALTER TABLE ONLY %s ENABLE ALWAYS TRIGGER %s, ENABLE ALWAYS TRIGGER %s",
					rows, leaf->name, function, truncation, leaf->name, function, leaf->name, rows,
					truncation);
}

/*
 * DROP TRIGGER holds a weak lock while it waits for its strong one, so the application could lose
 * a deadlock.  The ALTER TABLE only takes the latter; LOCK would need rights that owners may lack.
 */
static char *
drop_triggers_sql(const PgSource *source, const TriggeredLeaf *leaf)
{
	return psprintf("ALTER TABLE IF EXISTS ONLY %s SET WITHOUT OIDS;"
					" DROP TRIGGER IF EXISTS %s ON %s; DROP TRIGGER IF EXISTS %s ON %s",
					leaf->name, quote_identifier(row_trigger(source)), leaf->name,
					quote_identifier(truncate_trigger(source)), leaf->name);
}

static List *
plan_capture(PgSource *source, void *feeds)
{
	List *leaves = read_leaves(source, feeds);
	List *steps = NIL;

	repl_trigger_ask(source, repl_trigger_state_sql(source));
	foreach_item (TriggeredLeaf, leaf, leaves)
	{
		if (!leaf->wanted || (leaf->is_captured && leaf->form >= leaf->needed_form))
			continue;
		if (leaf->problem != NULL)
			repl_pg_fail_to_capture(leaf->name, leaf->problem, leaf->remedy);
		steps = repl_pg_add_step(
			steps, repl_trigger_guarded_sql(source, create_triggers_sql(source, leaf)),
			list_make1_oid(leaf->id));
	}
	return steps;
}

void
repl_trigger_capture(Source *source, List *feeds)
{
	repl_pg_alter((PgSource *) source, plan_capture, feeds);
}

/* A table that has got another owner keeps its triggers until their functions are dropped. */
static List *
plan_release(PgSource *source, void *feeds)
{
	List *leaves = read_leaves(source, feeds);
	List *steps = NIL;

	foreach_item (TriggeredLeaf, leaf, leaves)
		if (!leaf->wanted && leaf->is_owned)
			steps =
				repl_pg_add_step(steps, drop_triggers_sql(source, leaf), list_make1_oid(leaf->id));
	return steps;
}

void
repl_trigger_release(Source *source, List *feeds)
{
	repl_pg_alter((PgSource *) source, plan_release, feeds);
}

static List *
plan_removal(PgSource *source, void *arg)
{
	return repl_pg_add_step(plan_release(source, NIL), repl_trigger_drop_own_schema_sql(source),
							NIL);
}

void
repl_trigger_uninstall(Source *source)
{
	repl_pg_alter((PgSource *) source, plan_removal, NULL);
}

static List *
plan_creation(PgSource *source, void *arg)
{
	return repl_pg_add_step(plan_removal(source, NULL), repl_trigger_create_schema_sql(source),
							NIL);
}

char *
repl_trigger_install(Source *source)
{
	repl_pg_alter((PgSource *) source, plan_creation, NULL);
	return repl_trigger_barrier(source);
}

/* Dropping the schema takes every trigger along, whatever its table is called by then. */
List *
repl_trigger_objects(Source *source, List *feeds)
{
	PgSource *self = (PgSource *) source;
	List *leaves = read_leaves(self, feeds);
	List *objects = repl_pg_add_object(NIL, "schema", pstrdup(source->config.capture_name),
									   repl_trigger_drop_schema_sql(self));

	foreach_item (TriggeredLeaf, leaf, leaves)
		objects = repl_pg_add_object(objects, "trigger", leaf->name, drop_triggers_sql(self, leaf));
	return objects;
}
