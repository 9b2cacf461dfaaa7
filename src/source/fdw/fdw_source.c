/*
 * fdw_source.c
 *	  Puts a source together from what any foreign-data wrapper can do, and checks its feeds.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#include "source/fdw/fdw_source.h"

/* What is assumed of a table, since a wrapper's estimate may cost a scan. */
#define ASSUMED_BYTES (1024 * 1024)

typedef struct FeedCheck
{
	FdwSource *source;
	const Feed *feed;
} FeedCheck;

static void
close_source(Source *source)
{
	MemoryContextDelete(((FdwSource *) source)->context);
}

static char *
identity(Source *source)
{
	return psprintf(WRAPPER_IDENTITY "%s", ((FdwSource *) source)->wrapper);
}

static Capture
choose_capture(Source *source, List *feeds)
{
	return CAPTURE_COMPARE;
}

static Oid
local_table_of(Source *source, const SourceTable *table)
{
	return repl_fdw_local_table(((FdwSource *) source)->server,
								(TableName){table->schema, table->name});
}

static List *
check_reading(List *findings, Source *source, const Feed *feed, const char *label)
{
	Oid local = local_table_of(source, feed->table);
	const char *role = quote_identifier(GetUserNameFromId(GetUserId(), false));

	if (!OidIsValid(local) || pg_class_aclcheck(local, GetUserId(), ACL_SELECT) == ACLCHECK_OK)
		return findings;
	return repl_source_add_finding(findings, SEVERITY_ERROR, label,
								   psprintf("role %s may not read the foreign table", role),
								   psprintf("Run GRANT SELECT ON %s TO %s.", label, role));
}

static void
find_change_table(void *arg)
{
	FeedCheck *check = arg;

	repl_fdw_change_table(check->source, check->feed);
}

static List *
check_change_table(List *findings, FdwSource *source, const Feed *feed, const char *label)
{
	ErrorData *error = repl_rehearse(find_change_table, &(FeedCheck){source, feed});

	if (error != NULL)
		return repl_source_add_finding(findings, SEVERITY_ERROR, label, error->message,
									   error->hint);
	return repl_source_add_finding(findings, SEVERITY_INFO, label,
								   "triggers on the source must fill the change table",
								   repl_fdw_trigger_sql(source, feed));
}

static List *
check(Source *source, List *feeds)
{
	List *findings = NIL;

	foreach_item (Feed, feed, feeds)
	{
		char *label = quote_qualified_identifier(feed->table->schema, feed->table->name);

		findings = check_reading(findings, source, feed, label);
		if (feed->change_table.name != NULL)
			findings = check_change_table(findings, (FdwSource *) source, feed, label);
	}
	return findings;
}

/* A wrapper tells of a schema only by its tables. */
static bool
has_schema(Source *source, const char *schema)
{
	return false;
}

static bool
is_local_table(Source *source, SourceTable *table, Oid relation)
{
	return OidIsValid(relation) && local_table_of(source, table) == relation;
}

/* No DDL can be told to have left the rows alone. */
static Drift
drift(Source *source, SourceTable *before, SourceTable *after)
{
	return strcmp(before->fingerprint, after->fingerprint) == 0 ? DRIFT_NONE : DRIFT_ROWS;
}

static SourceSnapshot
begin_snapshot(Source *source)
{
	return (SourceSnapshot){0};
}

static void
end_snapshot(Source *source)
{
}

static List *
split(Source *source, List *feeds, int64 bytes, List **storage)
{
	static SourceRange whole = {.bytes = ASSUMED_BYTES};
	List *ranges = NIL;

	*storage = NIL;
	for (int i = 0; i < list_length(feeds); i++)
	{
		ranges = lappend(ranges, list_make1(&whole));
		*storage = lappend(*storage, "1");
	}
	return ranges;
}

static const SourceMethods methods = {
	.close = close_source,
	.identity = identity,
	.choose_capture = choose_capture,
	.check = check,
	.browse = repl_fdw_browse,
	.has_schema = has_schema,
	.is_local_table = is_local_table,
	.describe = repl_fdw_describe,
	.survey = repl_fdw_survey,
	.drift = drift,
	.begin_snapshot = begin_snapshot,
	.end_snapshot = end_snapshot,
	.split = split,
	.begin_scan = repl_fdw_begin_scan,
	.scan = repl_fdw_scan,
	.tracking = repl_fdw_tracking,
	.row_is_gone = repl_fdw_row_is_gone,
	.scan_position = repl_fdw_scan_position,
	.purge = repl_fdw_purge,
};

static void
refuse_unfit(const SourceConfig *config, const ForeignDataWrapper *wrapper)
{
	if (!OidIsValid(wrapper->fdwhandler))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("server \"%s\" cannot be a source", config->server),
			errdetail("Its foreign-data wrapper \"%s\" has no handler.", wrapper->fdwname),
			errhint(
				"Use a server whose foreign tables can be queried. One that only takes data is passed as target."));
	if (config->capture != CAPTURE_NONE && config->capture != CAPTURE_AUTO)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("server \"%s\" has no stream of changes", config->server),
				errdetail("Its foreign-data wrapper is \"%s\".", wrapper->fdwname),
				errhint("Set capture to 'compare', 'watermark' or 'change_table'."));
	if (config->encoding >= 0)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("source_encoding does not apply to what wrapper \"%s\" reads", wrapper->fdwname),
			errhint("Name the encoding in the options of the server or the foreign table."));
}

Source *
repl_fdw_source_connect(const SourceConfig *config, const ForeignServer *server)
{
	ForeignDataWrapper *wrapper = GetForeignDataWrapper(server->fdwid);

	refuse_unfit(config, wrapper);

	const Adapter *adapter = repl_adapter_find(wrapper->fdwname);
	MemoryContext context = CurrentMemoryContext;
	FdwSource *source = MemoryContextAlloc(context, sizeof(FdwSource));

	*source = (FdwSource){
		.base = {.methods = &methods,
				 .config = *config,
				 .encoding = GetDatabaseEncoding(),
				 .ids_are_names = true},
		.context = context,
		.server = server->serverid,
		.wrapper = repl_text_copy(context, wrapper->fdwname),
		.adapter = adapter,
	};
	source->base.config.capture_name = NULL;
	source->base.config.by_wrapper = true;
	return &source->base;
}
