/*
 * sink.c
 *	  Picks the kind of sink that a foreign server stands for.
 */
#include "postgres.h"

#include "catalog/pg_foreign_data_wrapper.h"
#include "utils/builtins.h"

#include "support/support.h"
#include "target/postgres/pg_sink.h"
#include "target/sink.h"

typedef struct SinkKind
{
	const char *wrapper;
	const char *module;
	const char *packages;
} SinkKind;

static const SinkKind kinds[] = {
	{"replication_files", "files", "libcurl4-openssl-dev"},
	{"replication_kafka", "kafka", "librdkafka-dev"},
	{"replication_bigquery", "bigquery", "libcurl4-openssl-dev and libssl-dev"},
};

static const SinkKind *
kind_of(const char *wrapper)
{
	for (size_t i = 0; i < lengthof(kinds); i++)
		if (strcmp(kinds[i].wrapper, wrapper) == 0)
			return &kinds[i];
	return NULL;
}

static const char *
wrapper_of(const ForeignServer *server)
{
	return GetForeignDataWrapper(server->fdwid)->fdwname;
}

static void *
module_function(const SinkKind *kind, const char *suffix)
{
	return repl_module_function(kind->module, psprintf("repl_%s_%s", kind->module, suffix),
								kind->packages);
}

TargetKind
repl_sink_target_kind(const char *server)
{
	if (server == NULL)
		return TARGET_LOCAL;

	ForeignServer *found = GetForeignServerByName(server, true);

	return found != NULL && strcmp(wrapper_of(found), "postgres_fdw") == 0 ? TARGET_REMOTE_TABLES
																		   : TARGET_RECORDS;
}

void
repl_sink_validate(const char *wrapper, List *options, Oid catalog)
{
	/* The extension declares the wrapper whether or not the module is there. */
	if (catalog == ForeignDataWrapperRelationId && options == NIL)
		return;

	void (*validate)(List *, Oid) = module_function(kind_of(wrapper), "validate");

	validate(options, catalog);
}

static SinkOpener
opener_of(const ForeignServer *server)
{
	const SinkKind *kind = kind_of(wrapper_of(server));

	if (repl_sink_target_kind(server->servername) == TARGET_REMOTE_TABLES)
		return repl_pg_sink_open;
	if (kind == NULL)
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("server \"%s\" cannot be a target, since its wrapper is %s", server->servername,
				   wrapper_of(server)),
			errhint(
				"Use a server of replication_files, replication_kafka, replication_bigquery or postgres_fdw; or leave target out, and name a writable foreign table as target_table."));
	return module_function(kind, "sink_open");
}

static void
advise_on_server(void *name)
{
	if (geterrcode() == ERRCODE_UNDEFINED_OBJECT && GetForeignServerByName(name, true) == NULL)
		errhint("Name a foreign server, or run: CREATE SERVER %s FOREIGN DATA WRAPPER "
				"replication_files OPTIONS (url '...');",
				quote_identifier(name));
}

Sink *
repl_sink_open(const char *server, SinkConfig config)
{
	MemoryContext caller =
		MemoryContextSwitchTo(repl_context_create(CurrentMemoryContext, "replication sink"));
	SourceConfig access = {.server = server, .user = config.user, .by_wrapper = true};
	ErrorContextCallback advice = {error_context_stack, advise_on_server, (void *) server};

	error_context_stack = &advice;
	config.server = repl_source_server(&access);
	error_context_stack = advice.previous;
	config.mapping = repl_source_mapping_if_any(&access);

	Sink *sink = opener_of(config.server)(&config);

	MemoryContextSwitchTo(caller);
	return sink;
}

void
repl_sink_reject(Sink *sink, const SinkTable *table, const Row *row, ErrorData *error)
{
	if (sink->config.reject != NULL)
	{
		sink->config.reject(table, row, error);
		return;
	}
	ereport(ERROR, errcode(error->sqlerrcode), errmsg_internal("%s", error->message),
			error->detail != NULL ? errdetail_internal("%s", error->detail) : 0,
			error->hint != NULL ? errhint("%s", error->hint) : 0,
			errcontext("key %s", repl_row_describe_key(table->layout, row)));
}
