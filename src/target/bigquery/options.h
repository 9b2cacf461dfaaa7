/*
 * options.h
 *	  The options of a replication_bigquery server and of its user mappings.
 */
#ifndef REPL_BIGQUERY_OPTIONS_H
#define REPL_BIGQUERY_OPTIONS_H

#include "target/sink.h"
#include "transport/url.h"

typedef struct BqOptions
{
	const char *server;
	const char *project;
	const char *dataset;  /* NULL: one for each schema */
	const char *location; /* of the datasets that we create; or NULL */
	Url endpoint;
	const char *token_url;
	const char *ca_file; /* or NULL */
	const char *key;	 /* the service account's, as JSON */

	bool clamps_decimals;
	int load_interval_ms;
	int load_size;
	int job_timeout_ms;
} BqOptions;

extern BqOptions repl_bq_options(const SinkConfig *config);

#endif /* REPL_BIGQUERY_OPTIONS_H */
