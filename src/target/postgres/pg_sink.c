/*
 * pg_sink.c
 *	  The sink's methods: placing tables, and telling which parcels are due.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "commands/defrem.h"

#include "source/postgres/pg_source.h"
#include "target/postgres/pg_sink.h"
#include "target/postgres/writer.h"
#include "target/table/ddl/ddl.h"

#define PARCEL_BYTES (16 * 1024 * 1024)
/* A stage has two of its own. */
#define MAX_COLUMNS (MaxHeapAttributeNumber - 2)

static void
close_sink(Sink *base)
{
	MemoryContextDelete(((PgSink *) base)->context);
}

static void
check_table(Sink *base, const SinkTable *table)
{
	const Layout *layout = table->layout;

	repl_target_check_schema(table->schema);
	repl_ddl_qualify(table->schema, table->name);
	repl_ddl_check_key(&(Target){.schema = table->schema, .name = table->name, .layout = layout});
	for (int i = 0; i < layout->ncolumns; i++)
		repl_ddl_quote(layout->columns[i].name);
	if (layout->ncolumns > MAX_COLUMNS)
		ereport(ERROR, errcode(ERRCODE_TOO_MANY_COLUMNS),
				errmsg("%s would have more than %d columns",
					   repl_remote_label((PgSink *) base, table), MAX_COLUMNS),
				errhint("Leave some out with exclude_columns."));
}

/* A table that we have fed gets the columns that it lacks. */
static Occupancy
look(Sink *base, const SinkTable *table)
{
	PgSink *sink = (PgSink *) base;
	RemoteTable *remote = repl_remote_inspect(sink, table);

	repl_remote_check_place(sink, table, remote);
	if (remote == NULL)
		return OCCUPANCY_ABSENT;
	if (repl_remote_position(sink, table, false) == NULL)
		repl_remote_check_columns(sink, table, remote);
	return repl_remote_query(sink, psprintf("SELECT FROM %s LIMIT 1", remote->rows))->rows > 0
			   ? OCCUPANCY_FILLED
			   : OCCUPANCY_EMPTY;
}

static void
prepare(Sink *base, const SinkTable *table)
{
	PgSink *sink = (PgSink *) base;
	RemoteTable *remote = repl_remote_inspect(sink, table);

	repl_remote_check_place(sink, table, remote);
	if (remote == NULL)
		repl_remote_prepare_schema(sink, table->schema);
	repl_remote_prepare_positions(sink, table);
	repl_remote_begin(sink);

	Position *stored = repl_remote_position(sink, table, true);
	Position position = stored != NULL ? *stored : (Position){.created = remote == NULL};

	remote = repl_remote_fit(sink, table, remote, &position);
	repl_remote_check_columns(sink, table, remote);
	repl_remote_commit(sink);
}

static Position *
require_position(PgSink *sink, const SinkTable *table, bool lock)
{
	Position *position = repl_remote_position(sink, table, lock);

	if (position == NULL)
		repl_remote_fail_gap(sink, table,
							 "It, or the record of its position, is gone or was replaced.");
	return position;
}

/* No reader has had a reason to look at a created table yet. */
static void
discard_load(Sink *base, const SinkTable *table)
{
	PgSink *sink = (PgSink *) base;
	Position *position = repl_remote_position(sink, table, false);
	RemoteTable *remote = repl_remote_inspect(sink, table);

	if (remote != NULL)
		repl_remote_query(
			sink,
			psprintf("%s %s", position != NULL && position->created ? "TRUNCATE" : "DELETE FROM",
					 remote->rows));
}

static void
complete_load(Sink *base, const SinkTable *table)
{
	PgSink *sink = (PgSink *) base;
	Position *position = require_position(sink, table, false);
	RemoteTable *remote = repl_remote_inspect(sink, table);

	if (remote == NULL)
		return;
	if (position->created)
		repl_remote_complete(sink, table, remote);
	if (remote->is_ours && (position->created || position->parcel == 0))
		repl_remote_query(sink, psprintf("ANALYZE %s", remote->name));
}

static void
require_parcel(const PgSink *sink, const SinkTable *table, const Position *position, int64 parcel)
{
	if (position->parcel < parcel)
		repl_remote_fail_gap(sink, table, "It lacks changes that it once had, as after a restore.");
}

static void
advance(PgSink *sink, const Parcel *parcel, Position *position, const char *signature)
{
	const SinkTable *table = parcel->table;

	require_parcel(sink, table, position, parcel->previous);
	position->parcel = parcel->number;
	if (strcmp(position->signature, signature) == 0)
		repl_remote_store_parcel(sink, table, parcel->number);
	else
	{
		repl_remote_writer_yield(sink, table->id);
		repl_remote_fit(sink, table, repl_remote_inspect(sink, table), position);
	}
}

/* The lock on the position also waits out a commit of ours whose outcome we have not heard. */
static bool
begin_parcel(Sink *base, const Parcel *parcel)
{
	PgSink *sink = (PgSink *) base;
	const char *signature = repl_remote_signature(parcel->table);

	repl_remote_begin(sink);

	Position *position = require_position(sink, parcel->table, !parcel->is_part);

	if (!parcel->is_part && position->parcel >= parcel->number)
		return false;
	if (!parcel->is_part)
		advance(sink, parcel, position, signature);
	repl_remote_writer_open(sink, parcel, position, signature);
	return true;
}

static void
commit(Sink *base)
{
	repl_remote_writers_finish((PgSink *) base);
	repl_remote_commit((PgSink *) base);
}

static void
begin_snapshot(Sink *base)
{
	repl_pg_query(repl_remote_reader((PgSink *) base), BEGIN_SNAPSHOT "; SELECT");
}

static void
end_snapshot(Sink *base)
{
	repl_pg_query(repl_remote_reader((PgSink *) base), "ROLLBACK");
}

static void
confirm(Sink *base, const SinkTable *table, int64 parcel)
{
	PgSink *sink = (PgSink *) base;

	require_parcel(sink, table, require_position(sink, table, false), parcel);
}

static bool
is_bound(Sink *base, const SinkTable *table)
{
	RemoteTable *remote = repl_remote_inspect((PgSink *) base, table);

	return remote != NULL && remote->foreign_keys != NIL;
}

static void
set_aside(Sink *base, const SinkTable *table)
{
	PgSink *sink = (PgSink *) base;
	RemoteTable *remote = repl_remote_inspect(sink, table);
	SinkTable aside = *table;

	if (remote == NULL)
		return;
	aside.name = makeObjectName(table->name, NULL, "dropped");
	for (int n = 2; repl_remote_inspect(sink, &aside) != NULL; n++)
		aside.name = makeObjectName(table->name, NULL, psprintf("dropped%d", n));
	repl_remote_query(sink, psprintf("CREATE TABLE %s AS SELECT * FROM %s",
									 repl_ddl_qualify(aside.schema, aside.name), remote->rows));
}

static void
forget(Sink *base)
{
	repl_remote_drop_positions((PgSink *) base);
}

static const SinkMethods methods = {
	.close = close_sink,
	.check_table = check_table,
	.look = look,
	.prepare = prepare,
	.discard_load = discard_load,
	.complete_load = complete_load,
	.begin_parcel = begin_parcel,
	.put = repl_remote_put,
	.end_parcel = repl_remote_end_parcel,
	.commit = commit,
	.begin_snapshot = begin_snapshot,
	.end_snapshot = end_snapshot,
	.scan = repl_remote_scan,
	.confirm = confirm,
	.remove_strays = repl_remote_remove_strays,
	.is_bound = is_bound,
	.set_aside = set_aside,
	.forget = forget,
};

Sink *
repl_pg_sink_open(const SinkConfig *config)
{
	PgSink *sink = palloc0(sizeof(PgSink));

	sink->base = (Sink){&methods, *config, .parcel_bytes = PARCEL_BYTES, .is_atomic = true,
						.ignores_old_rows = true};
	sink->context = CurrentMemoryContext;
	sink->endpoint = repl_pg_target_endpoint(config->server, config->user, config->flow);
	initStringInfo(&sink->deferred);
	return &sink->base;
}
