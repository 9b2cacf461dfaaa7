/*
 * modules.c
 *	  Loads the connectors that have a library of their own.  The Makefile tells how to add one.
 */
#include "postgres.h"

#include <unistd.h>

#include "fmgr.h"
#include "miscadmin.h"

#include "support/support.h"

/* A package has every connector, but only recommends their libraries. */
static void
advise_on_library(void *packages)
{
	errcode(ERRCODE_FEATURE_NOT_SUPPORTED);
	errhint("Install %s.", (const char *) packages);
}

void *
repl_module_function(const char *name, const char *function, const char *packages)
{
	char *path = psprintf("%s/replication_%s%s", pkglib_path, name, DLSUFFIX);

	if (access(path, F_OK) != 0)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the %s connector is not installed", name),
				errdetail("There is no file \"%s\".", path),
				errhint("Install %s, then run make and make install again.", packages));

	ErrorContextCallback advice = {error_context_stack, advise_on_library, (void *) packages};

	error_context_stack = &advice;

	void *address = (void *) load_external_function(path, function, true, NULL);

	error_context_stack = advice.previous;
	return address;
}
