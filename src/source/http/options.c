/*
 * options.c
 *	  Checks and reads the wrapper's options.
 */
#include "postgres.h"

#include <limits.h>

#include "foreign/foreign.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "source/http/options.h"
#include "support/support.h"
#include "transport/words.h"

#define SKIP_PAGE_SIZE 1000

static bool
is_path(const WrapperOption *option, const char *value)
{
	return strncmp(value, "//", 2) != 0 && !repl_url_has_scheme(value);
}

static bool
is_user(const WrapperOption *option, const char *value)
{
	return strchr(value, ':') == NULL;
}

static bool
is_property(const WrapperOption *option, const char *value)
{
	return value[0] != '\0' && value[0] != '/' && value[strlen(value) - 1] != '/' &&
		   strstr(value, "//") == NULL;
}

static const WrapperOption known_options[] = {
	{SERVER_OPTION("url"), HTTP_ADDRESS, .required = true},
	{SERVER_OPTION("protocol"), CHOICE_OF("odata", "feed")},
	{SERVER_OPTION("token_url"), HTTP_ADDRESS},
	{SERVER_OPTION("ca_file"), .names_file = true},
	{SERVER_OPTION("timeout"),
	 NUMBER_OF("2min", GUC_UNIT_MS, 100, INT_MAX, "a time of 100ms or more")},
	{SERVER_OPTION("max_reply_size"),
	 NUMBER_OF("32MB", GUC_UNIT_KB, 1, 256 * 1024, "a size from 1kB to 256MB")},
	{SERVER_OPTION("retries"), NUMBER_OF("4", 0, 0, 20, "a number from 0 to 20")},
	{MAPPING_OPTION("user"), .accepts = is_user, .expected = "a name without a colon"},
	{MAPPING_OPTION("password")},
	{MAPPING_OPTION("bearer_token"), HTTP_TOKEN},
	{MAPPING_OPTION("client_id")},
	{MAPPING_OPTION("client_secret")},
	{MAPPING_OPTION("scope")},
	{TABLE_OPTION("path"), .accepts = is_path, .expected = "a path relative to the server's url"},
	{TABLE_OPTION("filter")},
	{TABLE_OPTION("page_size"), NUMBER_OF("0", 0, 0, INT_MAX, "a number of rows")},
	{TABLE_OPTION("paging"), CHOICE_OF("links", "skip")},
	{TABLE_OPTION("format"), CHOICE_OF("json", "atom")},
	{TABLE_OPTION("track_changes"), FLAG_OF("false")},
	{COLUMN_OPTION("property"), .accepts = is_property,
	 .expected = "a name, or names between slashes"},
	{COLUMN_OPTION("key"), FLAG_OF("false")},
	{NULL},
};

static WrapperOptions
options_of(List *given)
{
	return (WrapperOptions){known_options, given};
}

static void
check_mapping(WrapperOptions options)
{
	bool basic = repl_option_given(options, "user");
	bool oauth = repl_option_given(options, "client_id");

	if (basic + oauth + repl_option_given(options, "bearer_token") > 1 ||
		basic != repl_option_given(options, "password") ||
		oauth != repl_option_given(options, "client_secret") ||
		(!oauth && repl_option_given(options, "scope")))
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
				errmsg("the user mapping must hold one whole set of credentials"),
				errhint("Give user and password; or bearer_token; or client_id, client_secret and "
						"optionally scope."));
}

void
repl_http_check_options(List *options, Oid catalog)
{
	repl_wrapper_options_check(options_of(options), catalog);
	if (catalog == UserMappingRelationId)
		check_mapping(options_of(options));
}

HttpServer *
repl_http_server(Oid id, Oid user)
{
	ForeignServer *foreign = GetForeignServer(id);
	WrapperOptions options =
		options_of(list_concat_copy(foreign->options, repl_mapping_options(id, user)));
	HttpServer *server = palloc(sizeof(HttpServer));

	*server = (HttpServer){
		.name = foreign->servername,
		.is_feed = repl_option_equals(options, "protocol", "feed"),
		.ca_file = repl_option_text(options, "ca_file"),
		.timeout_ms = repl_option_number(options, "timeout"),
		.max_reply_kb = repl_option_number(options, "max_reply_size"),
		.retries = repl_option_number(options, "retries"),
		.user = repl_option_text(options, "user"),
		.password = repl_option_text(options, "password"),
		.bearer_token = repl_option_text(options, "bearer_token"),
		.client_id = repl_option_text(options, "client_id"),
		.client_secret = repl_option_text(options, "client_secret"),
		.scope = repl_option_text(options, "scope"),
		.token_url = repl_option_text(options, "token_url"),
	};
	if (!repl_option_given(options, "url") ||
		!repl_url_parse(repl_option_text(options, "url"), &server->url))
		ereport(ERROR, errcode(ERRCODE_FDW_OPTION_NAME_NOT_FOUND),
				errmsg("server \"%s\" has no valid url", server->name),
				errhint("Set the option with ALTER SERVER."));
	return server;
}

static List *
split_path(const char *property)
{
	List *parts = NIL;

	for (const char *slash; (slash = strchr(property, '/')) != NULL; property = slash + 1)
		parts = lappend(parts, pnstrdup(property, slash - property));
	return lappend(parts, pstrdup(property));
}

static HttpColumn *
describe_column(Form_pg_attribute attribute, bool of_feed)
{
	WrapperOptions options =
		options_of(GetForeignColumnOptions(attribute->attrelid, attribute->attnum));
	HttpColumn *column = palloc0(sizeof(HttpColumn));
	Oid input;

	column->index = attribute->attnum - 1;
	column->name = pstrdup(NameStr(attribute->attname));
	column->property = repl_option_given(options, "property")
						   ? repl_option_text(options, "property")
						   : column->name;
	column->path = split_path(column->property);
	column->key = of_feed ? strcmp(column->property, "id") == 0 : repl_option_flag(options, "key");
	column->wanted = true;
	column->base_type = getBaseType(attribute->atttypid);
	column->typmod = attribute->atttypmod;
	getTypeInputInfo(attribute->atttypid, &input, &column->input_parameter);
	fmgr_info(input, &column->input);
	return column;
}

HttpTable *
repl_http_table(Relation relation, Oid user)
{
	ForeignTable *foreign = GetForeignTable(RelationGetRelid(relation));
	WrapperOptions options = options_of(foreign->options);
	TupleDesc attributes = RelationGetDescr(relation);
	HttpTable *table = palloc0(sizeof(HttpTable));

	table->name = pstrdup(RelationGetRelationName(relation));
	table->server = repl_http_server(foreign->serverid, user);
	table->path = repl_option_text(options, "path");
	if (table->path == NULL)
		table->path = table->server->is_feed ? "" : table->name;
	table->filter = repl_option_text(options, "filter");
	table->pages_by_skip = repl_option_equals(options, "paging", "skip");
	table->page_size = repl_option_number(options, "page_size");
	if (table->pages_by_skip && table->page_size == 0)
		table->page_size = SKIP_PAGE_SIZE;
	table->prefers_atom = repl_option_equals(options, "format", "atom");
	table->tracks_changes = repl_option_flag(options, "track_changes") && !table->server->is_feed;
	table->attribute_count = attributes->natts;
	for (int i = 0; i < attributes->natts; i++)
		if (!TupleDescAttr(attributes, i)->attisdropped)
			table->columns = lappend(table->columns, describe_column(TupleDescAttr(attributes, i),
																	 table->server->is_feed));
	return table;
}

List *
repl_http_key_columns(const HttpTable *table)
{
	List *key = NIL;

	foreach_item (HttpColumn, column, table->columns)
		if (column->key)
			key = lappend(key, column);
	return key;
}
