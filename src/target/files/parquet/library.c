/*
 * library.c
 *	  Finds and loads libduckdb, which then stays for the life of the process.
 */
#include "postgres.h"

#include <dlfcn.h>

#include "miscadmin.h"

#include "support/options.h"
#include "support/support.h"
#include "target/files/parquet/library.h"

#define LIBRARY_FILE "libduckdb" DLSUFFIX

#ifdef __aarch64__
#define NPM_PACKAGE "@duckdb/node-bindings-linux-arm64"
#else
#define NPM_PACKAGE "@duckdb/node-bindings-linux-x64"
#endif

DuckLibrary repl_duckdb;

/* A bare name is looked for wherever the system keeps libraries. */
static List *
candidates(void)
{
	if (repl_duckdb_library != NULL && repl_duckdb_library[0] != '\0')
		return list_make1(repl_duckdb_library);
	return list_make5(psprintf("%s/" LIBRARY_FILE, pkglib_path), LIBRARY_FILE,
					  "/usr/local/lib/" LIBRARY_FILE,
					  "/usr/local/lib/node_modules/" NPM_PACKAGE "/" LIBRARY_FILE,
					  "/usr/lib/node_modules/" NPM_PACKAGE "/" LIBRARY_FILE);
}

/* Returns NULL, or what is wrong. */
static const char *
try_library(const char *path)
{
	void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
	bool is_complete = true;

	if (library == NULL)
		return pstrdup(dlerror());
#define RESOLVE(result, name, ...)                                                                 \
	is_complete &= (repl_duckdb.name = dlsym(library, "duckdb_" #name)) != NULL;
	DUCKDB_FUNCTIONS(RESOLVE)
#undef RESOLVE
	if (!is_complete || repl_duckdb.vector_size() < DUCK_CHUNK_ROWS)
		return psprintf("%s: not a release of DuckDB that fits", path);
	return NULL;
}

void
repl_duckdb_load(void)
{
	static bool is_loaded = false;

	if (is_loaded)
		return;
	List *paths = candidates();
	List *problems = NIL;

	foreach_item (char, path, paths)
	{
		const char *problem = try_library(path);

		is_loaded = problem == NULL;
		if (is_loaded)
			return;
		problems = lappend(problems, unconstify(char *, problem));
	}
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("format parquet needs DuckDB's C library, which could not be loaded"),
			errdetail("Tried %s.", repl_text_join(problems, "; ", false)),
			errhint("Put " LIBRARY_FILE
					" of DuckDB 1.5 into %s, or run \"npm install -g " NPM_PACKAGE
					"@1.5.6-r.1\", or name the file in replication.duckdb_library.  Formats csv, "
					"json and jsonl need no library.",
					pkglib_path));
}
