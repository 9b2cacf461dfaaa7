/*
 * check.c
 *	  Refuses, before anything is written, a table on the other side that we could not keep exact.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "target/postgres/passage.h"
#include "target/table/ddl/ddl.h"

/* A physical copy of a server has all its identifiers, but was started at another time. */
#define INSTANCE_SQL                                                                               \
	"SELECT format('%s %s', pg_postmaster_start_time(), oid)"                                      \
	" FROM pg_database WHERE datname = current_database()"

static void
refuse(const PgSink *sink, const SinkTable *table, int code, const char *reason, const char *remedy)
{
	ereport(ERROR, errcode(code),
			errmsg("cannot replicate into %s", repl_remote_label(sink, table)),
			errdetail_internal("%s", reason), errhint("%s", remedy));
}

void
repl_remote_fail_gap(const PgSink *sink, const SinkTable *table, const char *detail)
{
	ereport(ERROR, errcode(ERRCODE_REPL_GAP),
			errmsg("%s is not as the flow left it", repl_remote_label(sink, table)),
			errdetail_internal("%s", detail), errhint("The table must be reconciled; see repair."));
}

/* Empty if the source is no PostgreSQL. */
static const char *
source_instance(const PgSink *sink)
{
	const SinkConfig *config = &sink->base.config;

	if (config->has_local_source)
		return linitial(repl_sql_texts("%s", INSTANCE_SQL));

	ForeignServer *server = GetForeignServerByName(config->source, false);

	if (strcmp(GetForeignDataWrapper(server->fdwid)->fdwname, "postgres_fdw") != 0)
		return "";

	Endpoint *endpoint = repl_pg_endpoint(
		&(SourceConfig){
			.server = config->source, .user = config->user, .flow = config->flow, .encoding = -1},
		server);
	Connection *connection = repl_pg_connect(endpoint, false);
	const char *instance = repl_pg_text(repl_pg_query(connection, INSTANCE_SQL), 0, 0);

	repl_pg_disconnect(connection);
	return instance;
}

/* Each row that we wrote would come back as a change.  Partitions share rows with their parents. */
static void
refuse_own_source(PgSink *sink, const SinkTable *table, const RemoteTable *remote)
{
	const char *target = psprintf("%s::regclass", repl_pg_literal(remote->name));
	Answer *answer = repl_remote_query(
		sink, psprintf("SELECT (%s) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
					   " WHERE nspname = %s AND relname = %s AND (c.oid = %s"
					   "   OR c.oid IN (SELECT pg_partition_ancestors(%s))"
					   "   OR %s IN (SELECT pg_partition_ancestors(c.oid)))",
					   INSTANCE_SQL, repl_pg_literal(table->source.schema),
					   repl_pg_literal(table->source.name), target, target, target));

	if (answer->rows == 0)
		return;
	sink->is_not_source = strcmp(source_instance(sink), repl_pg_text(answer, 0, 0)) != 0;
	if (!sink->is_not_source)
		ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("table %s would be its own target",
					   quote_qualified_identifier(table->source.schema, table->source.name)),
				errdetail("Server \"%s\" points to the flow's source.", sink->endpoint->server),
				errhint("Correct the server's options, or pass target_schema or target_table."));
}

static void
check_database(PgSink *sink, const SinkTable *table, bool must_create)
{
	Answer *answer = repl_remote_query(
		sink,
		psprintf(
			"SELECT pg_is_in_recovery(), has_database_privilege(d, 'TEMPORARY'),"
			" has_database_privilege(d, 'CREATE'),"
			" (SELECT has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE')"
			"  FROM pg_namespace WHERE nspname = %s),"
			" quote_ident(d), quote_ident(current_user) FROM current_database() d",
			repl_pg_literal(table->schema)));
	bool has_schema = repl_pg_optional(answer, 0, 3) != NULL;
	bool may_create = repl_pg_flag(answer, 0, has_schema ? 3 : 2);
	const char *database = repl_pg_text(answer, 0, 4);
	const char *role = repl_pg_text(answer, 0, 5);
	const char *grant =
		has_schema && must_create
			? psprintf("Run there: GRANT USAGE, CREATE ON SCHEMA %s TO %s;",
					   quote_identifier(table->schema), role)
			: psprintf("Run there: GRANT CREATE ON DATABASE %s TO %s;", database, role);

	if (repl_pg_flag(answer, 0, 0))
		refuse(sink, table, ERRCODE_CANNOT_CONNECT_NOW, "The server is a standby.",
			   "Point the server's options at the primary.");
	if (!repl_pg_flag(answer, 0, 1))
		refuse(sink, table, ERRCODE_INSUFFICIENT_PRIVILEGE,
			   "Changes pass through temporary tables.",
			   psprintf("Run there: GRANT TEMPORARY ON DATABASE %s TO %s;", database, role));
	if (must_create && !may_create)
		refuse(sink, table, ERRCODE_INSUFFICIENT_PRIVILEGE,
			   "It does not exist, and we lack the permission to create it.", grant);
	if (!may_create && !repl_pg_flag(answer, 0, 2) && !repl_remote_has_positions(sink))
		refuse(sink, table, ERRCODE_INSUFFICIENT_PRIVILEGE,
			   "We lack the permission to create the table that holds the flow's position.", grant);
	sink->suits_existing_tables = repl_pg_flag(answer, 0, 2) || sink->positions != NULL;
}

void
repl_remote_check_place(PgSink *sink, const SinkTable *table, const RemoteTable *remote)
{
	if (remote == NULL || !sink->suits_existing_tables)
		check_database(sink, table, remote == NULL);
	if (remote == NULL)
		return;
	repl_remote_check_table(sink, table, remote);
	if (!sink->is_not_source)
		refuse_own_source(sink, table, remote);
}

bool
repl_remote_cascades(const RemoteTable *remote)
{
	foreach_item (RemoteForeignKey, key, remote->foreign_keys)
		if (key->arrives && key->cascades)
			return true;
	return false;
}

/*
 * What a key does on a delete or an update, it does after all of a shipment's changes, and finds
 * nothing left to do.  That holds only while no other row can have taken the value in between.
 */
static void
check_foreign_keys(PgSink *sink, const SinkTable *table, const RemoteTable *remote)
{
	foreach_item (RemoteForeignKey, key, remote->foreign_keys)
		if (key->arrives && (key->cascades || key->cascades_updates) &&
			!repl_remote_same_names(key->referenced, repl_remote_key_names(table->layout)))
			refuse(
				sink, table, ERRCODE_FEATURE_NOT_SUPPORTED,
				psprintf("Foreign key \"%s\" has an action, and refers to columns other than the "
						 "flow's key.",
						 key->name),
				psprintf("Make it NO ACTION. Or: %s", REPLICA_ROLE_REMEDY));
	if (repl_remote_cascades(remote) && sink->base.config.reject != NULL)
		refuse(
			sink, table, ERRCODE_FEATURE_NOT_SUPPORTED,
			"A foreign key to it acts on deletes, and could take rows whose change is in quarantine.",
			psprintf("Use on_error => 'stop'. Or: %s", REPLICA_ROLE_REMEDY));
}

void
repl_remote_check_table(PgSink *sink, const SinkTable *table, const RemoteTable *remote)
{
	if (!remote->is_table || !remote->is_durable)
		refuse(sink, table, ERRCODE_WRONG_OBJECT_TYPE,
			   remote->is_table
				   ? "It is unlogged or has a foreign partition, so it could lose rows "
					 "while its position stays."
				   : "It is neither an ordinary nor a partitioned table.",
			   "Name another table with target_table.");
	if (!remote->may_write)
		refuse(
			sink, table, ERRCODE_INSUFFICIENT_PRIVILEGE,
			"The role of the user mapping lacks a permission on it.",
			psprintf(
				"Give that role USAGE on the schema, and SELECT, INSERT, UPDATE and DELETE on %s.",
				remote->name));
	if (remote->has_row_security)
		refuse(
			sink, table, ERRCODE_INSUFFICIENT_PRIVILEGE,
			"Row-level security applies to the role of the user mapping.",
			"Use the table's owner, with NO FORCE ROW LEVEL SECURITY, or a role with BYPASSRLS.");
	if (remote->has_rules)
		refuse(sink, table, ERRCODE_FEATURE_NOT_SUPPORTED,
			   "It has rules, which would rewrite our changes.",
			   psprintf("Disable them. Or: %s", REPLICA_ROLE_REMEDY));
	if (remote->triggers != NIL && !remote->is_ours)
		refuse(sink, table, ERRCODE_INSUFFICIENT_PRIVILEGE,
			   "It has triggers, which only its owner can keep from firing for our changes.",
			   psprintf("Use the owner's role in the user mapping. Or: %s", REPLICA_ROLE_REMEDY));
	check_foreign_keys(sink, table, remote);
}

static void
check_cast(PgSink *sink, const SinkTable *table, const Passage *passage)
{
	const char *sql =
		psprintf("SELECT %s", repl_passage_misfit(passage, psprintf("NULL::%s", passage->type)));
	const char *remedy = psprintf(
		"Column \"%s\" of %s is of type %s, and is fed with %s. Give it a type that holds the "
		"values, or convert them in the projection.",
		passage->column->name, repl_remote_label(sink, table), passage->remote->type,
		passage->type);

	repl_remote_run_aside(sink, sql, remedy);
}

static void
check_fed_column(PgSink *sink, const SinkTable *table, const RemoteTable *remote,
				 const Passage *passage)
{
	if (!passage->is_exact)
		check_cast(sink, table, passage);
	if (passage->is_needed && passage->is_conflated && repl_remote_cascades(remote))
		refuse(
			sink, table, ERRCODE_FEATURE_NOT_SUPPORTED,
			psprintf("Its column \"%s\" may take two of the source's keys for one, and a foreign "
					 "key would act on the wrong rows.",
					 passage->column->name),
			psprintf("Give the column the source's type and collation. Or: %s",
					 REPLICA_ROLE_REMEDY));
	if (passage->remote->is_always_identity && !passage->is_needed && repl_remote_cascades(remote))
		refuse(
			sink, table, ERRCODE_FEATURE_NOT_SUPPORTED,
			psprintf(
				"Identity column \"%s\" could change only by a delete, on which a foreign key acts.",
				passage->column->name),
			psprintf("Run there: ALTER TABLE %s ALTER %s SET GENERATED BY DEFAULT;", remote->name,
					 passage->name));
}

const LayoutColumn *
repl_remote_missing_column(const Layout *layout, const RemoteTable *remote)
{
	for (int i = 0; i < layout->ncolumns; i++)
		if (repl_remote_find_column(remote, layout->columns[i].name) == NULL)
			return &layout->columns[i];
	return NULL;
}

void
repl_remote_check_columns(PgSink *sink, const SinkTable *table, const RemoteTable *remote)
{
	const Layout *layout = table->layout;
	const LayoutColumn *missing = repl_remote_missing_column(layout, remote);

	if (missing != NULL)
		refuse(sink, table, ERRCODE_UNDEFINED_COLUMN,
			   psprintf("It has no column \"%s\".", missing->name),
			   psprintf("Run there: ALTER TABLE %s ADD %s %s; or leave a source column out with "
						"exclude_columns or a projection.",
						remote->name, quote_identifier(missing->name),
						repl_ddl_type_name(missing->type, missing->typmod)));

	Passage *passages = repl_passages_plan(sink, table, remote);

	for (int i = 0; i < layout->ncolumns; i++)
		check_fed_column(sink, table, remote, &passages[i]);
	foreach_item (RemoteColumn, column, remote->columns)
		if (column->not_null && !column->has_default && !column->is_identity &&
			repl_layout_find(layout, column->name) < 0)
			refuse(sink, table, ERRCODE_INVALID_TABLE_DEFINITION,
				   psprintf("Its column \"%s\" is NOT NULL and would get no value.", column->name),
				   "Give it a default, drop its NOT NULL, or fill it in a projection.");
}
