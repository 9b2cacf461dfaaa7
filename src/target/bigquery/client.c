/*
 * client.c
 *	  Logs in, sends calls, and tells the refusals that pass from those that need a person.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/json.h"
#include "utils/timestamp.h"

#include "support/support.h"
#include "target/bigquery/client.h"
#include "transport/words.h"

#define MAX_REPLY_KB (32 * 1024) /* a schema may have 10,000 fields, with descriptions */
#define TRANSPORT_RETRIES 4
/* Together these pauses outlast the ten seconds over which BigQuery counts changes to a table. */
#define RATE_LIMIT_RETRIES 6
#define FIRST_PAUSE_MS 250
#define LONGEST_TOKEN_SECONDS 3600
#define GRANT "grant_type=urn%3Aietf%3Aparams%3Aoauth%3Agrant-type%3Ajwt-bearer&assertion="

#define HINT_RATE "BigQuery is throttling. If it goes on, raise the server's load_interval."
#define HINT_OUTAGE "BigQuery is out of order for now. The flow will try again."

typedef struct Cause
{
	const char *reason;
	int sqlerrcode;
	const char *hint;
} Cause;

static const Cause causes[] = {
	{"rateLimitExceeded", ERRCODE_INSUFFICIENT_RESOURCES, HINT_RATE},
	{"jobRateLimitExceeded", ERRCODE_INSUFFICIENT_RESOURCES, HINT_RATE},
	{"quotaExceeded", ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
	 "Wait for the quota to refill. To need fewer jobs, raise the server's load_interval and "
	 "load_size."},
	{"backendError", ERRCODE_CONNECTION_FAILURE, HINT_OUTAGE},
	{"internalError", ERRCODE_CONNECTION_FAILURE, HINT_OUTAGE},
	{"jobBackendError", ERRCODE_CONNECTION_FAILURE, HINT_OUTAGE},
	{"jobInternalError", ERRCODE_CONNECTION_FAILURE, HINT_OUTAGE},
	{"tableUnavailable", ERRCODE_CONNECTION_FAILURE, HINT_OUTAGE},
	{"timeout", ERRCODE_CONNECTION_FAILURE, HINT_OUTAGE},
	{"stopped", ERRCODE_CONNECTION_FAILURE, "The job was cancelled. The flow will start another."},
	{"accessDenied", ERRCODE_INSUFFICIENT_PRIVILEGE,
	 "Give the service account the roles BigQuery Data Editor and BigQuery User."},
	{"billingNotEnabled", ERRCODE_INSUFFICIENT_PRIVILEGE, "Enable billing for the project."},
	{"notFound", ERRCODE_UNDEFINED_OBJECT, "Check the server's project and dataset."},
};

static Cause
cause_of(Refusal refusal)
{
	for (size_t i = 0; i < lengthof(causes); i++)
		if (strcmp(refusal.reason, causes[i].reason) == 0)
			return causes[i];
	if (refusal.status == 401)
		return (Cause){NULL, ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION,
					   "Check the key in the user mapping, and that its account is enabled."};
	if (refusal.status == 412)
		return (Cause){NULL, ERRCODE_T_R_SERIALIZATION_FAILURE,
					   "The table was changed meanwhile. The flow will try again."};
	if (refusal.status == 429)
		return (Cause){NULL, ERRCODE_INSUFFICIENT_RESOURCES, HINT_RATE};
	if (repl_http_status_may_pass(refusal.status))
		return (Cause){NULL, ERRCODE_CONNECTION_FAILURE, HINT_OUTAGE};
	return (Cause){NULL, ERRCODE_FDW_ERROR,
				   "Check the server's options and the table in BigQuery, then resume the flow."};
}

bool
repl_bq_refusal_may_pass(Refusal refusal)
{
	return repl_error_is_passing(cause_of(refusal).sqlerrcode);
}

static char *
describe(Refusal refusal)
{
	StringInfo text = makeStringInfo();

	if (refusal.status != 0)
		appendStringInfo(text, "Status %d", refusal.status);
	else
		appendStringInfoString(text, "The job failed");
	if (refusal.reason[0] != '\0')
		appendStringInfo(text, " (%s)", refusal.reason);
	appendStringInfo(text, "%s%s", refusal.message[0] != '\0' ? ": " : ".", refusal.message);
	return text->data;
}

void
repl_bq_refusal_raise(const BqClient *client, const char *action, Refusal refusal)
{
	Cause cause = cause_of(refusal);

	ereport(ERROR, errcode(cause.sqlerrcode),
			errmsg("could not %s on server \"%s\"", action, client->options.server),
			errdetail_internal("%s", describe(refusal)), errhint("%s", cause.hint));
}

/* A gateway may repeat what it was sent. */
static const char *
tame_member(Json object, const char *name, const char *secret)
{
	const char *text = repl_json_member_text(object, name);

	if (text == NULL || (secret != NULL && strstr(text, secret) != NULL))
		return "";
	return repl_http_excerpt(text);
}

Refusal
repl_bq_refusal(const BqClient *client, Json error)
{
	return (Refusal){.reason = tame_member(error, "reason", client->token),
					 .message = tame_member(error, "message", client->token)};
}

static bool
escapes_beyond_ascii(const char *at)
{
	return at[0] == '\\' && at[1] == 'u' &&
		   !(at[2] == '0' && at[3] == '0' && at[4] >= '2' && at[4] <= '7');
}

/* It need not be JSON, nor text that this database can hold, so only its ASCII is read. */
static Json
error_body(const Reply *reply)
{
	for (char *at = reply->body; *at != '\0'; at++)
		if (IS_HIGHBIT_SET(*at) || escapes_beyond_ascii(at))
			*at = ' ';
		else if (at[0] == '\\' && at[1] == '\\')
			at++;
	return repl_json_read(reply->body);
}

static Refusal
refusal_in(const BqClient *client, const Reply *reply)
{
	Json error = repl_json_member(error_body(reply), "error");
	Json errors = repl_json_member(error, "errors");
	Json first = error;

	if (repl_json_is_array(errors))
		repl_json_next(repl_json_enter(errors), NULL, &first);

	Refusal refusal = repl_bq_refusal(client, first);

	refusal.status = reply->status;
	return refusal;
}

static void
report_failed_login(const BqClient *client, const Reply *reply, const char *signature)
{
	Json body = error_body(reply);
	Refusal refusal = {reply->status, tame_member(body, "error", signature),
					   tame_member(body, "error_description", signature)};

	if (repl_http_status_may_pass(reply->status))
		repl_bq_refusal_raise(client, "log in", refusal);
	ereport(ERROR, errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
			errmsg("server \"%s\" refused the key of its service account", client->options.server),
			errdetail_internal("%s", describe(refusal)),
			errhint("Check the key in the user mapping, the server's token_url, and this machine's "
					"clock."));
}

/* A token is renewed at half its life, so that it outlasts an upload. */
static void
keep_token(BqClient *client, Json grant)
{
	char *token = repl_json_member_text(grant, "access_token");
	int64 seconds = repl_bq_number(grant, "expires_in");

	if (token == NULL || !repl_http_is_token(token))
		repl_http_malformed("The reply to a login has no access_token.");
	if (seconds <= 0 || seconds > LONGEST_TOKEN_SECONDS)
		seconds = LONGEST_TOKEN_SECONDS;
	if (client->token != NULL)
		pfree(client->token);
	client->token = MemoryContextStrdup(GetMemoryChunkContext(client), token);
	client->token_renewal = repl_time_after(seconds * 500);
}

static void
log_in(BqClient *client)
{
	char *assertion = repl_bq_account_assert(&client->account, client->options.token_url);
	Request request = {.headers = list_make1("Content-Type: application/x-www-form-urlencoded"),
					   .text = psprintf("%s%s", GRANT, assertion)};

	repl_url_parse(client->options.token_url, &request.url);

	Reply reply = repl_transport_send(client->transport, &request);

	if (reply.status != 200)
		report_failed_login(client, &reply, strrchr(assertion, '.') + 1);
	keep_token(client, repl_json_parse(&reply));
}

static Reply
send_call(BqClient *client, const Call *call)
{
	const BqOptions *options = &client->options;
	char *path = psprintf("%sbigquery/v2/projects/%s/%s", call->upload != NULL ? "upload/" : "",
						  options->project, call->path);
	Request request = {.url = repl_url_below(&options->endpoint, path),
					   .upload = call->upload,
					   .method = call->upload != NULL ? "POST" : call->method};

	if (GetCurrentTimestamp() >= client->token_renewal)
		log_in(client);
	request.headers = list_make2(psprintf("Authorization: Bearer %s", client->token),
								 call->upload != NULL
									 ? "Content-Type: multipart/related; boundary=" UPLOAD_BOUNDARY
									 : "Content-Type: application/json; charset=UTF-8");
	if (call->etag != NULL && repl_http_is_token(call->etag))
		request.headers = lappend(request.headers, psprintf("If-Match: %s", call->etag));
	if (call->json != NULL)
		request.text = pg_server_to_any(call->json, (int) strlen(call->json), PG_UTF8);
	return repl_transport_send(client->transport, &request);
}

/* A token may be revoked before its time. */
static Reply
send_with_valid_token(BqClient *client, const Call *call)
{
	Reply reply = send_call(client, call);

	if (reply.status != 401)
		return reply;
	client->token_renewal = 0;
	return send_call(client, call);
}

static Json
object_in(const Reply *reply)
{
	Json object = repl_json_parse(reply);

	if (!repl_json_is_object(object))
		repl_http_malformed("It is not a JSON object.");
	return object;
}

Json
repl_bq_call(BqClient *client, Call call)
{
	for (int retry = 0;; retry++)
	{
		Reply reply = send_with_valid_token(client, &call);

		if (reply.status == 200)
			return object_in(&reply);
		if (reply.status == call.tolerated)
			return (Json){0};

		Refusal refusal = refusal_in(client, &reply);
		bool is_throttled = reply.status == 403 && strcmp(refusal.reason, "rateLimitExceeded") == 0;

		if (!is_throttled || retry == RATE_LIMIT_RETRIES ||
			FIRST_PAUSE_MS << retry > repl_target_timeout)
			repl_bq_refusal_raise(client, call.action, refusal);
		repl_transport_pause(FIRST_PAUSE_MS << retry);
	}
}

BqClient *
repl_bq_client(const SinkConfig *config)
{
	BqClient *client = palloc0(sizeof(BqClient));

	client->options = repl_bq_options(config);
	if (!repl_bq_account_read(client->options.key, &client->account))
		ereport(ERROR, errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
				errmsg("could not read the key for server \"%s\"", client->options.server),
				errhint("Put a new JSON key into the user mapping."));
	client->transport = repl_transport_create((Peer){
		.name = client->options.server,
		.ca_file = client->options.ca_file,
		.timeout_ms = repl_target_timeout,
		.max_reply_kb = MAX_REPLY_KB,
		.retries = TRANSPORT_RETRIES,
		.address_option = "endpoint and token_url",
		.timeout_setting = "replication.target_timeout",
	});
	return client;
}

char *
repl_bq_quote(const char *text)
{
	StringInfo quoted = makeStringInfo();

	escape_json(quoted, text);
	return quoted->data;
}

int64
repl_bq_number(Json object, const char *name)
{
	const char *digits = repl_json_member_text(object, name);

	return digits != NULL ? strtoi64(digits, NULL, 10) : 0;
}
