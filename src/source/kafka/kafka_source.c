/*
 * kafka_source.c
 *	  The methods of a Kafka source.  It has nothing to install, and no snapshots.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "source/common.h"
#include "source/kafka/kafka_source.h"

static void
kafka_close(Source *source)
{
	MemoryContextDelete(((KafkaSource *) source)->context);
}

static char *
kafka_identity(Source *source)
{
	return psprintf("kafka %s", repl_kafka_cluster_id(((KafkaSource *) source)->asker));
}

static Capture
kafka_choose_capture(Source *source, List *feeds)
{
	return source->config.capture = CAPTURE_LOG;
}

static List *
kafka_check(Source *source, List *feeds)
{
	(void) repl_kafka_topic_names(((KafkaSource *) source)->asker);
	return NIL;
}

static Drift
never_drifts(Source *source, SourceTable *before, SourceTable *after)
{
	return DRIFT_NONE;
}

static List *
no_objects(Source *source, List *feeds)
{
	return NIL;
}

static char *
kafka_install(Source *source)
{
	return repl_kafka_places_text(NIL);
}

static SourceSnapshot
empty_snapshot(Source *source)
{
	return (SourceSnapshot){STORED_VERSION, STORED_VERSION};
}

static bool
contains_nothing(Source *source, const char *visibility, uint64 transaction)
{
	return false;
}

static void
do_nothing(Source *source)
{
}

static void
ignore_feeds(Source *source, List *feeds)
{
}

static void
ignore_text(Source *source, const char *text)
{
}

static const SourceMethods kafka_methods = {
	.close = kafka_close,
	.identity = kafka_identity,
	.choose_capture = kafka_choose_capture,
	.check = kafka_check,
	.browse = repl_kafka_browse,
	.has_schema = repl_kafka_has_schema,
	.describe = repl_kafka_describe,
	.survey = repl_kafka_survey,
	.drift = never_drifts,

	.objects = no_objects,
	.install = kafka_install,
	.capture = ignore_feeds,
	.release = ignore_feeds,
	.uninstall = do_nothing,

	.begin_snapshot = empty_snapshot,
	.join_snapshot = ignore_text,
	.end_snapshot = do_nothing,
	.contains = contains_nothing,
	.split = repl_kafka_split,
	.begin_scan = repl_kafka_begin_scan,
	.scan = repl_kafka_scan,

	.open_stream = repl_kafka_open_stream,
	.set_feeds = repl_kafka_set_feeds,
	.read = repl_kafka_read,
	.wait = repl_kafka_await,
	.position = repl_kafka_position,
	.acknowledge = ignore_text,
	.barrier = repl_kafka_barrier,
	.reached = repl_kafka_reached,
	.probe = repl_kafka_probe,
};

Source *
repl_kafka_source_connect(const SourceConfig *config, const ForeignServer *server)
{
	KafkaSource *self = palloc0(sizeof(KafkaSource));

	self->source = (Source){
		.methods = &kafka_methods,
		.config = *config,
		.encoding = config->encoding >= 0 ? config->encoding : PG_UTF8,
		.keeps_order = true,
		.ids_are_names = true,
	};
	self->context = CurrentMemoryContext;
	self->reader_context = repl_context_create(self->context, "replication reader");
	self->asker =
		repl_kafka_consumer(repl_kafka_server(server, repl_source_mapping_if_any(config)));
	return &self->source;
}
