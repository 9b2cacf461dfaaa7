/*
 * define.c
 *	  Creates tables on the other side, and remembers there which layout each was fitted to.
 *
 * As here, a created table has nothing that could refuse a row the source holds, but for its key.
 * What it lacks follows from the layout and the catalog, so work that was cut short is found again.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/builtins.h"

#include "source/document.h"
#include "target/postgres/remote.h"
#include "target/table/ddl/ddl.h"

char *
repl_remote_signature(const SinkTable *table)
{
	const Layout *layout = table->layout;
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfoString(&text, table->description->fingerprint);
	for (int i = 0; i < layout->ncolumns; i++)
		appendStringInfo(&text, " %s %d %u %d", quote_identifier(layout->columns[i].name),
						 layout->columns[i].source_id, layout->columns[i].type,
						 layout->columns[i].typmod);
	for (int i = 0; i < layout->nkeys; i++)
		appendStringInfo(&text, " %d", layout->keys[i]);
	return psprintf(UINT64_FORMAT, hash_bytes_extended((unsigned char *) text.data, text.len, 0));
}

static char *
write_fitting(const Fitting *fitting)
{
	const Layout *layout = &fitting->layout;
	List *columns = NIL;
	List *members = NIL;

	for (int i = 0; i < layout->ncolumns; i++)
		columns = lappend(
			columns,
			psprintf("{\"name\": %s, \"id\": %d, \"type\": %s, \"collation\": %s, \"key\": %s}",
					 repl_document_quote(layout->columns[i].name), layout->columns[i].source_id,
					 repl_document_quote(fitting->types[i].name),
					 repl_document_quote(fitting->types[i].collation),
					 repl_layout_is_key(layout, i) ? "true" : "false"));
	foreach_item (TypeMember, known, fitting->members)
		members =
			lappend(members, psprintf("{\"type\": %s, \"id\": " INT64_FORMAT ", \"name\": %s}",
									  repl_document_quote(known->type), known->member.id,
									  repl_document_quote(known->member.name)));
	return psprintf("{\"version\": 1, \"source\": %s, \"fingerprint\": %s,"
					" \"columns\": [%s], \"members\": [%s]}",
					repl_document_quote(fitting->source_id),
					repl_document_quote(fitting->fingerprint),

					repl_text_join(columns, ", ", false), repl_text_join(members, ", ", false));
}

static void
read_columns(Fitting *fitting, List *objects, bool same_source)
{
	Layout *layout = &fitting->layout;

	layout->ncolumns = list_length(objects);
	layout->columns = palloc0(layout->ncolumns * sizeof(LayoutColumn));
	layout->keys = palloc(layout->ncolumns * sizeof(int));
	fitting->types = palloc(layout->ncolumns * sizeof(RemoteType));
	for (int i = 0; i < layout->ncolumns; i++)
	{
		JsonbContainer *object = list_nth(objects, i);

		layout->columns[i].name = repl_document_text(object, "name");
		layout->columns[i].source_id = same_source ? (int) repl_document_integer(object, "id") : 0;
		fitting->types[i] = (RemoteType){repl_document_text(object, "type"),
										 repl_document_text(object, "collation")};
		if (repl_document_flag(object, "key"))
			layout->keys[layout->nkeys++] = i;
	}
}

/* Ids mean nothing if the source's table has been replaced since. */
static Fitting
read_fitting(const SinkTable *table, const char *document)
{
	JsonbContainer *root = &repl_document_parse(document)->root;
	Fitting fitting = {.source_id = repl_document_text(root, "source"),
					   .fingerprint = repl_document_text(root, "fingerprint")};
	bool same_source = strcmp(fitting.source_id, table->description->id) == 0;
	List *members = same_source ? repl_document_objects(root, "members") : NIL;

	read_columns(&fitting, repl_document_objects(root, "columns"), same_source);
	foreach_item (JsonbContainer, object, members)
	{
		TypeMember *known = palloc(sizeof(TypeMember));

		*known =
			(TypeMember){repl_document_text(object, "type"),
						 {repl_document_integer(object, "id"), repl_document_text(object, "name")}};
		fitting.members = lappend(fitting.members, known);
	}
	return fitting;
}

static Fitting
plan_fitting(TypeSearch search)
{
	const SinkTable *table = search.table;
	Fitting fitting = {table->description->id, table->description->fingerprint, *table->layout,
					   .types = palloc(table->layout->ncolumns * sizeof(RemoteType))};

	for (int i = 0; i < table->layout->ncolumns; i++)
		fitting.types[i] = repl_remote_resolve_type(&search, &table->layout->columns[i]);
	fitting.members = search.found;
	return fitting;
}

static void
create_table(PgSink *sink, const SinkTable *table, const Fitting *fitting)
{
	const Layout *layout = table->layout;
	List *definitions = NIL;

	for (int i = 0; i < layout->ncolumns; i++)
	{
		bool not_null = repl_layout_is_key(layout, i);

		definitions =
			lappend(definitions, psprintf("%s %s%s%s", repl_remote_quote(layout->columns[i].name),
										  fitting->types[i].name, fitting->types[i].collation,
										  not_null ? " NOT NULL" : ""));
	}
	repl_remote_query(sink,
					  psprintf("CREATE TABLE %s (%s)", repl_ddl_qualify(table->schema, table->name),
							   repl_text_join(definitions, ", ", false)));
}

RemoteTable *
repl_remote_fit(PgSink *sink, const SinkTable *table, RemoteTable *remote, Position *position)
{
	bool is_known = position->fitting != NULL;
	Fitting before = is_known ? read_fitting(table, position->fitting) : (Fitting){0};
	Fitting now =
		plan_fitting((TypeSearch){sink, table, position->created, .former = before.members});

	if (remote == NULL)
		create_table(sink, table, &now);
	else if (is_known)
		repl_remote_follow(sink, table, remote, &before, &now, position->created);
	position->signature = repl_remote_signature(table);
	position->fitting = write_fitting(&now);
	repl_remote_store_position(sink, table, position);
	return repl_remote_inspect(sink, table);
}

static bool
has_index(const RemoteTable *remote, const char *method, const List *names)
{
	foreach_item (RemoteIndex, index, remote->indexes)
		if (strcmp(index->method, method) == 0 &&
			strcmp(repl_remote_quote_all(index->columns), repl_remote_quote_all(names)) == 0)
			return true;
	return false;
}

/* An index that the other side has no method or operator class for is left out. */
static void
build_index(PgSink *sink, RemoteTable *remote, const char *method, List *names)
{
	if (has_index(remote, method, names))
		return;
	repl_remote_begin(sink);

	ErrorData *error =
		repl_remote_try(sink, psprintf("CREATE INDEX ON %s USING %s (%s)", remote->name,
									   repl_remote_quote(method), repl_remote_quote_all(names)));
	RemoteIndex *index = palloc(sizeof(RemoteIndex));

	if (error != NULL && error->sqlerrcode != ERRCODE_UNDEFINED_OBJECT &&
		error->sqlerrcode != ERRCODE_UNDEFINED_FUNCTION &&
		error->sqlerrcode != ERRCODE_FEATURE_NOT_SUPPORTED)
		ReThrowError(error);
	repl_remote_commit(sink);
	*index = (RemoteIndex){.method = method, .columns = names};
	remote->indexes = lappend(remote->indexes, index);
}

static void
build_key(PgSink *sink, RemoteTable *remote, List *names)
{
	RemoteIndex *key = palloc(sizeof(RemoteIndex));
	bool has_primary_key = false;

	foreach_item (RemoteIndex, index, remote->indexes)
		has_primary_key |= index->is_primary;
	repl_remote_run(
		sink,
		psprintf("ALTER TABLE %s ADD %s (%s)", remote->name,
				 has_primary_key ? "UNIQUE" : "PRIMARY KEY", repl_remote_quote_all(names)),
		"The key must be unique and never null. Change key or projection with alter_table.");
	*key = (RemoteIndex){.method = "btree", .columns = names};
	remote->indexes = lappend(remote->indexes, key);
}

void
repl_remote_complete(PgSink *sink, const SinkTable *table, RemoteTable *remote)
{
	const Layout *layout = table->layout;

	if (layout->nkeys > 0 && !repl_remote_guards_key(remote, layout))
		build_key(sink, remote, repl_remote_key_names(layout));
	foreach_item (LayoutIndex, index, layout->indexes)
	{
		List *names = NIL;

		for (int i = 0; i < list_length(index->columns); i++)
			names = lappend(names, (char *) layout->columns[list_nth_int(index->columns, i)].name);
		build_index(sink, remote, index->method, names);
	}
}
