/*
 * disk.c
 *	  A folder of this machine as a store.
 *
 * A file is written under another name, flushed, and renamed.  Then each folder up to the url's is
 * flushed, whoever made it: that process may have died before it could.
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file_utils.h"
#include "miscadmin.h"
#include "storage/fd.h"

#include "target/encode/text.h"
#include "target/files/store.h"

#define OPEN_TO_ALL 0755

/* In UTF-8, whatever the database's encoding. */
static const char *
full_path(const Store *store, const char *folder, const char *name)
{
	char *path = psprintf("/%s%s%s", store->options->place.prefix, folder, name);

	return repl_utf8(path, (int) strlen(path)).data;
}

/* Both end with a slash. */
static char *
parent_of(const char *folder)
{
	size_t length = strlen(folder) - 1;

	while (length > 1 && folder[length - 1] != '/')
		length--;
	return pnstrdup(folder, Max(length, 1));
}

static bool
is_missing(const char *path)
{
	return access(path, F_OK) != 0 && errno == ENOENT;
}

/* Not fsync_fname(), which takes the server down if it fails. */
static void
flush_folder(const char *folder)
{
	(void) fsync_fname_ext(folder, true, true, ERROR);
}

static void
flush_upwards(const Store *store, const char *folder)
{
	size_t root_length = strlen(full_path(store, "", ""));

	for (const char *at = full_path(store, folder, ""); strlen(at) >= root_length;
		 at = parent_of(at))
		flush_folder(at);
}

static void
make_folder(const char *folder)
{
	if (!is_missing(folder))
		return;
	make_folder(parent_of(folder));
	if (mkdir(folder, OPEN_TO_ALL) == 0)
		(void) chmod(folder, OPEN_TO_ALL);
	else if (errno != EEXIST)
		repl_file_failure("create folder", folder);
	flush_folder(parent_of(folder));
}

static void
disk_check(Store *store, const char *folder)
{
	const char *nearest = full_path(store, folder, "");

	while (is_missing(nearest))
		nearest = parent_of(nearest);
	if (access(nearest, W_OK | X_OK) != 0)
		repl_file_failure("write to folder", nearest);
}

static List *
find_in(const char *folder, Search search, List *names)
{
	DIR *directory = AllocateDir(folder);
	struct dirent *entry;

	if (directory == NULL && errno == ENOENT)
		return names;
	if (directory == NULL)
		repl_file_failure("read folder", folder);
	while (list_length(names) < search.limit && (entry = ReadDir(directory, folder)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		if (repl_search_wants(search, entry->d_name))
			names = lappend(names, pstrdup(entry->d_name));
		else if (search.deep && entry->d_name[0] != '.')
		{
			char *path = psprintf("%s%s", folder, entry->d_name);

			if (get_dirent_type(path, entry, false, DEBUG1) == PGFILETYPE_DIR)
				names = find_in(psprintf("%s/", path), search, names);
			pfree(path);
		}
	}
	FreeDir(directory);
	return names;
}

static List *
disk_find(Store *store, Search search)
{
	List *names = find_in(full_path(store, search.folder, ""), search, NIL);

	if (names != NIL && !search.deep)
		flush_upwards(store, search.folder);
	return names;
}

/* A flow may run for months, and the right may be revoked meanwhile. */
static Draft *
disk_draft(Store *store, const char *folder, const char *name)
{
	repl_files_check_disk_rights(store->options->user);
	make_folder(full_path(store, folder, ""));
	return repl_draft_create(full_path(store, folder, name));
}

static void
disk_publish(Store *store, Draft *draft, const char *folder, const char *name)
{
	const char *path = full_path(store, folder, name);

	if (pg_fsync(draft->file) != 0)
		repl_file_failure("flush", draft->path);
	make_folder(full_path(store, folder, ""));
	if (rename(draft->path, path) != 0)
		repl_file_failure("create", path);
	draft->path = NULL;
	flush_upwards(store, folder);
}

static void
disk_remove(Store *store, const char *folder, const char *name)
{
	const char *path = full_path(store, folder, name);

	if (unlink(path) == 0)
		flush_folder(full_path(store, folder, ""));
	else if (errno != ENOENT)
		repl_file_failure("remove", path);
}

static const StoreMethods disk_methods = {
	.check = disk_check,
	.find = disk_find,
	.draft = disk_draft,
	.publish = disk_publish,
	.remove = disk_remove,
};

Store *
repl_disk_open(const FilesOptions *options)
{
	Store *store = palloc(sizeof(Store));

	*store = (Store){&disk_methods, options};
	return store;
}
