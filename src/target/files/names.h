/*
 * names.h
 *	  The names of folders and files.
 *
 *	  <schema>/<table>/initial/part-<flow key>-<parcel>-<count>.<format>
 *	  <schema>/<table>/initial/_SUCCESS
 *	  <schema>/<table>/delta/[commit_date=<date>/[commit_hour=<hour>/]]part-<first>-<last>.<format>
 *
 * <first> and <last> are the sequence numbers of the file's records.  A store that needs its drafts
 * close by has them in the table's folder, hidden and without a format's extension.
 */
#ifndef REPL_FILES_NAMES_H
#define REPL_FILES_NAMES_H

#include "target/files/options.h"

#define DATA_FILE_START "part-"
#define SUCCESS_FILE "_SUCCESS"

/* No other table has it, and it is two steps below the prefix, whatever the names. */
extern char *repl_table_folder(const SinkTable *table);
/* Raises an error if the paths of the table's files would be too long for a store. */
extern void repl_table_folder_check(const FilesOptions *options, const SinkTable *table);

extern char *repl_load_folder(const SinkTable *table);
/* How the names of the files begin that this flow loads, and the whole of one. */
extern char *repl_load_file_start(const char *flow_key);
extern char *repl_load_file(const char *flow_key, int64 parcel, int count, const char *extension);

/* Records share a folder if they share a period. */
extern int64 repl_change_period(Grouping grouping, TimestampTz time);
extern char *repl_change_folder(const SinkTable *table, Grouping grouping, TimestampTz time);
extern char *repl_change_file_start(int64 first);
extern char *repl_change_file(int64 first, int64 last, const char *extension);
/* The <last> of a name that starts as such a file's does; 0 if it goes on otherwise. */
extern int64 repl_change_file_last(const char *name);

/* A table has one draft for its changes, and one for each part that is being loaded. */
extern char *repl_change_draft(const char *flow_key);
extern char *repl_part_draft_start(const char *flow_key);
extern char *repl_part_draft(const char *flow_key, int64 parcel);

#endif /* REPL_FILES_NAMES_H */
