/*
 * transfer.c
 *	  Drives libcurl.
 *
 * Errors and interrupts are raised between calls of the library, never in its callbacks.
 */
#include "postgres.h"

#include <curl/curl.h>
#include <signal.h>
#include <unistd.h>

#include "miscadmin.h"
#include "pgstat.h"
#include "storage/latch.h"
#include "utils/timestamp.h"

#include "transport/transfer.h"
#include "support/support.h"

#define POLL_MS 100
#define FIRST_BACK_OFF_MS 500L
#define LONGEST_BACK_OFF_MS 30000L

struct Transport
{
	Peer peer;
	CURLM *multi;
	CURL *easy;
	MemoryContextCallback cleanup;

	/* Of the exchange under way. */
	Upload upload;
	int64 sent;
	char *body;
	size_t length;
	size_t capacity;
	bool too_large;
};

static void
close_transport(void *arg)
{
	Transport *transport = arg;

	if (transport->multi != NULL && transport->easy != NULL)
		curl_multi_remove_handle(transport->multi, transport->easy);
	curl_easy_cleanup(transport->easy);
	curl_multi_cleanup(transport->multi);
}

static bool
make_room(Transport *transport, size_t length)
{
	if (length < transport->capacity)
		return true;
	size_t capacity = Max(length + 1, 2 * transport->capacity);
	char *body = palloc_extended(capacity, MCXT_ALLOC_NO_OOM | MCXT_ALLOC_HUGE);

	if (body == NULL)
		return false;
	memcpy(body, transport->body, transport->length);
	pfree(transport->body);
	transport->body = body;
	transport->capacity = capacity;
	return true;
}

/* Sees the bytes after decompression. */
static size_t
receive(char *bytes, size_t one, size_t count, void *arg)
{
	Transport *transport = arg;
	size_t length = transport->length + count;

	if (length > (size_t) transport->peer.max_reply_kb * 1024)
		transport->too_large = true;
	if (transport->too_large || !make_room(transport, length))
		return 0;
	memcpy(transport->body + transport->length, bytes, count);
	transport->length = length;
	return count;
}

static size_t
supply(char *bytes, size_t one, size_t room, void *arg)
{
	Transport *transport = arg;
	size_t wanted = Min(room, (size_t) (transport->upload.size - transport->sent));
	ssize_t count = pread(transport->upload.file, bytes, wanted, transport->sent);

	if (count <= 0)
		return wanted == 0 ? 0 : CURL_READFUNC_ABORT;
	transport->sent += count;
	return count;
}

/* For when a connection that was kept open turns out to be closed. */
static int
rewind_upload(void *arg, curl_off_t offset, int from_start)
{
	((Transport *) arg)->sent = offset;
	return CURL_SEEKFUNC_OK;
}

static void
configure(Transport *transport)
{
	const Peer *peer = &transport->peer;
	CURL *easy = transport->easy;

	curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
	/* An empty name keeps the environment from choosing a proxy. */
	curl_easy_setopt(easy, CURLOPT_PROXY, "");
	curl_easy_setopt(easy, CURLOPT_ACCEPT_ENCODING, "");
	/* In memory only.  Without them, SAP's gateway opens a session for each page. */
	curl_easy_setopt(easy, CURLOPT_COOKIEFILE, "");
	curl_easy_setopt(easy, CURLOPT_USERAGENT, "replication");
	curl_easy_setopt(easy, CURLOPT_READFUNCTION, supply);
	curl_easy_setopt(easy, CURLOPT_READDATA, transport);
	curl_easy_setopt(easy, CURLOPT_SEEKFUNCTION, rewind_upload);
	curl_easy_setopt(easy, CURLOPT_SEEKDATA, transport);
	curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, receive);
	curl_easy_setopt(easy, CURLOPT_WRITEDATA, transport);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
	/* Or a cancellation would wait for the name resolver. */
	curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
#endif
	if (peer->ca_file != NULL)
	{
		curl_easy_setopt(easy, CURLOPT_CAINFO, peer->ca_file);
		curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
	}
}

Transport *
repl_transport_create(Peer peer)
{
	Transport *transport = palloc0(sizeof(Transport));

	transport->peer = peer;
	transport->cleanup = (MemoryContextCallback){.func = close_transport, .arg = transport};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &transport->cleanup);
	transport->easy = curl_easy_init();
	transport->multi = curl_multi_init();
	if (transport->easy == NULL || transport->multi == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("could not start libcurl"));
	configure(transport);
	return transport;
}

static void
choose_method(Transport *transport, const Request *request)
{
	CURL *easy = transport->easy;

	curl_easy_setopt(easy, CURLOPT_HTTPGET, 1L);
	curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
	if (request->text != NULL)
		curl_easy_setopt(easy, CURLOPT_POSTFIELDS, request->text);
	else if (request->upload != NULL)
	{
		transport->upload = *request->upload;
		curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L);
		curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t) request->upload->size);
	}
}

static void
prepare(Transport *transport, const Request *request)
{
	struct curl_slist *headers = NULL;

	foreach_item (char, line, request->headers)
	{
		struct curl_slist *header = palloc(sizeof(struct curl_slist));

		*header = (struct curl_slist){.data = line, .next = headers};
		headers = header;
	}
	curl_easy_setopt(transport->easy, CURLOPT_HTTPHEADER, headers);
	choose_method(transport, request);
	/* A failure would leave the last address in place. */
	if (curl_easy_setopt(transport->easy, CURLOPT_URL, repl_url_text(&request->url)) != CURLE_OK)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("an address on server \"%s\" is too long", transport->peer.name));
	transport->capacity = 1024;
	transport->body = palloc(transport->capacity);
}

/* The resolver's thread inherits our signal mask, and must not run the server's handlers. */
static CURLMcode
advance(Transport *transport, int *running)
{
	sigset_t all, before;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);
	CURLMcode code = curl_multi_perform(transport->multi, running);

	sigprocmask(SIG_SETMASK, &before, NULL);
	return code;
}

static void
wait_for_network(Transport *transport)
{
	pgstat_report_wait_start(PG_WAIT_EXTENSION);
	curl_multi_poll(transport->multi, NULL, 0, POLL_MS, NULL);
	pgstat_report_wait_end();
	(void) WaitLatch(NULL, WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, 0, PG_WAIT_EXTENSION);
	CHECK_FOR_INTERRUPTS();
}

static CURLcode
await_end(Transport *transport)
{
	TimestampTz start = GetCurrentTimestamp();
	int64 sent = 0;
	int running, queued;

	while (advance(transport, &running) == CURLM_OK && running > 0)
	{
		TimestampTz now = GetCurrentTimestamp();

		if (transport->sent > sent)
		{
			sent = transport->sent;
			start = now;
		}
		if (TimestampDifferenceExceeds(start, now, transport->peer.timeout_ms))
			return CURLE_OPERATION_TIMEDOUT;
		wait_for_network(transport);
	}

	CURLMsg *done = curl_multi_info_read(transport->multi, &queued);

	return done != NULL ? done->data.result : CURLE_FAILED_INIT;
}

static CURLcode
exchange(Transport *transport)
{
	transport->sent = 0;
	transport->length = 0;
	transport->too_large = false;
	curl_multi_add_handle(transport->multi, transport->easy);
	CURLcode code = await_end(transport);

	curl_multi_remove_handle(transport->multi, transport->easy);
	return code;
}

static bool
was_cut_off(CURLcode code)
{
	return code == CURLE_PARTIAL_FILE || code == CURLE_GOT_NOTHING || code == CURLE_RECV_ERROR ||
		   code == CURLE_SEND_ERROR || code == CURLE_HTTP2 || code == CURLE_HTTP2_STREAM;
}

static void
report_failure(const Transport *transport, const Url *url, CURLcode code)
{
	const Peer *peer = &transport->peer;

	if (transport->too_large)
		ereport(
			ERROR, errcode(ERRCODE_FDW_INVALID_STRING_LENGTH_OR_BUFFER_LENGTH),
			errmsg("a reply of server \"%s\" is larger than %d kB", peer->name, peer->max_reply_kb),
			peer->large_reply_remedy ? errhint("%s", peer->large_reply_remedy) : 0);
	if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
		ereport(ERROR, errcode(ERRCODE_FDW_UNABLE_TO_ESTABLISH_CONNECTION),
				errmsg("could not verify the certificate of server \"%s\"", peer->name),
				errdetail("%s: %s.", url->origin, curl_easy_strerror(code)),
				errhint("Use a host name that the certificate has, and name its authority's "
						"certificate in the server's ca_file."));
	ereport(
		ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
		errmsg("could not get a reply from server \"%s\"", peer->name),
		errdetail("%s: %s.", url->origin, curl_easy_strerror(code)),
		code == CURLE_OPERATION_TIMEDOUT
			? errhint("Check that the service is up, or raise %s.", peer->timeout_setting)
			: errhint("Check the server's %s, and that the service is up.", peer->address_option));
}

void
repl_transport_pause(long milliseconds)
{
	TimestampTz end = repl_time_after(milliseconds);

	for (long left = milliseconds; left > 0;
		 left = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), end))
	{
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, left,
						 PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
}

/* False, at once, if no retry is left or the server asks for more patience than the timeout. */
static bool
back_off(Transport *transport, int retry)
{
	curl_off_t seconds = 0;

	curl_easy_getinfo(transport->easy, CURLINFO_RETRY_AFTER, &seconds);
	repl_retry_postpone(GetCurrentTimestamp() + Min(seconds, SECS_PER_DAY) * USECS_PER_SEC);
	if (retry == transport->peer.retries || seconds > transport->peer.timeout_ms / 1000)
		return false;
	repl_transport_pause(seconds > 0 ? seconds * 1000
									 : Min(FIRST_BACK_OFF_MS << retry, LONGEST_BACK_OFF_MS));
	return true;
}

static int
status_of(Transport *transport)
{
	long status = 0;

	curl_easy_getinfo(transport->easy, CURLINFO_RESPONSE_CODE, &status);
	return (int) status;
}

static char *
text_info(Transport *transport, CURLINFO what)
{
	char *text = NULL;

	curl_easy_getinfo(transport->easy, what, &text);
	return repl_text_copy(CurrentMemoryContext, text);
}

static char *
charset_in(const char *content_type)
{
	const char *at = content_type != NULL ? strcasestr(content_type, "charset=") : NULL;

	if (at == NULL)
		return NULL;
	at += strlen("charset=");
	at += *at == '"';
	return pnstrdup(at, strcspn(at, "\"; "));
}

Reply
repl_transport_send(Transport *transport, const Request *request)
{
	CURLcode code;

	prepare(transport, request);
	for (int retry = 0;; retry++)
	{
		code = exchange(transport);
		bool may_pass =
			code == CURLE_OK ? repl_http_status_may_pass(status_of(transport)) : was_cut_off(code);

		if (!may_pass || !back_off(transport, retry))
			break;
	}
	if (code != CURLE_OK)
		report_failure(transport, &request->url, code);
	transport->body[transport->length] = '\0';
	return (Reply){
		.url = request->url,
		.status = status_of(transport),
		.body = transport->body,
		.length = (int) transport->length,
		.max_length = transport->peer.max_reply_kb * 1024,
		.charset = charset_in(text_info(transport, CURLINFO_CONTENT_TYPE)),
		.location = text_info(transport, CURLINFO_REDIRECT_URL),
	};
}
