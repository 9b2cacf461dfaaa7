/*
 * follow.c
 *	  Alters a table on the other side from the layout it was fed with to the next.
 *
 * The rules are those for a local target: columns are added, renamed and cast, and never dropped.
 * The RemoteColumns are renamed along, so they tell at each step which names are taken.
 */
#include "postgres.h"

#include "commands/defrem.h"

#include "target/postgres/remote.h"
#include "target/table/ddl/ddl.h"

typedef struct Migration
{
	PgSink *sink;
	const SinkTable *table;
	RemoteTable *remote;
	const Fitting *before;
	const Fitting *now;
	bool created;
	RemoteColumn **fed_before; /* per column of "before"; NULL if it is gone */
	int *formers;		   /* per column of "now", like the next; see repl_ddl_match_columns() */
	RemoteColumn **stored; /* where its values are; NULL if nowhere yet */
} Migration;

static bool
is_among(RemoteColumn **columns, int count, const RemoteColumn *column)
{
	for (int i = 0; i < count; i++)
		if (columns[i] == column)
			return true;
	return false;
}

static bool
is_fed(const Migration *migration, const RemoteColumn *column)
{
	return is_among(migration->stored, migration->now->layout.ncolumns, column);
}

static void
alter_table(const Migration *migration, const char *action)
{
	const char *statement = psprintf("ALTER TABLE %s %s", migration->remote->name, action);

	repl_remote_run(migration->sink, statement,
					psprintf("The source's table has changed. Run this there as the table's owner, "
							 "or make the role of the user mapping that: %s;",
							 statement));
}

static void
rename_column(const Migration *migration, RemoteColumn *column, const char *name)
{
	alter_table(migration, psprintf("RENAME COLUMN %s TO %s", repl_remote_quote(column->name),
									repl_remote_quote(name)));
	column->name = name;
}

static void
set_column_aside(const Migration *migration, RemoteColumn *column)
{
	const char *aside = makeObjectName(column->name, NULL, "old");

	for (int n = 2; repl_remote_find_column(migration->remote, aside) != NULL ||
					repl_layout_find(&migration->now->layout, aside) >= 0;
		 n++)
		aside = makeObjectName(column->name, NULL, psprintf("old%d", n));
	rename_column(migration, column, aside);
}

/* One that was added ahead of the source's migration holds nothing, or just its default. */
static bool
holds_data(const Migration *migration, const RemoteColumn *column)
{
	const char *name = repl_remote_quote(column->name);
	int telling = column->has_default ? 2 : 1;
	char *sql = psprintf("SELECT %s format('%%s', %s) FROM %s WHERE num_nonnulls(%s) > 0 LIMIT %d",
						 column->has_default ? "DISTINCT" : "", name, migration->remote->rows, name,
						 telling);

	return repl_remote_query(migration->sink, sql)->rows == telling;
}

static bool
may_take_over(const Migration *migration, int position, const RemoteColumn *column)
{
	bool renamed_by_user = migration->formers[position] >= 0 && migration->stored[position] == NULL;
	bool user_asked = strcmp(migration->before->fingerprint, migration->now->fingerprint) == 0;

	if (column->is_generated)
		return true;
	if (is_among(migration->fed_before, migration->before->layout.ncolumns, column))
		return false;
	if (renamed_by_user)
		return true;
	if (migration->created || migration->stored[position] != NULL)
		return false;
	return user_asked || !holds_data(migration, column);
}

/* Deals with each column that is not fed, and bears a name that the layout needs. */
static void
claim_names(Migration *migration)
{
	const Layout *layout = &migration->now->layout;

	for (int i = 0; i < layout->ncolumns; i++)
	{
		RemoteColumn *holder = repl_remote_find_column(migration->remote, layout->columns[i].name);

		if (holder == NULL || is_fed(migration, holder))
			continue;
		if (may_take_over(migration, i, holder))
			migration->stored[i] = holder;
		else
			set_column_aside(migration, holder);
	}
}

static void
rename_columns(const Migration *migration)
{
	const Layout *layout = &migration->now->layout;

	for (int pass = 0; pass < 2; pass++)
		for (int i = 0; i < layout->ncolumns; i++)
		{
			RemoteColumn *column = migration->stored[i];

			if (column != NULL && strcmp(column->name, layout->columns[i].name) != 0)
				rename_column(migration, column,
							  pass == 0 ? psprintf(PASSING_NAME, i) : layout->columns[i].name);
		}
}

static void
add_column(Migration *migration, int position)
{
	RemoteType type = migration->now->types[position];
	RemoteColumn *column = palloc0(sizeof(RemoteColumn));

	column->name = migration->now->layout.columns[position].name;
	alter_table(migration, psprintf("ADD COLUMN %s %s%s", repl_remote_quote(column->name),
									type.name, type.collation));
	migration->stored[position] = column;
	migration->remote->columns = lappend(migration->remote->columns, column);
}

/* A type other than the one we last fed is the user's choice, and stays. */
static bool
needs_new_type(const Migration *migration, int position)
{
	const LayoutColumn *column = &migration->now->layout.columns[position];
	int former = migration->formers[position];

	/* Of a column that the source has dropped since, we no longer know the type. */
	if (former < 0 ||
		(column->source_id != 0 &&
		 repl_description_position(migration->table->description, column->source_id) < 0))
		return false;

	RemoteType was = migration->before->types[former];
	RemoteType is = migration->now->types[position];

	return (strcmp(was.name, is.name) != 0 || strcmp(was.collation, is.collation) != 0) &&
		   strcmp(migration->stored[position]->type, was.name) == 0;
}

/* The cast leaves the modifier to the assignment after it, which refuses to cut a string. */
static ErrorData *
try_retype(const Migration *migration, int position, const char *by_way_of)
{
	const char *name = repl_remote_quote(migration->stored[position]->name);
	RemoteType type = migration->now->types[position];
	Answer *unsized = repl_remote_query(
		migration->sink, psprintf("SELECT format_type(coalesce(nullif(typbasetype, 0), oid), -1)"
								  " FROM pg_type WHERE oid = %s::regtype",
								  repl_pg_literal(type.name)));

	return repl_remote_try(migration->sink,
						   psprintf("ALTER TABLE %s ALTER COLUMN %s TYPE %s%s USING %s%s::%s",
									migration->remote->name, name, type.name, type.collation, name,
									by_way_of, repl_pg_text(unsized, 0, 0)));
}

/* Values that the new type cannot hold stay in a column of their own. */
static void
retype_column(Migration *migration, int position)
{
	ErrorData *error = try_retype(migration, position, "");

	if (error != NULL && error->sqlerrcode == ERRCODE_CANNOT_COERCE)
		error = try_retype(migration, position, "::text");
	if (error == NULL)
		return;
	if (!repl_error_is_about_data(error->sqlerrcode) &&
		error->sqlerrcode != ERRCODE_UNDEFINED_OBJECT)
	{
		error->hint =
			psprintf("Change column \"%s\" to type %s there, or keep its type with a cast "
					 "in a projection.",
					 migration->stored[position]->name, migration->now->types[position].name);
		ReThrowError(error);
	}
	set_column_aside(migration, migration->stored[position]);
	add_column(migration, position);
}

/* An identity fills itself, and cannot lose its NOT NULL. */
static void
allow_nulls(const Migration *migration, RemoteColumn *column)
{
	if (column->not_null && !column->is_identity)
		alter_table(migration,
					psprintf("ALTER COLUMN %s DROP NOT NULL", repl_remote_quote(column->name)));
	column->not_null = false;
}

static bool
keeps_key(const Migration *migration)
{
	const Layout *before = &migration->before->layout;
	const Layout *now = &migration->now->layout;

	for (int i = 0; i < now->nkeys; i++)
	{
		int former = migration->formers[now->keys[i]];

		if (former < 0 || !repl_layout_is_key(before, former) ||
			migration->fed_before[former] != migration->stored[now->keys[i]])
			return false;
	}
	return before->nkeys == now->nkeys;
}

/* The indexes still list their columns by the names of "before". */
static void
drop_former_key(const Migration *migration)
{
	const Layout *before = &migration->before->layout;
	List *names = repl_remote_key_names(before);

	foreach_item (RemoteIndex, index, migration->remote->indexes)
		if (index->constraint != NULL && index->is_unique &&
			repl_remote_same_names(index->columns, names))
			alter_table(migration, psprintf("DROP CONSTRAINT %s", index->constraint));
	for (int i = 0; i < before->nkeys; i++)
		if (migration->fed_before[before->keys[i]] != NULL)
			allow_nulls(migration, migration->fed_before[before->keys[i]]);
}

static void
match_columns(Migration *migration)
{
	const Layout *before = &migration->before->layout;
	const Layout *now = &migration->now->layout;

	migration->formers = repl_ddl_match_columns(before, now);
	migration->fed_before = palloc(before->ncolumns * sizeof(RemoteColumn *));
	migration->stored = palloc0(now->ncolumns * sizeof(RemoteColumn *));
	for (int i = 0; i < before->ncolumns; i++)
		migration->fed_before[i] =
			repl_remote_find_column(migration->remote, before->columns[i].name);
	for (int i = 0; i < now->ncolumns; i++)
		if (migration->formers[i] >= 0)
			migration->stored[i] = migration->fed_before[migration->formers[i]];
}

/* In a table of their own, users may have renamed a fed column that is gone, and must say. */
void
repl_remote_follow(PgSink *sink, const SinkTable *table, RemoteTable *remote, const Fitting *before,
				   const Fitting *now, bool created)
{
	Migration migration = {sink, table, remote, before, now, .created = created};

	match_columns(&migration);
	claim_names(&migration);
	rename_columns(&migration);
	for (int i = 0; i < now->layout.ncolumns; i++)
	{
		if (migration.stored[i] == NULL && (created || migration.formers[i] < 0))
			add_column(&migration, i);
		else if (migration.stored[i] != NULL && needs_new_type(&migration, i))
			retype_column(&migration, i);
	}
	if (created && !keeps_key(&migration))
		drop_former_key(&migration);
	for (int i = 0; i < before->layout.ncolumns; i++)
		if (migration.fed_before[i] != NULL && !is_fed(&migration, migration.fed_before[i]))
			allow_nulls(&migration, migration.fed_before[i]);
}
