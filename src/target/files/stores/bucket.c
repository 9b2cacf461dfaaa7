/*
 * bucket.c
 *	  A bucket or container of an object store.
 *
 * A file is finished on the local disk and then sent in one request.  So it appears whole or not at
 * all, and a crash leaves no parts of an upload behind that would be billed.
 */
#include "postgres.h"

#include <unistd.h>

#include "mb/pg_wchar.h"

#include "support/support.h"
#include "target/files/store.h"
#include "target/files/stores/dialect.h"

/* The flow's own back-off follows these. */
#define RETRIES 2
#define MAX_REPLY_KB (8 * 1024)
#define MAX_PAGES 10000

typedef struct Bucket
{
	Store store;
	const Dialect *dialect;
	Url url;
	Transport *transport;
} Bucket;

static Reply
send_request(Bucket *bucket, Request request)
{
	const char *checksum = request.upload != NULL ? repl_upload_md5(request.upload) : NULL;

	bucket->dialect->authorize(bucket->store.options, &request, checksum);
	return repl_transport_send(bucket->transport, &request);
}

static Reply
send_to_file(Bucket *bucket, const char *method, const char *path, const Upload *upload)
{
	char *key = psprintf("%s%s", bucket->store.options->place.prefix, path);

	return send_request(bucket, (Request){
									.url = repl_url_below(&bucket->url, repl_url_encode_path(key)),
									.method = method,
									.upload = upload,
								});
}

static Reply
list_page(Bucket *bucket, Search search, const char *marker)
{
	const FilesOptions *options = bucket->store.options;
	char *prefix =
		psprintf("%s%s%s", options->place.prefix, search.folder, search.deep ? "" : search.start);
	Request request = {.url = bucket->url, .method = "GET"};

	request.url.query = bucket->dialect->listing_query(prefix, marker);
	Reply reply = send_request(bucket, request);

	if (reply.status != 200 ||
		strstr(reply.body, psprintf("</%s>", bucket->dialect->listing_tag)) == NULL)
		repl_bucket_refusal(options, &reply, "list", search.folder);
	return reply;
}

static char *
in_local_encoding(const char *text)
{
	return pg_any_to_server(text, (int) strlen(text), PG_UTF8);
}

static List *
add_names(const Bucket *bucket, const char *page, Search search, List *names)
{
	for (char *key; (key = repl_reply_element(&page, bucket->dialect->name_tag)) != NULL;)
	{
		char *slash = strrchr(key, '/');

		if (slash != NULL && repl_search_wants(search, slash + 1))
			names = lappend(names, in_local_encoding(slash + 1));
	}
	return names;
}

/* A page may be empty although more follow. */
static List *
bucket_find(Store *store, Search search)
{
	Bucket *bucket = (Bucket *) store;
	const char *marker = NULL;
	List *names = NIL;

	for (int pages = 0; pages < MAX_PAGES; pages++)
	{
		Reply reply = list_page(bucket, search, marker);
		const char *page = reply.body;

		names = add_names(bucket, page, search, names);
		marker = repl_reply_element(&page, bucket->dialect->marker_tag);
		pfree(reply.body);
		if (marker == NULL || marker[0] == '\0' || list_length(names) >= search.limit)
			return names;
		marker = in_local_encoding(marker);
	}
	ereport(ERROR, errcode(ERRCODE_FDW_ERROR),
			errmsg("the listing of \"%s\" has more than %d pages",
				   repl_files_url(store->options, search.folder), MAX_PAGES),
			errhint("Use a prefix that holds no other files."));
}

static Draft *
bucket_draft(Store *store, const char *folder, const char *name)
{
	return repl_draft_scratch();
}

static void
bucket_publish(Store *store, Draft *draft, const char *folder, const char *name)
{
	char *path = psprintf("%s%s", folder, name);
	Upload upload = {draft->file, lseek(draft->file, 0, SEEK_END)};

	if (upload.size < 0)
		repl_file_failure("read", NULL);
	Reply reply = send_to_file((Bucket *) store, "PUT", path, &upload);

	/* A page in the reply comes from something that is in the store's place. */
	if ((reply.status != 200 && reply.status != 201) || strchr(reply.body, '<') != NULL)
		repl_bucket_refusal(store->options, &reply, "write", path);
}

static void
bucket_remove(Store *store, const char *folder, const char *name)
{
	char *path = psprintf("%s%s", folder, name);
	Reply reply = send_to_file((Bucket *) store, "DELETE", path, NULL);

	if (reply.status / 100 != 2 && reply.status != 404)
		repl_bucket_refusal(store->options, &reply, "remove", path);
}

static const StoreMethods bucket_methods = {
	.find = bucket_find,
	.draft = bucket_draft,
	.publish = bucket_publish,
	.remove = bucket_remove,
};

static Url
url_of(const FilesOptions *options, const Dialect *dialect)
{
	Url url;

	if (!repl_url_parse(options->endpoint ? options->endpoint : dialect->address(options), &url))
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_ATTRIBUTE_VALUE),
				errmsg("the options of server \"%s\" give no valid address", options->server),
				errhint("Check its url, region and account_name."));
	return options->endpoint ? repl_url_below(&url, options->place.bucket) : url;
}

Store *
repl_bucket_open(const FilesOptions *options)
{
	Bucket *bucket = palloc(sizeof(Bucket));

	bucket->store = (Store){&bucket_methods, options};
	bucket->dialect = options->place.scheme == SCHEME_AZ ? &repl_azure_dialect : &repl_s3_dialect;
	bucket->url = url_of(options, bucket->dialect);
	bucket->transport = repl_transport_create((Peer){
		.name = options->server,
		.ca_file = options->ca_file,
		.timeout_ms = repl_target_timeout,
		.max_reply_kb = MAX_REPLY_KB,
		.retries = RETRIES,
		.address_option = "endpoint or region",
		.timeout_setting = "replication.target_timeout",
	});
	return &bucket->store;
}
