/*
 * envelope.c
 *	  Debezium's envelope: the row before and after, the source, and the schema of it all.
 *
 * Our sequence number stands where Debezium has the LSN, since consumers order changes by that.
 */
#include "postgres.h"

#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#include "support/support.h"
#include "target/kafka/debezium/envelope.h"
#include "target/kafka/debezium/fields.h"
#include "target/kafka/names.h"

/* The release whose format this is. */
#define DEBEZIUM_VERSION "2.7.0.Final"

/* clang-format off */
static const char envelope_members[] =
	"{\"type\":\"struct\",\"fields\":["
		MEMBER("version", "string", false) ","
		MEMBER("connector", "string", false) ","
		MEMBER("name", "string", false) ","
		MEMBER("ts_ms", "int64", false) ","
		"{\"type\":\"string\",\"optional\":true,\"name\":\"io.debezium.data.Enum\",\"version\":1,"
			"\"parameters\":{\"allowed\":\"true,last,false,incremental\"},"
			"\"default\":\"false\",\"field\":\"snapshot\"},"
		MEMBER("db", "string", false) ","
		MEMBER("sequence", "string", true) ","
		MEMBER("ts_us", "int64", true) ","
		MEMBER("ts_ns", "int64", true) ","
		MEMBER("schema", "string", false) ","
		MEMBER("table", "string", false) ","
		MEMBER("txId", "int64", true) ","
		MEMBER("lsn", "int64", true) ","
		MEMBER("xmin", "int64", true)
	"],\"optional\":false,\"name\":\"io.debezium.connector.postgresql.Source\",\"field\":\"source\"},"
	"{\"type\":\"struct\",\"fields\":["
		MEMBER("id", "string", false) ","
		MEMBER("total_order", "int64", false) ","
		MEMBER("data_collection_order", "int64", false)
	"],\"optional\":true,\"name\":\"event.block\",\"version\":1,\"field\":\"transaction\"},"
	MEMBER("op", "string", false) ","
	MEMBER("ts_ms", "int64", true) ","
	MEMBER("ts_us", "int64", true) ","
	MEMBER("ts_ns", "int64", true);
/* clang-format on */

struct Debezium
{
	const Layout *layout;
	DebeziumField *fields;
	bool with_schemas;
	bool is_snapshot;

	/* Text that is the same in each message. */
	StringInfoData key_schema;
	StringInfoData value_schema;
	StringInfoData origin; /* the members of "source" that name it */
	StringInfoData now;
};

static void
write_text(const char *text, StringInfo out)
{
	repl_json_write_string(repl_utf8(text, (int) strlen(text)), out);
}

static void
write_times(TimestampTz time, StringInfo out)
{
	int64 microseconds = time + UNIX_EPOCH_MICROSECONDS;

	repl_append_literal(out, "\"ts_ms\":");
	repl_debezium_write_integer(microseconds / 1000, out);
	repl_append_literal(out, ",\"ts_us\":");
	repl_debezium_write_integer(microseconds, out);
	repl_append_literal(out, ",\"ts_ns\":");
	repl_debezium_write_integer(microseconds * 1000, out);
}

/* Of the columns at "positions", or of all if that is NULL. */
static void
describe_fields(const Debezium *plan, const int *positions, int count, StringInfo out)
{
	appendStringInfoString(out, "{\"type\":\"struct\",\"fields\":[");
	for (int i = 0; i < count; i++)
	{
		int column = positions != NULL ? positions[i] : i;
		bool optional = !repl_layout_is_key(plan->layout, column) || plan->layout->nkeys == 0 ||
						plan->layout->key_may_be_null;

		if (i > 0)
			appendStringInfoChar(out, ',');
		repl_debezium_describe_field(&plan->fields[column], optional, out);
	}
	appendStringInfoChar(out, ']');
}

static void
plan_schemas(Debezium *plan, const char *topic)
{
	StringInfo key = &plan->key_schema;
	StringInfo value = &plan->value_schema;

	appendStringInfoString(key, "{\"schema\":");
	describe_fields(plan, plan->layout->keys, plan->layout->nkeys, key);
	appendStringInfo(key, ",\"optional\":false,\"name\":\"%s.Key\"},\"payload\":", topic);

	appendStringInfoString(value, "{\"schema\":{\"type\":\"struct\",\"fields\":[");
	for (int side = 0; side < 2; side++)
	{
		describe_fields(plan, NULL, plan->layout->ncolumns, value);
		appendStringInfo(value, ",\"optional\":true,\"name\":\"%s.Value\",\"field\":\"%s\"},",
						 topic, side == 0 ? "before" : "after");
	}
	appendStringInfo(value,
					 "%s],\"optional\":false,\"name\":\"%s.Envelope\",\"version\":2},\"payload\":",
					 envelope_members, topic);
}

static const char *
source_database(const SinkConfig *config)
{
	ForeignServer *server =
		config->source != NULL ? GetForeignServerByName(config->source, true) : NULL;

	if (server == NULL)
		return get_database_name(MyDatabaseId);
	foreach_item (DefElem, option, server->options)
		if (strcmp(option->defname, "dbname") == 0)
			return defGetString(option);
	return server->servername;
}

static void
plan_origin(Debezium *plan, const KafkaServer *server, const SinkConfig *config, TableName table)
{
	StringInfo out = &plan->origin;

	appendStringInfoString(out, ",\"source\":{\"version\":\"" DEBEZIUM_VERSION
								"\",\"connector\":\"postgresql\",\"name\":");
	write_text(repl_kafka_prefix(server, config->flow), out);
	appendStringInfo(out, ",\"snapshot\":\"%s\",\"db\":", plan->is_snapshot ? "true" : "false");
	write_text(source_database(config), out);
	appendStringInfoString(out, ",\"schema\":");
	write_text(table.schema, out);
	appendStringInfoString(out, ",\"table\":");
	write_text(table.name, out);
	appendStringInfoString(out, ",\"xmin\":null,");
}

Debezium *
repl_debezium_plan(const KafkaServer *server, const SinkConfig *config, const Parcel *parcel,
				   const char *topic)
{
	Debezium *plan = palloc(sizeof(Debezium));
	const Layout *layout = parcel->table->layout;

	plan->layout = layout;
	plan->with_schemas = server->with_schemas;
	plan->is_snapshot = parcel->is_part;
	plan->fields = palloc(sizeof(DebeziumField) * layout->ncolumns);
	for (int i = 0; i < layout->ncolumns; i++)
		repl_debezium_plan_field(&plan->fields[i], &layout->columns[i], server->decimals);
	initStringInfo(&plan->key_schema);
	initStringInfo(&plan->value_schema);
	initStringInfo(&plan->origin);
	initStringInfo(&plan->now);
	if (plan->with_schemas)
		plan_schemas(plan, topic);
	plan_origin(plan, server, config, parcel->table->source);
	write_times(GetCurrentTimestamp(), &plan->now);
	return plan;
}

static void
write_struct(Debezium *plan, const Row *row, const int *positions, int count, StringInfo out)
{
	repl_append_literal(out, "{");
	for (int i = 0; i < count; i++)
	{
		int column = positions != NULL ? positions[i] : i;

		if (i > 0)
			repl_append_literal(out, ",");
		repl_debezium_write_field(&plan->fields[column], row->values[column], row->nulls[column],
								  out);
	}
	repl_append_literal(out, "}");
}

static void
write_row(Debezium *plan, const Row *row, StringInfo out)
{
	if (row == NULL)
		repl_append_literal(out, "null");
	else
		write_struct(plan, row, NULL, plan->layout->ncolumns, out);
}

void
repl_debezium_write_key(Debezium *plan, const Row *row, StringInfo out)
{
	repl_append(out, plan->key_schema.data, plan->key_schema.len);
	write_struct(plan, row, plan->layout->keys, plan->layout->nkeys, out);
	if (plan->with_schemas)
		repl_append_literal(out, "}");
}

void
repl_debezium_write_no_key(Debezium *plan, StringInfo out)
{
	appendStringInfoString(out, plan->with_schemas ? "{\"schema\":null,\"payload\":null}" : "null");
}

static void
write_source(Debezium *plan, const Record *record, StringInfo out)
{
	repl_append(out, plan->origin.data, plan->origin.len);
	write_times(record->stamp.time, out);
	repl_append_literal(out, ",\"sequence\":\"[null,\\\"");
	repl_debezium_write_integer(record->sequence, out);
	repl_append_literal(out, "\\\"]\",\"lsn\":");
	repl_debezium_write_integer(record->sequence, out);
	repl_append_literal(out, ",\"txId\":");
	if (record->stamp.transaction == 0)
		repl_append_literal(out, "null");
	else
		repl_debezium_write_integer((int64) record->stamp.transaction, out);
	repl_append_literal(out, "}");
}

static char
operation_code(const Debezium *plan, Operation operation)
{
	switch (operation)
	{
		case OPERATION_UPDATE:
			return 'u';
		case OPERATION_DELETE:
			return 'd';
		case OPERATION_TRUNCATE:
			return 't';
		default:
			return plan->is_snapshot ? 'r' : 'c';
	}
}

void
repl_debezium_write_value(Debezium *plan, const Record *record, StringInfo out)
{
	char code = operation_code(plan, record->operation);

	repl_append(out, plan->value_schema.data, plan->value_schema.len);
	repl_append_literal(out, "{\"before\":");
	write_row(plan, code == 'd' ? record->row : record->old_row, out);
	repl_append_literal(out, ",\"after\":");
	write_row(plan, code == 'd' || code == 't' ? NULL : record->row, out);
	write_source(plan, record, out);
	repl_append_literal(out, ",\"transaction\":null,\"op\":\"");
	repl_append(out, &code, 1);
	repl_append_literal(out, "\",");
	repl_append(out, plan->now.data, plan->now.len);
	repl_append(out, "}}", plan->with_schemas ? 2 : 1);
}
