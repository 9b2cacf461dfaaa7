/*
 * sap_source.c
 *	  Wraps a source, and hands on the calls that need only their feeds or position translated.
 *
 * There are no digests, since the source cannot hash values that only we can make, and no rules
 * for a cut-over, since those are about the physical tables.
 */
#include "postgres.h"

#include "source/sap/sap.h"
#include "support/support.h"

/* Calls a method of the source that "source" wraps. */
#define INNER(method, ...)                                                                         \
	(repl_sap_inner(source)->methods->method(repl_sap_inner(source), ##__VA_ARGS__))

static void
close_source(Source *source)
{
	SapSource *self = (SapSource *) source;

	if (self->dictionary_reader != NULL)
		self->dictionary_reader->methods->close(self->dictionary_reader);
	INNER(close);
	MemoryContextDelete(self->context);
}

static char *
identity(Source *source)
{
	return INNER(identity);
}

static bool
has_schema(Source *source, const char *schema)
{
	return INNER(has_schema, schema);
}

static bool
is_local_table(Source *source, SourceTable *table, Oid relation)
{
	return INNER(is_local_table, repl_sap_table(table)->physical, relation);
}

static List *
objects(Source *source, List *feeds)
{
	return INNER(objects, repl_sap_physical_feeds(feeds));
}

static char *
install(Source *source)
{
	return INNER(install);
}

static void
capture(Source *source, List *feeds)
{
	INNER(capture, repl_sap_physical_feeds(feeds));
}

static void
release(Source *source, List *feeds)
{
	INNER(release, repl_sap_physical_feeds(feeds));
}

static void
uninstall(Source *source)
{
	INNER(uninstall);
}

static SourceSnapshot
begin_snapshot(Source *source)
{
	return INNER(begin_snapshot);
}

static void
join_snapshot(Source *source, const char *handle)
{
	INNER(join_snapshot, handle);
}

static char *
begin_own_snapshot(Source *source, List *tables)
{
	return INNER(begin_own_snapshot,
				 repl_sap_storage_names(repl_sap_look_up((SapSource *) source, tables), tables));
}

static void
end_snapshot(Source *source)
{
	INNER(end_snapshot);
}

static bool
contains(Source *source, const char *visibility, uint64 transaction)
{
	return INNER(contains, visibility, transaction);
}

static Tracking
tracking(Source *source, const Feed *feed, const char *position)
{
	return INNER(tracking, repl_sap_physical_feed(feed), position);
}

static bool
row_is_gone(Source *source)
{
	return INNER(row_is_gone);
}

static char *
scan_position(Source *source)
{
	return INNER(scan_position);
}

static char *
purge(Source *source)
{
	return INNER(purge);
}

static void
wait_for_more(Source *source, long milliseconds)
{
	INNER(wait, milliseconds);
}

static void
acknowledge(Source *source, const char *position)
{
	INNER(acknowledge, repl_sap_inner_position(position));
}

static char *
barrier(Source *source)
{
	return INNER(barrier);
}

static bool
reached(Source *source, const char *position, const char *mark)
{
	return INNER(reached, repl_sap_inner_position(position), mark);
}

static void
tend(Source *source)
{
	Source *inner = ((SapSource *) source)->inner;

	if (inner->methods->tend != NULL)
		inner->methods->tend(inner);
}

static SourceProbe
probe(Source *source, const char *position)
{
	return INNER(probe, repl_sap_inner_position(position));
}

static char *
find_writer(Source *source, List *feeds)
{
	return INNER(find_writer, repl_sap_physical_feeds(feeds));
}

/* The capture decides which methods a source has, and whether it keeps order. */
static void
take_after_inner(SapSource *self)
{
#define OFFER(method)                                                                              \
	(self->methods.method = self->inner->methods->method != NULL ? (method) : NULL)
	self->base = *self->inner;
	self->base.methods = &self->methods;
	OFFER(is_local_table);
	OFFER(join_snapshot);
	OFFER(begin_own_snapshot);
	OFFER(tracking);
	OFFER(row_is_gone);
	OFFER(scan_position);
	OFFER(purge);
	OFFER(find_writer);
}

static Capture
choose_capture(Source *source, List *feeds)
{
	Capture chosen = INNER(choose_capture, repl_sap_physical_feeds(feeds));

	take_after_inner((SapSource *) source);
	return chosen;
}

static const SourceMethods sap_methods = {
	.close = close_source,
	.identity = identity,
	.choose_capture = choose_capture,
	.check = repl_sap_check,
	.browse = repl_sap_browse,
	.has_schema = has_schema,
	.describe = repl_sap_describe,
	.survey = repl_sap_survey,
	.drift = repl_sap_drift,
	.objects = objects,
	.install = install,
	.capture = capture,
	.release = release,
	.uninstall = uninstall,
	.begin_snapshot = begin_snapshot,
	.end_snapshot = end_snapshot,
	.contains = contains,
	.split = repl_sap_split,
	.begin_scan = repl_sap_begin_scan,
	.scan = repl_sap_scan,
	.open_stream = repl_sap_open_stream,
	.set_feeds = repl_sap_set_feeds,
	.read = repl_sap_read,
	.wait = wait_for_more,
	.position = repl_sap_position,
	.acknowledge = acknowledge,
	.barrier = barrier,
	.reached = reached,
	.tend = tend,
	.probe = probe,
	.take_stale = repl_sap_take_stale,
};

Source *
repl_sap_source_connect(const SourceConfig *config)
{
	SourceConfig plain = *config;

	plain.sap_dictionary = false;

	Source *inner = repl_source_connect(&plain);
	MemoryContext context = repl_context_create(CurrentMemoryContext, "replication SAP source");
	SapSource *self = MemoryContextAlloc(context, sizeof(SapSource));

	*self = (SapSource){.methods = sap_methods, .context = context, .inner = inner};
	take_after_inner(self);
	return &self->base;
}
