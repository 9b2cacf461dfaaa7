/*
 * draft.c
 *	  Files in the making.
 *
 * Their descriptors are handed to libraries, so they cannot be the server's virtual ones.
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/fd.h"

#include "transport/draft.h"

/* As with COPY, the folder's permissions decide who may read. */
#define READABLE_BY_ALL 0644

void
repl_file_failure(const char *action, const char *path)
{
	int cause = errno;
	bool is_full = cause == ENOSPC || cause == EDQUOT;

	if (path != NULL)
		path = pg_any_to_server(path, (int) strlen(path), PG_UTF8);
	errno = cause;
	ereport(ERROR, is_full ? errcode(ERRCODE_DISK_FULL) : errcode_for_file_access(),
			path != NULL ? errmsg("could not %s \"%s\": %m", action, path)
						 : errmsg("could not %s a temporary file: %m", action),
			is_full ? errhint("Make room on the disk.")
					: errhint("Check the disk, and that the database server's user may write to "
							  "the folder."));
}

static void
discard(void *arg)
{
	Draft *draft = arg;

	if (draft->file < 0)
		return;
	close(draft->file);
	if (draft->path != NULL)
		unlink(draft->path);
}

static Draft *
allocate_draft(const char *path)
{
	Draft *draft = palloc(sizeof(Draft));

	*draft = (Draft){.file = -1, .path = path, .cleanup = {.func = discard, .arg = draft}};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &draft->cleanup);
	return draft;
}

Draft *
repl_draft_scratch(void)
{
	Draft *draft = allocate_draft(NULL);
	File temporary = OpenTemporaryFile(false);

	draft->file = fcntl(FileGetRawDesc(temporary), F_DUPFD_CLOEXEC, 0);
	if (draft->file < 0)
		repl_file_failure("open", NULL);
	FileClose(temporary);
	return draft;
}

Draft *
repl_draft_create(const char *path)
{
	Draft *draft = allocate_draft(path);

	(void) unlink(path);
	draft->file = BasicOpenFile(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC);
	if (draft->file < 0)
		repl_file_failure("create", path);
	/* Some file systems have no permissions. */
	(void) fchmod(draft->file, READABLE_BY_ALL);
	return draft;
}

void
repl_draft_drain(Draft *draft, StringInfo bytes)
{
	for (int done = 0; done < bytes->len;)
	{
		CHECK_FOR_INTERRUPTS();
		ssize_t count = write(draft->file, bytes->data + done, bytes->len - done);

		if (count < 0 && errno != EINTR)
			repl_file_failure("write to", draft->path);
		done += (int) Max(count, 0);
	}
	resetStringInfo(bytes);
}
