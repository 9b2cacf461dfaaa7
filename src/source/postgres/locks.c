/*
 * locks.c
 *	  Alters the source, and waits for its transactions, without holding up its application.
 *
 * A statement that waits for a lock makes every later one queue behind it.  So we ask for locks
 * only briefly and pause between attempts, and we wait for transactions by looking at pg_locks.
 * Where transactions always overlap, an attempt must outlast one of them, so it may take longer if
 * those that blocked the last one have all ended.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "source/postgres/pg_source.h"
#include "support/support.h"

#define LOCK_TIMEOUT_MS 100
/* Below the default of deadlock_timeout, so that we give up before the application is made to. */
#define LONGEST_LOCK_TIMEOUT_MS 800
#define ATTEMPT_PAUSE_MS 250
#define LONGEST_ATTEMPT_PAUSE_MS 2000
#define POLL_PAUSE_MS 5
#define LONGEST_POLL_PAUSE_MS 250
/* The advisory lock that flows take turns by; "repl" in ASCII. */
#define TURN_KEY "1919250540, 1"
#define TAKE_TURN_SQL "SELECT pg_try_advisory_lock(" TURN_KEY ")"

void
repl_pg_report_wait(PgSource *source, const char *blocker)
{
	if (source->base.config.on_wait != NULL && (blocker != NULL || source->waiting))
		source->base.config.on_wait(blocker);
	source->waiting = blocker != NULL;
}

/* The holder's query is left out, since it may contain secrets. */
char *
repl_pg_lock_holder(PgSource *source, const char *condition)
{
	Answer *answer = repl_pg_ask(
		source,
		psprintf("SELECT CASE WHEN l.pid IS NOT NULL"
				 "   THEN concat('process ', l.pid, ' of user ' || quote_ident(a.usename),"
				 "     ' (' || coalesce(nullif(a.application_name, ''), a.backend_type) || ')')"
				 "   ELSE concat('prepared transaction ', (SELECT quote_literal(p.gid)"
				 "     FROM pg_prepared_xacts p JOIN pg_locks x ON x.transactionid = p.transaction"
				 "     WHERE x.virtualtransaction = l.virtualtransaction LIMIT 1)) END"
				 "   || coalesce(', which holds a lock on ' || l.relation::regclass, '')"
				 " FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)"
				 " WHERE l.granted AND l.pid IS DISTINCT FROM pg_backend_pid() AND %s"
				 " ORDER BY a.xact_start NULLS FIRST LIMIT 1",
				 condition));

	return answer->rows == 0 ? NULL : repl_pg_text(answer, 0, 0);
}

static char *
on_tables_sql(List *tables)
{
	return psprintf("l.relation = ANY (%s) AND l.locktype = 'relation' AND l.database ="
					" (SELECT oid FROM pg_database WHERE datname = current_database())",
					repl_pg_oid_array(tables));
}

void
repl_pg_keep_trying(PgSource *source, Attempt attempt, void *arg, bool takes_locks)
{
	MemoryContext scratch = repl_context_create(CurrentMemoryContext, "replication attempt");
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	long pause = takes_locks ? ATTEMPT_PAUSE_MS : POLL_PAUSE_MS;
	long longest = takes_locks ? LONGEST_ATTEMPT_PAUSE_MS : LONGEST_POLL_PAUSE_MS;
	const char *blocker;

	while ((blocker = attempt(source, arg)) != NULL)
	{
		/* On a busy source there is always somebody to wait for, for a moment. */
		if (pause >= LONGEST_POLL_PAUSE_MS)
			repl_pg_report_wait(source, blocker);
		repl_source_sleep(pause);
		pause = Min(pause * 2, longest);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	repl_pg_report_wait(source, NULL);
}

List *
repl_pg_add_step(List *steps, const char *sql, List *tables)
{
	Step *step = palloc(sizeof(Step));

	*step = (Step){sql, tables};
	return lappend(steps, step);
}

/* A table that was renamed or dropped since the plan has its new state in the next one. */
static bool
is_worth_another_attempt(int code)
{
	return code == ERRCODE_LOCK_NOT_AVAILABLE || code == ERRCODE_T_R_DEADLOCK_DETECTED ||
		   code == ERRCODE_UNDEFINED_TABLE;
}

/* Takes the steps in one round trip and ends our turn.  Returns the step that was blocked. */
static const Step *
take_steps(Connection *control, List *steps, int timeout_ms)
{
	StringInfoData script;
	PGresult *result;
	int taken = 0;
	bool blocked = false;

	initStringInfo(&script);
	foreach_item (Step, step, steps)
		appendStringInfo(&script, "BEGIN; SET LOCAL lock_timeout = %d; %s; COMMIT; ", timeout_ms,
						 step->sql);
	appendStringInfoString(&script, "SELECT pg_advisory_unlock(" TURN_KEY ")");

	repl_pg_send(control, script.data);
	while ((result = repl_pg_next_result(control)) != NULL)
	{
		if (is_worth_another_attempt(repl_pg_error_code(result)) && taken < list_length(steps))
			blocked = true;
		else if (PQresultStatus(result) == PGRES_COMMAND_OK)
			taken += !blocked && strcmp(PQcmdStatus(result), "COMMIT") == 0;
		else if (PQresultStatus(result) != PGRES_TUPLES_OK)
			repl_pg_fail(control, result);
	}
	if (!blocked)
		return NULL;
	repl_pg_query(control, "ROLLBACK; SELECT pg_advisory_unlock(" TURN_KEY ")");
	return list_nth(steps, taken);
}

static const char *
take_turn(PgSource *source, void *arg)
{
	Answer *answer = repl_pg_ask(source, TAKE_TURN_SQL);

	return repl_pg_flag(answer, 0, 0) ? NULL : "another flow that is altering the source";
}

typedef struct Alteration
{
	Planner plan;
	void *arg;
	int timeout_ms;
	StringInfoData holders; /* an array of the virtual transactions after the last attempt */
} Alteration;

/* The turn is nearly always free, so we ask for it along with the plan's first query. */
static List *
plan_in_turn(PgSource *source, const Alteration *alteration)
{
	Question *turn = repl_pg_pose(source, TAKE_TURN_SQL);
	List *steps = alteration->plan(source, alteration->arg);

	if (repl_pg_flag(repl_pg_hear(source, turn), 0, 0))
		return steps;
	repl_pg_keep_trying(source, take_turn, NULL, false);
	return alteration->plan(source, alteration->arg);
}

/* Waiting longer for a long transaction would only hold up the application. */
static void
adapt_timeout(PgSource *source, Alteration *alteration, List *tables)
{
	Answer *answer = repl_pg_ask(
		source,
		psprintf("SELECT array_agg(DISTINCT l.virtualtransaction),"
				 " count(*) > 0 AND NOT bool_or(l.virtualtransaction = ANY (%s))"
				 " FROM pg_locks l WHERE l.granted AND %s",
				 repl_pg_literal(alteration->holders.len > 0 ? alteration->holders.data : "{}"),
				 on_tables_sql(tables)));
	const char *holders = repl_pg_optional(answer, 0, 0);
	bool are_short = alteration->holders.len > 0 && repl_pg_flag(answer, 0, 1);

	if (are_short && alteration->timeout_ms < LONGEST_LOCK_TIMEOUT_MS)
		alteration->timeout_ms *= 2;
	else
		alteration->timeout_ms = LOCK_TIMEOUT_MS;
	repl_text_set(&alteration->holders, holders != NULL ? holders : "");
}

static const char *
attempt_alteration(PgSource *source, void *arg)
{
	Alteration *alteration = arg;
	List *steps = plan_in_turn(source, alteration);
	const Step *blocked = take_steps(source->control, steps, alteration->timeout_ms);

	if (blocked == NULL)
		return NULL;
	adapt_timeout(source, alteration, blocked->tables);

	const char *holder = repl_pg_lock_holder(source, on_tables_sql(blocked->tables));

	return holder != NULL ? holder : "another session's lock";
}

void
repl_pg_alter(PgSource *source, Planner plan, void *arg)
{
	Alteration alteration = {plan, arg, .timeout_ms = LOCK_TIMEOUT_MS};

	initStringInfo(&alteration.holders);
	repl_pg_keep_trying(source, attempt_alteration, &alteration, true);
}

static const char *
find_holder(PgSource *source, void *condition)
{
	return repl_pg_lock_holder(source, condition);
}

char *
repl_pg_writes_sql(List *tables)
{
	return psprintf("%s AND l.mode IN ('RowExclusiveLock', 'AccessExclusiveLock')",
					on_tables_sql(tables));
}

/* A transaction keeps its virtual id when it is prepared, and its locks until it is visible. */
void
repl_pg_wait_out_writers(PgSource *source, List *tables)
{
	char *writes = repl_pg_writes_sql(tables);
	Answer *answer = repl_pg_ask(source, psprintf("SELECT array_agg(DISTINCT l.virtualtransaction)"
												  " FROM pg_locks l WHERE l.granted AND %s",
												  writes));
	const char *writers = repl_pg_optional(answer, 0, 0);

	if (writers != NULL)
		repl_pg_keep_trying(
			source, find_holder,
			psprintf("%s AND l.virtualtransaction = ANY (%s)", writes, repl_pg_literal(writers)),
			false);
}
