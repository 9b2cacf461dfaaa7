/*
 * options.c
 *	  Checks and reads the wrapper's options.
 */
#include "postgres.h"

#include <ctype.h>

#include "catalog/pg_authid.h"
#include "miscadmin.h"
#include "utils/acl.h"

#include "support/support.h"
#include "target/files/options.h"
#include "transport/url.h"
#include "transport/words.h"

#define LETTERS_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
#define MAX_URL_LENGTH 512

static const char *const schemes[] = {
	[SCHEME_FILE] = "file://", [SCHEME_S3] = "s3://", [SCHEME_GS] = "gs://", [SCHEME_AZ] = "az://"};

static bool
consists_of(const char *text, const char *characters)
{
	return text[0] != '\0' && text[strspn(text, characters)] == '\0';
}

/* NULL if the path steps aside, or has a query. */
static const char *
tidy_prefix(const char *path)
{
	const char *prefix = "";
	char *rest;

	for (char *step = strtok_r(pstrdup(path), "/", &rest); step != NULL;
		 step = strtok_r(NULL, "/", &rest))
	{
		if (consists_of(step, ".") || strpbrk(step, "?\\\r\n\t") != NULL)
			return NULL;
		prefix = psprintf("%s%s/", prefix, step);
	}
	return prefix;
}

static bool
parse_place(const char *url, Place *place)
{
	for (Scheme scheme = 0; scheme < lengthof(schemes); scheme++)
	{
		size_t length = strlen(schemes[scheme]);

		if (pg_strncasecmp(url, schemes[scheme], length) != 0 || strlen(url) > MAX_URL_LENGTH)
			continue;
		const char *bucket = pnstrdup(url + length, strcspn(url + length, "/"));

		*place = (Place){scheme, bucket, tidy_prefix(url + length + strlen(bucket))};
		if (place->prefix == NULL)
			return false;
		if (scheme == SCHEME_FILE)
			return bucket[0] == '\0' && place->prefix[0] != '\0';
		return isalnum((unsigned char) bucket[0]) && consists_of(bucket, LETTERS_AND_DIGITS "._-");
	}
	return false;
}

/* Zero if it is none. */
static char
parse_delimiter(const char *text)
{
	static const char *const names[] = {"comma", "semicolon", "colon", "pipe", "tab", "\\t"};
	static const char meanings[] = ",;:|\t\t";

	for (size_t i = 0; i < lengthof(names); i++)
		if (pg_strcasecmp(text, names[i]) == 0)
			return meanings[i];
	if (strlen(text) != 1 || IS_HIGHBIT_SET(text[0]) ||
		consists_of(text, LETTERS_AND_DIGITS "\"\r\n"))
		return '\0';
	return text[0];
}

static bool
is_place(const WrapperOption *option, const char *value)
{
	Place place;

	return parse_place(value, &place);
}

static bool
is_delimiter(const WrapperOption *option, const char *value)
{
	return parse_delimiter(value) != '\0';
}

static bool
is_endpoint(const WrapperOption *option, const char *value)
{
	Url url;

	return repl_url_parse(value, &url) && url.query == NIL;
}

/* It becomes part of a host's name. */
static bool
is_label(const WrapperOption *option, const char *value)
{
	return consists_of(value, LETTERS_AND_DIGITS "-_");
}

static bool
is_base64(const WrapperOption *option, const char *value)
{
	const char *padding = value + strspn(value, LETTERS_AND_DIGITS "+/");

	return padding > value && strlen(value) % 4 == 0 && strlen(padding) <= 2 &&
		   strspn(padding, "=") == strlen(padding);
}

#define LABEL .accepts = is_label, .expected = "a name of letters, digits and hyphens"

static const WrapperOption known_options[] = {
	{SERVER_OPTION("url"), .required = true, .accepts = is_place,
	 .expected = "file:///folder, s3://bucket/prefix, gs://bucket/prefix or az://container/prefix, "
				 "without \"..\", credentials or a query"},
	{SERVER_OPTION("format"), CHOICE_OF("parquet", "csv", "json", "jsonl")},
	{SERVER_OPTION("compression"), CHOICE_OF("snappy", "zstd", "gzip", "none")},
	{SERVER_OPTION("misfits"), CHOICE_OF("error", "text")},
	{SERVER_OPTION("delimiter"), .usual = ",", .accepts = is_delimiter,
	 .expected = "one ASCII character that is no letter, digit, quote or line break; or comma, "
				 "semicolon, colon, pipe or tab"},
	{SERVER_OPTION("header"), FLAG_OF("true")},
	{SERVER_OPTION("orient"), CHOICE_OF("records", "values")},
	{SERVER_OPTION("group_by"), CHOICE_OF("none", "date", "hour")},
	{SERVER_OPTION("file_size"),
	 NUMBER_OF("128MB", GUC_UNIT_BYTE, 1024, 1024 * 1024 * 1024, "a size from 1kB to 1GB")},
	{SERVER_OPTION("file_age"),
	 NUMBER_OF("1min", GUC_UNIT_S, 0, SECS_PER_DAY, "a time from 0 to 1d, such as 30s")},
	{SERVER_OPTION("endpoint"), .accepts = is_endpoint,
	 .expected = "an http or https URL without credentials or a query"},
	{SERVER_OPTION("ca_file"), .names_file = true},
	{SERVER_OPTION("region"), LABEL},
	{SERVER_OPTION("account_name"), LABEL},
	{MAPPING_OPTION("access_key_id"), HTTP_TOKEN},
	{MAPPING_OPTION("secret_access_key")},
	{MAPPING_OPTION("session_token"), HTTP_TOKEN},
	{MAPPING_OPTION("account_key"), .accepts = is_base64, .expected = "the key in Base64"},
	{MAPPING_OPTION("sas_token"), HTTP_TOKEN},
	{NULL},
};

/* An option that has no effect is more likely a mistake than a wish. */
static void
check_applies(WrapperOptions options, const char *name, bool applies, const char *where)
{
	if (!applies && repl_option_given(options, name))
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
				errmsg("option \"%s\" is only for %s", name, where), errhint("Drop the option."));
}

static void
check_format(WrapperOptions options)
{
	FileFormat format = repl_option_choice(options, "format");

	check_applies(options, "compression",
				  format == FILE_PARQUET || repl_option_equals(options, "compression", "none"),
				  "format parquet");
	check_applies(options, "misfits", format == FILE_PARQUET, "format parquet");
	check_applies(options, "delimiter", format == FILE_CSV, "format csv");
	check_applies(options, "header", format == FILE_CSV, "format csv");
	check_applies(options, "orient",
				  format == FILE_JSON ||
					  (format == FILE_JSONL && repl_option_equals(options, "orient", "records")),
				  "format json");
}

void
repl_files_check_disk_rights(Oid user)
{
	if (!has_privs_of_role(user, ROLE_PG_WRITE_SERVER_FILES))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to write to a file:// url"),
				errdetail("Role \"%s\" lacks the privileges of pg_write_server_files.",
						  GetUserNameFromId(user, false)),
				errhint("Have a superuser grant pg_write_server_files, or use an object store."));
}

static void
check_store(WrapperOptions options, Scheme scheme, Oid user)
{
	check_applies(options, "endpoint", scheme != SCHEME_FILE, "object stores");
	check_applies(options, "ca_file", scheme != SCHEME_FILE, "object stores");
	check_applies(options, "region", scheme == SCHEME_S3 || scheme == SCHEME_GS, "s3:// and gs://");
	check_applies(options, "account_name", scheme == SCHEME_AZ, "az://");
	if (scheme == SCHEME_FILE)
		repl_files_check_disk_rights(user);
}

static Place
checked_place(WrapperOptions options, Oid user)
{
	const char *url = repl_option_text(options, "url");
	Place place;

	if (url == NULL || !parse_place(url, &place))
		ereport(ERROR, errcode(ERRCODE_FDW_OPTION_NAME_NOT_FOUND), errmsg("the server has no url"),
				errhint("Add the option with ALTER SERVER."));
	check_format(options);
	check_store(options, place.scheme, user);
	return place;
}

static void
check_mapping(WrapperOptions options)
{
	bool has_key = repl_option_given(options, "access_key_id");

	if (has_key + repl_option_given(options, "account_key") +
				repl_option_given(options, "sas_token") >
			1 ||
		has_key != repl_option_given(options, "secret_access_key") ||
		(!has_key && repl_option_given(options, "session_token")))
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
				errmsg("the user mapping must hold one whole set of credentials"),
				errhint("Give access_key_id, secret_access_key and optionally session_token; or "
						"account_key; or sas_token."));
}

void
repl_files_validate(List *given, Oid catalog)
{
	WrapperOptions options = {known_options, given};

	repl_wrapper_options_check(options, catalog);
	if (catalog == ForeignServerRelationId)
		(void) checked_place(options, GetUserId());
	if (catalog == UserMappingRelationId)
		check_mapping(options);
}

static void
check_credentials(const FilesOptions *files)
{
	bool is_azure = files->place.scheme == SCHEME_AZ;

	if (is_azure ? files->account_key == NULL && files->sas_token == NULL
				 : files->access_key_id == NULL)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
			errmsg("there are no credentials for server \"%s\"", files->server),
			errhint("Give the flow's owner a user mapping with %s.",
					is_azure ? "account_key or sas_token" : "access_key_id and secret_access_key"));
	if (is_azure && files->account_name == NULL &&
		(files->endpoint == NULL || files->account_key != NULL))
		ereport(ERROR, errcode(ERRCODE_FDW_OPTION_NAME_NOT_FOUND),
				errmsg("server \"%s\" has no account_name", files->server),
				errhint("Add the storage account's name with ALTER SERVER."));
}

FilesOptions
repl_files_options(const SinkConfig *config)
{
	WrapperOptions options = {known_options,
							  list_concat_copy(config->server->options, config->mapping)};
	FilesOptions files = {
		.server = config->server->servername,
		.user = config->user,
		.place = checked_place(options, config->user),
		.grouping = repl_option_choice(options, "group_by"),
		.file_size = repl_option_number(options, "file_size"),
		.file_age_ms = repl_option_number(options, "file_age") * 1000,
		.format = repl_option_choice(options, "format"),
		.extension = repl_option_text(options, "format"),
		.compression = repl_option_text(options, "compression"),
		.misfits_as_text = repl_option_equals(options, "misfits", "text"),
		.delimiter = parse_delimiter(repl_option_text(options, "delimiter")),
		.header = repl_option_flag(options, "header"),
		.values_only = repl_option_equals(options, "orient", "values"),
		.endpoint = repl_option_text(options, "endpoint"),
		.ca_file = repl_option_text(options, "ca_file"),
		.region = repl_option_text(options, "region"),
		.access_key_id = repl_option_text(options, "access_key_id"),
		.secret_access_key = repl_option_text(options, "secret_access_key"),
		.session_token = repl_option_text(options, "session_token"),
		.account_name = repl_option_text(options, "account_name"),
		.account_key = repl_option_text(options, "account_key"),
		.sas_token = repl_option_text(options, "sas_token"),
	};

	check_mapping(options);
	if (files.place.scheme != SCHEME_FILE)
		check_credentials(&files);
	return files;
}

char *
repl_files_url(const FilesOptions *options, const char *path)
{
	const Place *place = &options->place;

	return psprintf("%s%s/%s%s", schemes[place->scheme], place->bucket, place->prefix, path);
}
