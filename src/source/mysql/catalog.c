/*
 * catalog.c
 *	  Lists and describes the source's tables, and judges how one has changed.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "source/mysql/mysql_source.h"

#define CAPTURE_MARK STORED_VERSION "binlog"

MysqlTable *
repl_mysql_read_table(MysqlSource *source, TableName name, bool *denied)
{
	Link *control = repl_mysql_control(source);
	int error =
		repl_mysql_send(control, psprintf("SHOW CREATE TABLE %s", repl_mysql_quote_table(name)), 2);

	if (denied != NULL && (*denied = error == MYSQL_TABLE_DENIED))
		return NULL;
	if (error == MYSQL_NO_TABLE || error == MYSQL_NO_DATABASE)
		return NULL;
	if (error != 0)
		repl_mysql_fail(control);

	List *rows = repl_mysql_rows(control);

	if (rows == NIL)
		return NULL;

	MysqlTable *table = repl_mysql_parse_definition(name, ((char **) linitial(rows))[1]);

	table->omits_generated = source->is_mariadb && repl_mysql_major(control) >= 11;
	return table;
}

static char *
key_text(const MysqlTable *table)
{
	List *names = NIL;

	for (int i = 0; table != NULL && i < list_length(table->key); i++)
		names =
			lappend(names, repl_mysql_to_local(table->columns[list_nth_int(table->key, i)].name));
	return names == NIL ? NULL : repl_text_join(names, ", ", true);
}

List *
repl_mysql_browse(Source *source)
{
	MysqlSource *self = (MysqlSource *) source;
	List *listings = NIL;
	List *rows = repl_mysql_query(
		repl_mysql_control(self),
		"SELECT table_schema, table_name, LOWER(REPLACE(table_type, 'BASE ', '')),"
		" COALESCE(table_rows, -1), data_length FROM information_schema.tables WHERE table_schema"
		" NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys') ORDER BY 1, 2",
		5);

	foreach_item (char *, row, rows)
	{
		SourceListing *listing = palloc(sizeof(SourceListing));
		bool denied;

		*listing = (SourceListing){
			{repl_mysql_to_local(row[0]), repl_mysql_to_local(row[1])},
			repl_mysql_to_local(row[2]),
			strtoi64(row[3], NULL, 10),
			strtoi64(row[4], NULL, 10),
			key_text(repl_mysql_read_table(self, (TableName){row[0], row[1]}, &denied))};
		listings = lappend(listings, listing);
	}
	return listings;
}

/*
 * The query's rows whose first column is the schema.  The catalog may ignore case when we do not.
 */
static List *
rows_of_schema(MysqlSource *source, const char *query, const char *schema, int ncolumns)
{
	const char *name = repl_mysql_from_local(schema);
	List *rows = repl_mysql_query(repl_mysql_control(source),
								  psprintf("%s = %s", query, repl_mysql_literal(name)), ncolumns);
	List *matching = NIL;

	foreach_item (char *, row, rows)
		if (source->folds_names || strcmp(row[0], name) == 0)
			matching = lappend(matching, row);
	return matching;
}

bool
repl_mysql_has_schema(Source *source, const char *schema)
{
	return rows_of_schema((MysqlSource *) source,
						  "SELECT schema_name FROM information_schema.schemata WHERE schema_name",
						  schema, 1) != NIL;
}

static SourceTable *
describe_table(MysqlSource *source, const MysqlTable *table)
{
	return repl_description_parse(
		repl_mysql_document(table, repl_mysql_find_causes(source, table)));
}

List *
repl_mysql_describe(Source *source, List *names)
{
	MysqlSource *self = (MysqlSource *) source;
	List *descriptions = NIL;

	foreach_item (TableName, name, names)
	{
		MysqlTable *table = repl_mysql_read_table(self, repl_mysql_name_from_local(*name), NULL);

		if (table != NULL && table->oddity != NULL)
			ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
					errmsg("%s on server \"%s\" is a %s", repl_mysql_label_of(table->name),
						   source->config.server, table->oddity),
					errhint("Only plain tables can be replicated."));
		descriptions = lappend(descriptions, table == NULL ? NULL : describe_table(self, table));
	}
	return descriptions;
}

/* A survey may be of many tables, and keeps little of each. */
static List *
add_sighting(MysqlSource *source, List *sightings, TableName name)
{
	MemoryContext scratch = repl_context_create(CurrentMemoryContext, "replication sighting");
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	MysqlTable *table = repl_mysql_read_table(source, repl_mysql_name_from_local(name), NULL);
	SourceTable *now = table == NULL || table->oddity ? NULL : describe_table(source, table);

	MemoryContextSwitchTo(caller);
	if (now != NULL)
	{
		Sighting *sighting = palloc(sizeof(Sighting));

		*sighting = (Sighting){{pstrdup(name.schema), pstrdup(name.name)},
							   pstrdup(now->id),
							   pstrdup(now->fingerprint),
							   source->base.config.capture == CAPTURE_NONE ? NULL : CAPTURE_MARK,
							   .standalone = true};
		sightings = lappend(sightings, sighting);
	}
	MemoryContextDelete(scratch);
	return sightings;
}

List *
repl_mysql_survey(Source *source, List *schemas, List *feeds)
{
	MysqlSource *self = (MysqlSource *) source;
	List *sightings = NIL;

	foreach_item (char, schema, schemas)
	{
		List *rows = rows_of_schema(self,
									"SELECT table_schema, table_name FROM information_schema.tables"
									" WHERE table_type = 'BASE TABLE' AND table_schema",
									schema, 2);

		foreach_item (char *, row, rows)
			sightings =
				add_sighting(self, sightings, (TableName){schema, repl_mysql_to_local(row[1])});
	}

	int listed = list_length(sightings);

	foreach_item (Feed, feed, feeds)
	{
		bool is_listed = false;

		for (int i = 0; i < listed && !is_listed; i++)
			is_listed = strcmp(((Sighting *) list_nth(sightings, i))->id, feed->table->id) == 0;
		if (!is_listed)
			sightings =
				add_sighting(self, sightings, (TableName){feed->table->schema, feed->table->name});
	}
	return sightings;
}

static bool
same_column(const MysqlColumn *a, const MysqlColumn *b)
{
	return strcmp(a->name, b->name) == 0 && strcmp(a->type, b->type) == 0 &&
		   a->is_unsigned == b->is_unsigned && repl_text_equal(a->charset_name, b->charset_name);
}

static bool
same_causes(const List *a, const List *b)
{
	if (list_length(a) != list_length(b))
		return false;
	foreach_item (Cause, cause, a)
	{
		const Cause *other = list_nth(b, cause_index);

		if (cause->column != other->column || strcmp(cause->table.name, other->table.name) != 0 ||
			strcmp(cause->table.schema, other->table.schema) != 0)
			return false;
	}
	return true;
}

/*
 * Events name no columns, so only new ones at the end leave the old events readable, unless those
 * have a hidden column in that place.
 */
Drift
repl_mysql_drift(Source *source, SourceTable *before, SourceTable *after)
{
	const MysqlTable *was = repl_mysql_facts((MysqlSource *) source, before);
	const MysqlTable *is = repl_mysql_facts((MysqlSource *) source, after);

	if (is->ncolumns < was->ncolumns || !equal(was->key, is->key) ||
		!same_causes(was->causes, is->causes))
		return DRIFT_ROWS;
	for (int i = 0; i < is->ncolumns; i++)
	{
		const MysqlColumn *column = &is->columns[i];

		if (i < was->ncolumns ? !same_column(&was->columns[i], column)
							  : column->not_null || column->has_default || was->hides_columns ||
									is->hides_columns)
			return DRIFT_ROWS;
	}
	return is->ncolumns == was->ncolumns ? DRIFT_NONE : DRIFT_LAYOUT;
}
