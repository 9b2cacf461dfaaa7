/*
 * tables.c
 *	  The API's calls on datasets and tables.
 */
#include "postgres.h"

#include "support/support.h"
#include "target/bigquery/tables.h"

static Call
call_on(const BqTable *table, const char *verb)
{
	const Destination *destination = &table->destination;

	return (Call){.action = psprintf("%s table \"%s\"", verb, destination->text),
				  .path =
					  psprintf("datasets/%s/tables/%s", destination->dataset, destination->table)};
}

/* A dataset may be set to ignore case, and then two of our tables could meet in one. */
static void
check_kind(const BqTable *table)
{
	const char *kind = repl_json_member_text(table->resource, "type");
	const char *name =
		repl_json_member_text(repl_json_member(table->resource, "tableReference"), "tableId");

	if (kind != NULL && strcmp(kind, "TABLE") != 0)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" in BigQuery is not an ordinary table", table->destination.text),
				errhint("Give another name in target_table."));
	if (name != NULL && strcmp(name, table->destination.table) != 0)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
				errmsg("BigQuery has a table whose name differs from \"%s\" only in case",
					   table->destination.text),
				errhint("Give that name, or another, in target_table."));
}

static void
fetch(BqTable *table)
{
	Call call = call_on(table, "read");

	call.tolerated = 404;
	table->resource = repl_bq_call(table->client, call);
	check_kind(table);
}

BqTable
repl_bq_table_read(BqClient *client, const SinkTable *table)
{
	BqTable found = {.client = client, .destination = repl_bq_destination(&client->options, table)};

	fetch(&found);
	return found;
}

bool
repl_bq_table_has_rows(const BqTable *table)
{
	return repl_bq_number(table->resource, "numRows") > 0 ||
		   repl_json_is_object(repl_json_member(table->resource, "streamingBuffer"));
}

FieldPlan
repl_bq_table_plan(const BqTable *table, const Layout *layout)
{
	return repl_bq_plan_fields(layout, repl_json_member(table->resource, "schema"),
							   table->destination.text);
}

/* We look first, since an account may have the right to use a dataset but not to create one. */
static void
provide_dataset(BqClient *client, const Destination *destination)
{
	const char *location = client->options.location;
	const char *name = psprintf("%s.%s", destination->project, destination->dataset);
	Call read = {.action = psprintf("read dataset \"%s\"", name),
				 .path = psprintf("datasets/%s", destination->dataset),
				 .tolerated = 404};
	Call create = {
		.action = psprintf("create dataset \"%s\"", name), .path = "datasets", .tolerated = 409};

	if (repl_bq_call(client, read).length > 0)
		return;
	create.json = psprintf("{\"datasetReference\":{\"projectId\":\"%s\",\"datasetId\":\"%s\"}%s}",
						   destination->project, destination->dataset,
						   location != NULL ? psprintf(",\"location\":\"%s\"", location) : "");
	repl_bq_call(client, create);
}

void
repl_bq_table_create(BqTable *table, const Layout *layout)
{
	Call call = call_on(table, "create");

	provide_dataset(table->client, &table->destination);
	call.path = psprintf("datasets/%s/tables", table->destination.dataset);
	call.json =
		psprintf("{\"tableReference\":%s,\"schema\":%s}", repl_bq_reference(&table->destination),
				 repl_bq_table_plan(table, layout).schema);
	call.tolerated = 409;
	table->resource = repl_bq_call(table->client, call);
	if (!repl_bq_table_exists(table))
		fetch(table);
}

static void
patch(BqTable *table, const char *json, const char *etag)
{
	Call call = call_on(table, "change");

	call.method = "PATCH";
	call.json = json;
	call.etag = etag;
	table->resource = repl_bq_call(table->client, call);
}

/* A schema is replaced as a whole, so it must still be the one that we read. */
FieldPlan
repl_bq_table_extend(BqTable *table, const Layout *layout)
{
	/* A new one would look whole, and have only the changes from now on. */
	if (!repl_bq_table_exists(table))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("BigQuery table \"%s\" is gone", table->destination.text),
				errhint("Restore it and resume the flow; or remove the table from the flow and add "
						"it again, for a new load."));

	FieldPlan plan = repl_bq_table_plan(table, layout);

	if (plan.schema != NULL)
		patch(table, psprintf("{\"schema\":%s}", plan.schema),
			  repl_json_member_text(table->resource, "etag"));
	return plan;
}

void
repl_bq_table_set_label(BqTable *table, const char *key, const char *value)
{
	patch(table, psprintf("{\"labels\":{\"%s\":\"%s\"}}", key, value), NULL);
}
