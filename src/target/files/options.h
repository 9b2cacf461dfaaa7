/*
 * options.h
 *	  A server of replication_files and its user mapping, as their options describe them.
 */
#ifndef REPL_FILES_OPTIONS_H
#define REPL_FILES_OPTIONS_H

#include "target/sink.h"

typedef enum Scheme
{
	SCHEME_FILE,
	SCHEME_S3,
	SCHEME_GS,
	SCHEME_AZ
} Scheme;

typedef enum FileFormat
{
	FILE_PARQUET,
	FILE_CSV,
	FILE_JSON,
	FILE_JSONL
} FileFormat;

typedef enum Grouping
{
	GROUP_NONE,
	GROUP_DATE,
	GROUP_HOUR
} Grouping;

/* The parts of a url. */
typedef struct Place
{
	Scheme scheme;
	const char *bucket; /* empty for SCHEME_FILE */
	const char *prefix; /* empty, or ends with a slash; starts with none */
} Place;

typedef struct FilesOptions
{
	const char *server;
	Oid user;
	Place place;
	Grouping grouping;
	int64 file_size;
	int file_age_ms;

	FileFormat format;
	const char *extension;
	const char *compression;
	bool misfits_as_text;
	char delimiter;
	bool header;
	bool values_only;

	/* Each is NULL unless given. */
	const char *endpoint;
	const char *ca_file;
	const char *region;
	const char *access_key_id;
	const char *secret_access_key;
	const char *session_token;
	const char *account_name;
	const char *account_key;
	const char *sas_token;
} FilesOptions;

extern PGDLLEXPORT void repl_files_validate(List *given, Oid catalog);
/* Raises an error unless config->user may write there, and has credentials if it takes some. */
extern FilesOptions repl_files_options(const SinkConfig *config);
extern void repl_files_check_disk_rights(Oid user);
/* The url of a file or folder below the prefix. */
extern char *repl_files_url(const FilesOptions *options, const char *path);

#endif /* REPL_FILES_OPTIONS_H */
