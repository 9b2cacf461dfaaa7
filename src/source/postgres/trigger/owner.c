/*
 * owner.c
 *	  Keeps the flow away from a schema that has the name of its own, but belongs to another role.
 *
 * Whoever owns the schema decides what code our statements and the application's writes run.  So
 * the owner must be a role that could act as ours anyway.  A lock on one of the schema's tables
 * keeps it from being dropped between that check and the statements that rely on it.
 */
#include "postgres.h"

#include "source/postgres/trigger/trigger.h"

#define IS_TRUSTED "pg_has_role(nspowner, current_user, 'MEMBER')"

static char *
namesake_sql(const PgSource *source)
{
	return psprintf("pg_namespace WHERE nspname = %s",
					repl_pg_literal(source->base.config.capture_name));
}

char *
repl_trigger_own_schema_sql(const PgSource *source)
{
	return psprintf("(SELECT oid FROM %s AND " IS_TRUSTED ")", namesake_sql(source));
}

/* A block of PL/pgSQL. */
static char *
refusal(const PgSource *source)
{
	return psprintf(
		"DECLARE stranger regrole := (SELECT nspowner FROM %s AND NOT " IS_TRUSTED ");"
		" BEGIN IF stranger IS NOT NULL THEN RAISE object_not_in_prerequisite_state USING"
		"   MESSAGE = format('schema %%s belongs to role %%s, not to the role of the user mapping',"
		"     %s, stranger),"
		"   HINT = 'If the mapping had that role before, give the schema and all in it to the new"
		" one, and call resume_flow. Otherwise call stop_flow and start_flow, which take another"
		" name.'; END IF; END",
		namesake_sql(source), repl_pg_literal(repl_trigger_schema(source)));
}

char *
repl_trigger_vacancy_sql(const PgSource *source)
{
	return psprintf("DO %s", repl_pg_literal(refusal(source)));
}

char *
repl_trigger_guarded_sql(const PgSource *source, const char *sql)
{
	char *body = psprintf("BEGIN %1$s; LOCK TABLE %2$s.state IN ACCESS SHARE MODE; %1$s; END",
						  refusal(source), repl_trigger_schema(source));

	return psprintf("DO %s; %s", repl_pg_literal(body), sql);
}

char *
repl_trigger_drop_own_schema_sql(const PgSource *source)
{
	char *body =
		psprintf("BEGIN IF %s IS NOT NULL THEN %s; END IF; END",
				 repl_trigger_own_schema_sql(source), repl_trigger_drop_schema_sql(source));

	return psprintf("DO %s", repl_pg_literal(body));
}
