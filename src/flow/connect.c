/*
 * connect.c
 *	  How a flow reads its source, and its connection to it.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "compat.h"
#include "flow/route.h"
#include "support/support.h"

bool
repl_flow_streams(const Flow *flow, List *tables)
{
	foreach_item (FlowTable, table, tables)
		if (repl_table_streams(table))
			return true;
	return flow->load_type != LOAD_INITIAL_ONLY && !repl_capture_polls(flow->capture);
}

bool
repl_flow_polls(const Flow *flow, List *tables)
{
	foreach_item (FlowTable, table, tables)
		if (table->is_polled)
			return true;
	return flow->load_type != LOAD_INITIAL_ONLY && repl_capture_polls(flow->capture);
}

static bool
needs_wrapper(const Flow *flow)
{
	if (flow->capture == CAPTURE_WATERMARK || flow->capture == CAPTURE_CHANGE_TABLE)
		return true;
	return flow->chosen_capture == CAPTURE_COMPARE && repl_tables_are_foreign(flow);
}

static char *
new_capture_name(void)
{
	uint64 bits;

	if (!pg_strong_random(&bits, sizeof(bits)))
		ereport(ERROR, errcode(ERRCODE_SYSTEM_ERROR), errmsg("could not generate a random name"));
	return psprintf("replication_%016" PRIx64, bits);
}

Source *
repl_flow_connect(const Flow *flow, bool streams, void (*on_wait)(const char *))
{
	return repl_source_connect(&(SourceConfig){
		.server = flow->source,
		.is_local = flow->has_local_source,
		.user = flow->owner,
		.flow = flow->name,
		.capture_name = flow->capture_name != NULL ? flow->capture_name : new_capture_name(),
		.is_name_new = flow->capture_name == NULL,
		.capture = streams ? flow->capture : CAPTURE_NONE,
		.by_wrapper = needs_wrapper(flow),
		.encoding = flow->encoding,
		.converts_values = flow->converts_values,
		.sap_dictionary = flow->sap_dictionary,
		.on_wait = on_wait,
	});
}

uint64
repl_flow_access_mark(const Flow *flow, const Source *source, bool with_target)
{
	SourceConfig target = {.server = flow->target, .user = flow->owner, .by_wrapper = true};

	return hash_combine64(repl_source_access_mark(&source->config),
						  with_target && target.server != NULL ? repl_source_access_mark(&target)
															   : 0);
}
