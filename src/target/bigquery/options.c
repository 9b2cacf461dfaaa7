/*
 * options.c
 *	  Checks and reads the options of replication_bigquery.
 */
#include "postgres.h"

#include "fmgr.h"
#include "nodes/makefuncs.h"
#include "utils/timestamp.h"

#include "support/support.h"
#include "target/bigquery/account.h"
#include "target/bigquery/names.h"
#include "target/bigquery/options.h"
#include "transport/words.h"

PGDLLEXPORT void repl_bigquery_validate(List *given, Oid catalog);

/* Old projects have a domain and a colon before their ID. */
static bool
is_project(const WrapperOption *option, const char *value)
{
	return repl_bq_consists_of(value, BQ_NAME_CHARACTERS "-.:") && value[0] != '.';
}

static bool
is_dataset(const WrapperOption *option, const char *value)
{
	return repl_bq_consists_of(value, BQ_NAME_CHARACTERS);
}

static bool
is_location(const WrapperOption *option, const char *value)
{
	return repl_bq_consists_of(value, BQ_NAME_CHARACTERS "-");
}

static bool
is_key(const WrapperOption *option, const char *value)
{
	Account account;

	return repl_bq_account_read(value, &account);
}

static const WrapperOption known_options[] = {
	{SERVER_OPTION("project"), .accepts = is_project, .required = true,
	 .expected = "the ID of a Google Cloud project, such as my-project"},
	{SERVER_OPTION("dataset"), .accepts = is_dataset,
	 .expected = "a name of letters, digits and underscores, without the project"},
	{SERVER_OPTION("location"), .accepts = is_location,
	 .expected = "a location such as EU or us-east1"},
	{SERVER_OPTION("clamp_decimals"), FLAG_OF("false")},
	{SERVER_OPTION("load_interval"),
	 NUMBER_OF("5min", GUC_UNIT_S, 0, SECS_PER_DAY, "a time from 0 to 1d, such as 2min")},
	{SERVER_OPTION("load_size"),
	 NUMBER_OF("256MB", GUC_UNIT_BYTE, 1024, 1024 * 1024 * 1024, "a size from 1kB to 1GB")},
	{SERVER_OPTION("job_timeout"),
	 NUMBER_OF("30min", GUC_UNIT_S, 1, SECS_PER_DAY, "a time from 1s to 1d, such as 10min")},
	{SERVER_OPTION("endpoint"), HTTP_ADDRESS, .usual = "https://bigquery.googleapis.com"},
	{SERVER_OPTION("token_url"), HTTP_ADDRESS, .usual = "https://oauth2.googleapis.com/token"},
	{SERVER_OPTION("ca_file"), .names_file = true},
	{MAPPING_OPTION("service_account_key"), .accepts = is_key, .required = true,
	 .expected = "the text of a service account's JSON key file, with its client_email and its "
				 "private_key for RSA"},
	{NULL},
};

/* What other tools call them. */
static const struct
{
	const char *alias;
	const char *name;
} aliases[] = {
	{"project_id", "project"},
	{"dataset_id", "dataset"},
	{"region", "location"},
	{"url", "endpoint"},
	{"api_endpoint", "endpoint"},
	{"token_uri", "token_url"},
	{"token_endpoint", "token_url"},
	{"key", "service_account_key"},
	{"key_json", "service_account_key"},
	{"json_key", "service_account_key"},
	{"credentials", "service_account_key"},
	{"credentials_json", "service_account_key"},
	{"service_account", "service_account_key"},
	{"service_account_json", "service_account_key"},
};

static const char *
proper_name(const char *name)
{
	for (size_t i = 0; i < lengthof(aliases); i++)
		if (strcmp(name, aliases[i].alias) == 0)
			return aliases[i].name;
	return name;
}

static WrapperOptions
with_proper_names(List *given)
{
	WrapperOptions options = {known_options, NIL};
	List *names = NIL;

	foreach_item (DefElem, option, given)
	{
		char *name = pstrdup(proper_name(option->defname));

		if (repl_text_position(names, name) >= 0)
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
					errmsg("option \"%s\" is given under two names", name),
					errhint("Leave one of them out."));
		names = lappend(names, name);
		options.given = lappend(options.given, makeDefElem(name, option->arg, -1));
	}
	return options;
}

void
repl_bigquery_validate(List *given, Oid catalog)
{
	WrapperOptions options = with_proper_names(given);

	repl_wrapper_options_check(options, catalog);
	/* Or a token of Google's would go to another service by mere oversight. */
	if (repl_option_given(options, "endpoint") && !repl_option_given(options, "token_url"))
		ereport(ERROR, errcode(ERRCODE_FDW_OPTION_NAME_NOT_FOUND),
				errmsg("option \"endpoint\" needs option \"token_url\""),
				errhint("Say where to log in. The token_uri of a key is not used."));
}

/* BigQuery's own documents give its address with the API's path, or without. */
static Url
endpoint_of(WrapperOptions options)
{
	Url url;

	repl_url_parse(repl_option_text(options, "endpoint"), &url);

	const char *api_path = strstr(url.path, "/bigquery/v2");

	if (api_path != NULL)
		url.path = pnstrdup(url.path, api_path - url.path + 1);
	return url;
}

BqOptions
repl_bq_options(const SinkConfig *config)
{
	const char *server = config->server->servername;
	WrapperOptions options =
		with_proper_names(list_concat_copy(config->server->options, config->mapping));

	if (!repl_option_given(options, "service_account_key"))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("the flow's owner has no service account for server \"%s\"", server),
				errhint("Create a user mapping with the option service_account_key."));
	return (BqOptions){
		.server = server,
		.project = repl_option_text(options, "project"),
		.dataset = repl_option_text(options, "dataset"),
		.location = repl_option_text(options, "location"),
		.endpoint = endpoint_of(options),
		.token_url = repl_option_text(options, "token_url"),
		.ca_file = repl_option_text(options, "ca_file"),
		.key = repl_option_text(options, "service_account_key"),
		.clamps_decimals = repl_option_flag(options, "clamp_decimals"),
		.load_interval_ms = repl_option_number(options, "load_interval") * 1000,
		.load_size = repl_option_number(options, "load_size"),
		.job_timeout_ms = repl_option_number(options, "job_timeout") * 1000,
	};
}
