/*
 * options.c
 *	  Checks and reads the wrapper's options.
 *
 * librdkafka's own properties are not passed through: some load libraries or run commands, and
 * others would undo the order of messages.  Kerberos would log in as the database server.
 */
#include "postgres.h"

#include "fmgr.h"

#include "support/support.h"
#include "support/wrapper_options.h"
#include "target/kafka/names.h"
#include "target/kafka/options.h"

PG_MODULE_MAGIC;

#define LONGEST_PREFIX 100

static bool
is_brokers(const WrapperOption *option, const char *value)
{
	return value[strspn(value, ", ")] != '\0' &&
		   value[strspn(value, TOPIC_CHARACTERS ":[], ")] == '\0';
}

static bool
is_prefix(const WrapperOption *option, const char *value)
{
	return strlen(value) <= LONGEST_PREFIX && value[strspn(value, TOPIC_CHARACTERS)] == '\0';
}

#define BROKERS .accepts = is_brokers, .expected = "host:port, or several with commas between"

static const WrapperOption known_options[] = {
	{SERVER_OPTION("brokers"), BROKERS},
	{SERVER_OPTION("bootstrap_servers"), BROKERS},
	{SERVER_OPTION("security_protocol"),
	 CHOICE_OF("plaintext", "ssl", "sasl_plaintext", "sasl_ssl")},
	{SERVER_OPTION("sasl_mechanism"), CHOICE_OF("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")},
	{SERVER_OPTION("ca_file"), .names_file = true},
	{SERVER_OPTION("ca")},
	{SERVER_OPTION("topic_prefix"), .accepts = is_prefix,
	 .expected = "up to 100 ASCII letters, digits, dots, hyphens and underscores"},
	{SERVER_OPTION("partitions"), NUMBER_OF("-1", 0, 1, 10000, "a number from 1 to 10000")},
	{SERVER_OPTION("replication_factor"), NUMBER_OF("-1", 0, 1, 100, "a number from 1 to 100")},
	{SERVER_OPTION("cleanup_policy"), CHOICE_OF("delete", "compact", "compact,delete")},
	{SERVER_OPTION("max_message_size"),
	 NUMBER_OF("0", GUC_UNIT_BYTE, 1024, LARGEST_MESSAGE, "a size from 1kB to 256MB")},
	{SERVER_OPTION("compression"), CHOICE_OF("none", "gzip", "snappy", "lz4", "zstd")},
	{SERVER_OPTION("format"), CHOICE_OF("json", "debezium")},
	{SERVER_OPTION("tombstones"), FLAG_OF("true")},
	{SERVER_OPTION("schemas"), FLAG_OF("true")},
	{SERVER_OPTION("decimal_handling"), CHOICE_OF("precise", "string", "double")},
	{MAPPING_OPTION("user")},
	{MAPPING_OPTION("username")},
	{MAPPING_OPTION("password")},
	{MAPPING_OPTION("cert_file"), .names_file = true},
	{MAPPING_OPTION("key_file"), .names_file = true},
	{MAPPING_OPTION("cert")},
	{MAPPING_OPTION("key")},
	{MAPPING_OPTION("key_password")},
	{NULL},
};

/* Options, and the properties that take their values as they are. */
static const struct
{
	const char *option;
	const char *property;
	bool needs_tls;
} properties[] = {
	{"brokers", "bootstrap.servers", false},
	{"bootstrap_servers", "bootstrap.servers", false},
	{"sasl_mechanism", "sasl.mechanism", false},
	{"user", "sasl.username", false},
	{"username", "sasl.username", false},
	{"password", "sasl.password", false},
	{"ca_file", "ssl.ca.location", true},
	{"ca", "ssl.ca.pem", true},
	{"cert_file", "ssl.certificate.location", true},
	{"cert", "ssl.certificate.pem", true},
	{"key_file", "ssl.key.location", true},
	{"key", "ssl.key.pem", true},
	{"key_password", "ssl.key.password", true},
};

/* Is one of two ways to say a thing given? */
static bool
has_either(WrapperOptions options, const char *one, const char *other)
{
	if (repl_option_given(options, one) && repl_option_given(options, other))
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
				errmsg("options \"%s\" and \"%s\" cannot both be given", one, other),
				errhint("Drop one of them."));
	return repl_option_given(options, one) || repl_option_given(options, other);
}

static void
check_server(WrapperOptions options)
{
	if (!has_either(options, "brokers", "bootstrap_servers"))
		ereport(ERROR, errcode(ERRCODE_FDW_OPTION_NAME_NOT_FOUND),
				errmsg("option \"brokers\" is required"),
				errhint("Give the host:port of one or more brokers, with commas between."));
	(void) has_either(options, "ca_file", "ca");
}

static void
check_mapping(WrapperOptions options)
{
	if (has_either(options, "user", "username") != repl_option_given(options, "password") ||
		has_either(options, "cert_file", "cert") != has_either(options, "key_file", "key"))
		ereport(ERROR, errcode(ERRCODE_FDW_OPTION_NAME_NOT_FOUND),
				errmsg("the user mapping holds only half of a pair of credentials"),
				errhint("Give a user with its password, and a certificate with its key."));
}

void
repl_kafka_validate(List *given, Oid catalog)
{
	WrapperOptions options = {known_options, given};

	repl_wrapper_options_check(options, catalog);
	if (catalog == ForeignServerRelationId)
		check_server(options);
	else if (catalog == UserMappingRelationId)
		check_mapping(options);
}

/* A password travels in the clear only if the server says so. */
static const char *
security_protocol(WrapperOptions options, const char *server)
{
	bool logs_in = repl_option_given(options, "password");
	bool needs_tls = false;

	for (size_t i = 0; i < lengthof(properties); i++)
		needs_tls |= properties[i].needs_tls && repl_option_given(options, properties[i].option);
	if (!repl_option_given(options, "security_protocol"))
		return logs_in ? "sasl_ssl" : needs_tls ? "ssl" : "plaintext";

	const char *protocol = repl_option_text(options, "security_protocol");

	if (logs_in != (strstr(protocol, "sasl") != NULL) ||
		(needs_tls && strstr(protocol, "ssl") == NULL))
		ereport(ERROR, errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
				errmsg("the credentials for server \"%s\" do not fit its security_protocol, %s",
					   server, protocol),
				errhint("sasl_ssl and sasl_plaintext go with a user and a password in the user "
						"mapping, and certificates go with ssl and sasl_ssl."));
	return protocol;
}

static List *
add_setting(List *settings, const char *name, const char *value)
{
	Setting *setting = palloc(sizeof(Setting));

	if (value == NULL)
		return settings;
	*setting = (Setting){name, pstrdup(value)};
	return lappend(settings, setting);
}

static const char *
given_copy(WrapperOptions options, const char *name)
{
	return repl_option_given(options, name) ? pstrdup(repl_option_text(options, name)) : NULL;
}

KafkaServer *
repl_kafka_server(const ForeignServer *foreign, List *mapping)
{
	WrapperOptions options = {known_options, list_concat_copy(foreign->options, mapping)};
	KafkaServer *server = palloc(sizeof(KafkaServer));

	check_server(options);
	*server = (KafkaServer){
		.name = pstrdup(foreign->servername),
		.settings =
			add_setting(NIL, "security.protocol", security_protocol(options, foreign->servername)),
		.password = given_copy(options, "password"),
		.topic_prefix = given_copy(options, "topic_prefix"),
		.partitions = repl_option_number(options, "partitions"),
		.replication_factor = repl_option_number(options, "replication_factor"),
		.cleanup_policy = given_copy(options, "cleanup_policy"),
		.max_message_size = repl_option_number(options, "max_message_size"),
		.compression = repl_option_text(options, "compression"),
		.tombstones = repl_option_flag(options, "tombstones"),
		.is_debezium = repl_option_equals(options, "format", "debezium"),
		.with_schemas = repl_option_flag(options, "schemas"),
		.decimals = repl_option_choice(options, "decimal_handling"),
	};
	for (size_t i = 0; i < lengthof(properties); i++)
		server->settings = add_setting(server->settings, properties[i].property,
									   repl_option_text(options, properties[i].option));
	return server;
}
