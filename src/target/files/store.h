/*
 * store.h
 *	  Where files go: a folder of this machine, or a bucket.
 *
 * Paths are relative to the server's url, and those of folders end with a slash.
 */
#ifndef REPL_FILES_STORE_H
#define REPL_FILES_STORE_H

#include "transport/draft.h"
#include "target/files/options.h"

typedef struct Store Store;

typedef struct Search
{
	const char *folder;
	const char *start; /* of the names that are wanted */
	bool deep;		   /* also in the folders below */
	int limit;		   /* more than this many need not be found */
} Search;

typedef struct StoreMethods
{
	/* Optional.  Raises an error if we could not write there. */
	void (*check)(Store *store, const char *folder);
	/*
	 * The names (char *) of files, without their folders.  What it finds in the folder is durable.
	 */
	List *(*find)(Store *store, Search search);
	/* If the draft must lie in the store, then at this path. */
	Draft *(*draft)(Store *store, const char *folder, const char *name);
	/* The file appears whole or not at all, replaces any other, and is durable on return. */
	void (*publish)(Store *store, Draft *draft, const char *folder, const char *name);
	/* Durable too.  The file need not exist. */
	void (*remove)(Store *store, const char *folder, const char *name);
} StoreMethods;

struct Store
{
	const StoreMethods *methods;
	const FilesOptions *options;
};

/* These last as long as the current memory context, and touch nothing yet. */
extern Store *repl_disk_open(const FilesOptions *options);
extern Store *repl_bucket_open(const FilesOptions *options);

static inline bool
repl_search_wants(Search search, const char *name)
{
	return strncmp(name, search.start, strlen(search.start)) == 0;
}

#endif /* REPL_FILES_STORE_H */
