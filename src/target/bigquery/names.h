/*
 * names.h
 *	  Names in the characters that BigQuery allows, which are safe in paths, JSON and its SQL.
 *
 * A name that had to be changed ends in two underscores and a checksum of the true one.
 */
#ifndef REPL_BIGQUERY_NAMES_H
#define REPL_BIGQUERY_NAMES_H

#include "target/bigquery/options.h"

#define BQ_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

typedef struct Destination
{
	const char *project;
	const char *dataset;
	const char *table;
	const char *text; /* all three, with dots between */
} Destination;

extern Destination repl_bq_destination(const BqOptions *options, const SinkTable *table);
/* As a TableReference, in JSON. */
extern char *repl_bq_reference(const Destination *destination);

/* Can a field have this name, and can it be told from the changed ones? */
extern bool repl_bq_is_field_name(const char *name);
extern char *repl_bq_changed_field_name(const char *name);

/* Is it made of those characters, and neither empty nor too long for an ID? */
extern bool repl_bq_consists_of(const char *text, const char *characters);

#endif /* REPL_BIGQUERY_NAMES_H */
