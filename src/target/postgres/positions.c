/*
 * positions.c
 *	  The table on the other side that says how far each of the flow's tables has come.
 *
 * It is named after the flow's key.  So is its schema, unless we may not create one: then it stands
 * beside the first target.  A row names its target by regclass, which survives a dump and a rename,
 * and does not fit a table that was dropped and created again.
 */
#include "postgres.h"

#include "target/postgres/remote.h"
#include "target/table/ddl/ddl.h"

static char *
own_name(const PgSink *sink)
{
	return psprintf("replication_%s", sink->base.config.flow_key);
}

static char *
target_sql(const SinkTable *table)
{
	return psprintf("to_regclass(%s)",
					repl_pg_literal(repl_ddl_qualify(table->schema, table->name)));
}

/* Anybody may give a table that name, so it counts only if its owner could be trusted with ours. */
bool
repl_remote_has_positions(PgSink *sink)
{
	if (sink->positions != NULL)
		return true;

	Answer *answer = repl_remote_query(
		sink, psprintf("SELECT oid::regclass FROM pg_class WHERE relname = %s AND relkind = 'r'"
					   " AND relpersistence = 'p' AND pg_has_role(relowner, 'USAGE')"
					   " ORDER BY oid LIMIT 1",
					   repl_pg_literal(own_name(sink))));

	if (answer->rows > 0)
		sink->positions = MemoryContextStrdup(sink->context, repl_pg_text(answer, 0, 0));
	return answer->rows > 0;
}

static void
create_positions(PgSink *sink, const SinkTable *table)
{
	Answer *answer =
		repl_remote_query(sink, "SELECT has_database_privilege(current_database(), 'CREATE')");
	const char *schema = repl_pg_flag(answer, 0, 0) ? own_name(sink) : table->schema;
	const char *name = repl_ddl_qualify(schema, own_name(sink));
	const char *comment =
		psprintf("How far flow \"%s\" has written to this database.", sink->base.config.flow);

	if (schema != table->schema)
		repl_remote_defer(sink, psprintf("CREATE SCHEMA %s", schema));
	repl_remote_query(sink,
					  psprintf("CREATE TABLE %s (id int PRIMARY KEY, target regclass NOT NULL,"
							   " parcel bigint NOT NULL,"
							   " created boolean NOT NULL, signature text NOT NULL,"
							   " fitting text NOT NULL); COMMENT ON TABLE %s IS %s",
							   name, name, repl_pg_literal(comment)));
}

void
repl_remote_prepare_positions(PgSink *sink, const SinkTable *table)
{
	if (repl_remote_has_positions(sink))
		return;
	repl_remote_begin(sink);
	repl_remote_query(sink, psprintf("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))",
									 repl_pg_literal(own_name(sink))));
	if (!repl_remote_has_positions(sink))
		create_positions(sink, table);
	repl_remote_commit(sink);
	repl_remote_has_positions(sink);
}

static void
suspect_restore(void *arg)
{
	if (geterrcode() == ERRCODE_UNDEFINED_TABLE || geterrcode() == ERRCODE_UNDEFINED_SCHEMA)
		errcode(ERRCODE_REPL_GAP);
}

Position *
repl_remote_position(PgSink *sink, const SinkTable *table, bool lock)
{
	ErrorContextCallback frame = {error_context_stack, suspect_restore, NULL};

	if (!repl_remote_has_positions(sink))
		return NULL;
	error_context_stack = &frame;

	Answer *answer = repl_remote_query(
		sink, psprintf("SELECT parcel, created, signature, fitting FROM %s"
					   " WHERE id = %d AND target = %s%s",
					   sink->positions, table->id, target_sql(table), lock ? " FOR UPDATE" : ""));

	error_context_stack = frame.previous;
	if (answer->rows == 0)
		return NULL;

	Position *position = palloc(sizeof(Position));

	*position = (Position){repl_pg_integer(answer, 0, 0), repl_pg_flag(answer, 0, 1),
						   repl_pg_text(answer, 0, 2), repl_pg_text(answer, 0, 3)};
	return position;
}

void
repl_remote_store_position(PgSink *sink, const SinkTable *table, const Position *position)
{
	repl_remote_defer(
		sink, psprintf("DELETE FROM %s WHERE id = %d;"
					   " INSERT INTO %s VALUES (%d, %s, " INT64_FORMAT ", '%s', %s, %s)",
					   sink->positions, table->id, sink->positions, table->id, target_sql(table),
					   position->parcel, position->created ? "t" : "f",
					   repl_pg_literal(position->signature), repl_pg_literal(position->fitting)));
}

void
repl_remote_store_parcel(PgSink *sink, const SinkTable *table, int64 parcel)
{
	repl_remote_defer(sink, psprintf("UPDATE %s SET parcel = " INT64_FORMAT " WHERE id = %d",
									 sink->positions, parcel, table->id));
}

void
repl_remote_drop_positions(PgSink *sink)
{
	if (!repl_remote_has_positions(sink))
		return;
	repl_remote_query(sink, psprintf("DROP TABLE %s; DROP SCHEMA IF EXISTS %s", sink->positions,
									 repl_remote_quote(own_name(sink))));
	sink->positions = NULL;
}
