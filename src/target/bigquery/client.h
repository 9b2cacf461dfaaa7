/*
 * client.h
 *	  Calls BigQuery's REST API, version 2, as a service account.
 */
#ifndef REPL_BIGQUERY_CLIENT_H
#define REPL_BIGQUERY_CLIENT_H

#include "target/bigquery/account.h"
#include "target/bigquery/options.h"
#include "transport/json.h"

#define UPLOAD_BOUNDARY "replication"

typedef struct BqClient
{
	BqOptions options;
	Account account;
	Transport *transport;
	char *token; /* NULL until we log in */
	TimestampTz token_renewal;
} BqClient;

/* It may be sent more than once. */
typedef struct Call
{
	const char *action;	  /* ends "could not ..." */
	const char *path;	  /* below the project, with the query */
	const char *json;	  /* the body of a POST, in the database's encoding; or NULL */
	const Upload *upload; /* or else one in parts, between UPLOAD_BOUNDARY */
	const char *method;	  /* optional */
	const char *etag;	  /* optional: what the resource must still have */
	int tolerated;		  /* optional: a status that is no error */
} Call;

/* What the API or a job says of a failure.  The texts are fit for messages, and may be empty. */
typedef struct Refusal
{
	int status; /* 0 for a job */
	const char *reason;
	const char *message;
} Refusal;

/* Lives in the current memory context, and does not connect yet. */
extern BqClient *repl_bq_client(const SinkConfig *config);
/* Returns an object, or a missing value for the tolerated status. */
extern Json repl_bq_call(BqClient *client, Call call);

/* From an ErrorProto. */
extern Refusal repl_bq_refusal(const BqClient *client, Json error);
extern bool repl_bq_refusal_may_pass(Refusal refusal);
extern _Noreturn void repl_bq_refusal_raise(const BqClient *client, const char *action,
											Refusal refusal);

/* A string, in quotes. */
extern char *repl_bq_quote(const char *text);
/* A member that the API gives as a string of digits; 0 if it is missing. */
extern int64 repl_bq_number(Json object, const char *name);

#endif /* REPL_BIGQUERY_CLIENT_H */
