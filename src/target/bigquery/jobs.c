/*
 * jobs.c
 *	  Starts jobs, waits for them, and tries again after those that failed.
 */
#include "postgres.h"

#include <unistd.h>

#include "utils/timestamp.h"

#include "support/support.h"
#include "target/bigquery/jobs.h"
#include "transport/draft.h"
#include "transport/words.h"

#define FIRST_POLL_MS 50
#define LONGEST_POLL_MS 5000
/* Failed jobs count against the quota too, so their pauses grow until it can refill. */
#define FIRST_PAUSE_MS 250
#define LONGEST_PAUSE_MS (10 * 60 * 1000)
/* Past this, the flow had better show the cause, and come back. */
#define PARCEL_PATIENCE_MS 2000
#define MAX_ATTEMPTS 1000000 /* so that all IDs of a job have one length */
#define MAX_LIST_PAGES 1000

/* No line of JSON can be taken for a boundary. */
#define BOUNDARY "--" UPLOAD_BOUNDARY
#define UPLOAD_HEAD                                                                                \
	BOUNDARY "\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n%s\r\n" BOUNDARY            \
			 "\r\nContent-Type: application/octet-stream\r\n\r\n"
#define UPLOAD_TAIL "\r\n" BOUNDARY "--\r\n"

struct Job
{
	BqClient *client;
	const char *action;
	const char *location;	   /* or NULL */
	const char *stem;		   /* the ID, but for the attempt */
	const char *configuration; /* a JobConfiguration, in JSON */
	Draft *draft;			   /* the whole body of the request; NULL for a statement */
	int64 size;

	bool may_repeat; /* another process may have started it, and may take it up after us */
	int attempt;
	bool is_inherited; /* that attempt was another's */
	Json resource;	   /* as last seen, or missing */
};

char *
repl_bq_job_family(const Sink *sink, const SinkTable *table)
{
	return psprintf("replication_%s_%d_", sink->config.flow_key, table->id);
}

static Job *
new_job(const BqTable *table, const char *stem, const char *action)
{
	Job *job = palloc(sizeof(Job));
	const char *location = repl_json_member_text(table->resource, "location");

	*job = (Job){
		.client = table->client,
		.action = psprintf("%s table \"%s\"", action, table->destination.text),
		.location = location != NULL ? location : table->client->options.location,
		.stem = stem,
	};
	return job;
}

static char *
id_of(const Job *job, int attempt)
{
	if (attempt >= MAX_ATTEMPTS)
		repl_http_malformed("It knows more attempts at a job than can have been made.");
	return psprintf("%s_%06d", job->stem, attempt);
}

static char *
request_of(const Job *job)
{
	return psprintf(
		"{\"jobReference\":{\"projectId\":\"%s\",\"jobId\":\"%s\"%s},\"configuration\":%s}",
		job->client->options.project, id_of(job, job->attempt),
		job->location != NULL ? psprintf(",\"location\":%s", repl_bq_quote(job->location)) : "",
		job->configuration);
}

static void
append_text(Job *job, const char *text)
{
	StringInfo bytes = makeStringInfo();

	appendStringInfoString(bytes, text);
	repl_bq_job_add(job, bytes);
}

int64
repl_bq_job_add(Job *job, StringInfo lines)
{
	job->size += lines->len;
	repl_draft_drain(job->draft, lines);
	return job->size;
}

Job *
repl_bq_load_job(const BqTable *table, const char *family, const Parcel *parcel, int piece)
{
	char *stem = psprintf("%s" INT64_FORMAT "_%d", family, parcel->number, piece);
	Job *job = new_job(table, stem, "load into");

	job->may_repeat = !parcel->is_part;
	job->configuration =
		psprintf("{\"load\":{\"destinationTable\":%s,\"sourceFormat\":\"NEWLINE_DELIMITED_JSON\","
				 "\"createDisposition\":\"CREATE_NEVER\",\"writeDisposition\":\"WRITE_APPEND\"}}",
				 repl_bq_reference(&table->destination));
	job->draft = repl_draft_scratch();
	append_text(job, psprintf(UPLOAD_HEAD, request_of(job)));
	return job;
}

/* Outside the US and the EU, a job is found only by those who say where it is. */
static Json
read_job(const Job *job, const char *id, int tolerated)
{
	const char *query =
		job->location != NULL ? psprintf("?location=%s", repl_url_encode(job->location)) : "";

	return repl_bq_call(job->client,
						(Call){.action = job->action,
							   .path = psprintf("jobs/%s%s", repl_url_encode(id), query),
							   .tolerated = tolerated});
}

static void
renew_head(const Job *job)
{
	char *head = psprintf(UPLOAD_HEAD, request_of(job));

	if (pwrite(job->draft->file, head, strlen(head), 0) != (ssize_t) strlen(head))
		repl_file_failure("write to", NULL);
}

/* Status 409 says that BigQuery has this attempt: the reply to an earlier request was lost. */
static void
submit(Job *job)
{
	Upload upload = {job->draft != NULL ? job->draft->file : -1, job->size};
	Call call = {.action = job->action, .path = "jobs", .tolerated = 409};

	if (job->draft == NULL)
		call.json = request_of(job);
	else
	{
		renew_head(job);
		call.path = "jobs?uploadType=multipart";
		call.upload = &upload;
	}
	job->is_inherited = false;
	job->resource = repl_bq_call(job->client, call);
}

static bool
inherit(Job *job, int attempt)
{
	Json resource = read_job(job, id_of(job, attempt), 404);

	if (resource.length == 0)
		return false;
	job->attempt = attempt;
	job->resource = resource;
	job->is_inherited = true;
	return true;
}

/* Attempts have no gaps, so we can leap. */
static bool
inherit_last_attempt(Job *job)
{
	int step = 1;

	if (!inherit(job, 0))
		return false;
	while (inherit(job, job->attempt + step))
		step *= 2;
	while ((step /= 2) > 0)
		inherit(job, job->attempt + step);
	return true;
}

void
repl_bq_job_start(Job *job)
{
	append_text(job, UPLOAD_TAIL);
	if (!job->may_repeat || !inherit_last_attempt(job))
		submit(job);
}

static bool
is_done(Json resource)
{
	return repl_text_equal(repl_json_member_text(repl_json_member(resource, "status"), "state"),
						   "DONE");
}

static void
report_unfinished(const Job *job, const char *id)
{
	ereport(
		ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
		errmsg("could not %s on server \"%s\" in time", job->action, job->client->options.server),
		errdetail("Job %s has not ended.", repl_http_excerpt(id)),
		errhint("Look at the job in BigQuery, or raise the server's job_timeout."));
}

/* Returns the job as it has ended.  Just after its start, it may not be found yet. */
static Json
await_end(const Job *job, const char *id)
{
	MemoryContext polls = repl_context_create(CurrentMemoryContext, "replication job");
	MemoryContext caller = MemoryContextSwitchTo(polls);
	TimestampTz start = GetCurrentTimestamp();
	Json resource;

	for (long pause = FIRST_POLL_MS; !is_done(resource = read_job(job, id, 404));
		 pause = Min(pause * 3 / 2, LONGEST_POLL_MS))
	{
		if (repl_time_has_passed(start, job->client->options.job_timeout_ms))
			report_unfinished(job, id);
		MemoryContextReset(polls);
		repl_transport_pause(pause);
	}
	MemoryContextSwitchTo(caller);
	return resource;
}

/* The result only sums up; the last of the errors is the most precise. */
static Refusal
refusal_of(const Job *job, Json status)
{
	Refusal refusal = repl_bq_refusal(job->client, repl_json_member(status, "errorResult"));
	Json errors = repl_json_member(status, "errors");
	Json last = {0};

	if (repl_json_is_array(errors))
		for (JsonCursor *cursor = repl_json_enter(errors); repl_json_next(cursor, NULL, &last);)
			continue;

	const char *cause = repl_bq_refusal(job->client, last).message;

	if (cause[0] != '\0' && strcmp(cause, refusal.message) != 0)
		refusal.message = psprintf("%s %s", refusal.message, cause);
	refusal.message = psprintf("%s (job %s)", refusal.message, id_of(job, job->attempt));
	return refusal;
}

/* For another process's attempt, the pause has been running since that ended. */
static long
pause_left(const Job *job)
{
	long pause = Min((long) FIRST_PAUSE_MS << Min(job->attempt, 16), LONGEST_PAUSE_MS);
	int64 ended = repl_bq_number(repl_json_member(job->resource, "statistics"), "endTime");
	int64 now = (GetCurrentTimestamp() - time_t_to_timestamptz(0)) / 1000;

	return job->is_inherited ? Max(pause - Max(now - Max(ended, 0), 0), 0) : pause;
}

/* To give up on a part is to start its load over, so a part waits much longer. */
static void
wait_for_next_attempt(const Job *job, Refusal refusal, TimestampTz start)
{
	long patience = job->may_repeat ? PARCEL_PATIENCE_MS : job->client->options.job_timeout_ms;
	long pause = pause_left(job);

	if (pause > 0 &&
		pause + TimestampDifferenceMilliseconds(start, GetCurrentTimestamp()) > patience)
		repl_bq_refusal_raise(job->client, job->action, refusal);
	repl_transport_pause(pause);
}

void
repl_bq_job_finish(Job *job)
{
	for (TimestampTz start = GetCurrentTimestamp();; job->attempt++, submit(job))
	{
		if (!is_done(job->resource))
			job->resource = await_end(job, id_of(job, job->attempt));

		Json status = repl_json_member(job->resource, "status");

		if (!repl_json_is_object(repl_json_member(status, "errorResult")))
			return;

		Refusal refusal = refusal_of(job, status);

		/* What failed an inherited attempt for good may have been mended since. */
		if (repl_bq_refusal_may_pass(refusal))
			wait_for_next_attempt(job, refusal, start);
		else if (!job->is_inherited)
			repl_bq_refusal_raise(job->client, job->action, refusal);
	}
}

void
repl_bq_run(const BqTable *table, const char *family, const char *action, const char *sql)
{
	Job *job =
		new_job(table, psprintf("%ssql" INT64_FORMAT, family, GetCurrentTimestamp()), action);

	job->configuration =
		psprintf("{\"query\":{\"query\":%s,\"useLegacySql\":false}}", repl_bq_quote(sql));
	submit(job);
	repl_bq_job_finish(job);
}

static List *
ids_in_page(Json page, const char *family)
{
	Json jobs = repl_json_member(page, "jobs");
	List *ids = NIL;
	Json job;

	if (!repl_json_is_array(jobs))
		return NIL;
	for (JsonCursor *cursor = repl_json_enter(jobs); repl_json_next(cursor, NULL, &job);)
	{
		char *id = repl_json_member_text(repl_json_member(job, "jobReference"), "jobId");

		if (id != NULL && strncmp(id, family, strlen(family)) == 0)
			ids = lappend(ids, id);
	}
	return ids;
}

void
repl_bq_await_family(const BqTable *table, const char *family)
{
	Job *any = new_job(table, family, "wait for the jobs of");
	MemoryContext pages = repl_context_create(CurrentMemoryContext, "replication jobs");
	const char *query = "";

	for (int count = 0; query != NULL; count++, MemoryContextReset(pages))
	{
		MemoryContext caller = MemoryContextSwitchTo(pages);
		char *path = psprintf("jobs?stateFilter=pending&stateFilter=running%s", query);
		Json page = repl_bq_call(any->client, (Call){.action = any->action, .path = path});
		List *ids = ids_in_page(page, family);
		char *token = repl_json_member_text(page, "nextPageToken");

		if (count == MAX_LIST_PAGES)
			repl_http_malformed("Its list of running jobs does not end.");
		foreach_item (char, id, ids)
			await_end(any, id);
		MemoryContextSwitchTo(caller);
		query = token != NULL && token[0] != '\0'
					? psprintf("&pageToken=%s", repl_url_encode(token))
					: NULL;
	}
}
