/*
 * replication.c
 *	  What the server calls when it loads the library.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "utils/guc.h"

#include "api/api.h"
#include "derive/streams/streams.h"
#include "derive/tables/derived.h"
#include "support/options.h"
#include "worker/launcher.h"
#include "worker/shared.h"

PG_MODULE_MAGIC;

/* NOLINTNEXTLINE(readability-redundant-declaration): fmgr.h has it only from 16 on */
PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	/* Whatever needs the workers says so itself, so that pg_upgrade can load us. */
	if (!process_shared_preload_libraries_in_progress)
		return;

	repl_options_define();
	MarkGUCPrefixReserved("replication");
	repl_shared_init();
	repl_launcher_register();
	repl_guard_init();
	/* At commit the last comes first, and streams write tables that others derive from. */
	repl_derived_init();
	repl_streams_init();
}
