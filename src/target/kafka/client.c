/*
 * client.c
 *	  Waits for a Kafka cluster, and tells what went wrong with it.
 *
 * librdkafka retries for ever, and tells of its troubles through callbacks.  Those run on our own
 * thread, but under the library's frames, so they only take notes.  The time limit is ours.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/timestamp.h"

#include "source/common.h"
#include "support/support.h"
#include "target/kafka/client.h"

/* Brokers close idle connections, and a name may have an address that does not work. */
#define ALL_DOWN_PATIENCE_MS 2000
#define RETRY_NOTE "encountered error: "

static const Setting common_settings[] = {
	{"client.id", "postgresql-replication"},
	{"allow.auto.create.topics", "false"},
	{"ssl.endpoint.identification.algorithm", "https"},
	{"socket.nagle.disable", "true"},
	{"socket.keepalive.enable", "true"},
	{"reconnect.backoff.ms", "20"},
	{"reconnect.backoff.max.ms", "500"},
	{"log.queue", "true"},
	{NULL, NULL},
};

void
repl_kafka_note_trouble(KafkaClient *client, rd_kafka_resp_err_t code, const char *text)
{
	client->trouble.code = code;
	strlcpy(client->trouble.text, text, sizeof(client->trouble.text));
}

void
repl_kafka_note_answer(KafkaClient *client)
{
	client->silent_since = 0;
	client->all_down = false;
	client->trouble.code = RD_KAFKA_RESP_ERR_NO_ERROR;
}

static bool
is_refusal(const Trouble *trouble)
{
	return trouble->code == RD_KAFKA_RESP_ERR__AUTHENTICATION ||
		   trouble->code == RD_KAFKA_RESP_ERR__SSL;
}

/* The library's codes do not tell a login or a handshake that was refused from one that was cut. */
static rd_kafka_resp_err_t
true_code(rd_kafka_resp_err_t code, const char *text)
{
	if (strstr(text, "SSL routines") != NULL &&
		(strstr(text, "certificate") != NULL || strstr(text, "unknown ca") != NULL))
		return RD_KAFKA_RESP_ERR__SSL;
	if (code == RD_KAFKA_RESP_ERR__SSL ||
		(code == RD_KAFKA_RESP_ERR__AUTHENTICATION &&
		 (strstr(text, "Local: ") != NULL || strstr(text, "Disconnected") != NULL)))
		return RD_KAFKA_RESP_ERR__TRANSPORT;
	return code;
}

static void
on_error(rd_kafka_t *library, int code, const char *text, void *arg)
{
	KafkaClient *client = arg;
	const char *password = client->server->password;

	/* A broker's refusal may repeat what we sent. */
	bool has_secret = password != NULL && strstr(text, "SASL") != NULL &&
					  strstr(strstr(text, "SASL"), password) != NULL;

	if (code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN)
		client->all_down = true;
	else if (!is_refusal(&client->trouble))
		repl_kafka_note_trouble(client, true_code(code, text),
								has_secret ? rd_kafka_err2str(code) : text);
}

/* Only the library's debugging output says why it is sending messages again. */
static void
on_log(const rd_kafka_t *library, int level, const char *facility, const char *text)
{
	KafkaClient *client = rd_kafka_opaque(library);
	const char *note = strstr(text, RETRY_NOTE "Broker: ");

	if (note != NULL && !is_refusal(&client->trouble))
	{
		repl_kafka_note_trouble(client, RD_KAFKA_RESP_ERR__RETRY, note + strlen(RETRY_NOTE));
		client->trouble.text[strcspn(client->trouble.text, "(")] = '\0';
	}
}

static void
on_throttle(rd_kafka_t *library, const char *broker, int32_t id, int milliseconds, void *arg)
{
	((KafkaClient *) arg)->throttle_ms = milliseconds;
}

static void
on_delivery(rd_kafka_t *library, const rd_kafka_message_t *message, void *arg)
{
	KafkaClient *client = arg;
	Trouble *refusal = &client->refusal;

	client->pending_messages--;
	client->pending_bytes -= (int64) (message->len + message->key_len);
	if (message->err == RD_KAFKA_RESP_ERR_NO_ERROR)
		repl_kafka_note_answer(client);
	else if (refusal->code == RD_KAFKA_RESP_ERR_NO_ERROR ||
			 refusal->code == RD_KAFKA_RESP_ERR__PURGE_QUEUE)
	{
		refusal->code = message->err;
		strlcpy(refusal->text, rd_kafka_topic_name(message->rkt), sizeof(refusal->text));
	}
}

/* A broker's words may be in any encoding. */
static char *
printable(const char *text)
{
	char *copy = pstrdup(text);

	for (char *at = copy; *at != '\0'; at++)
		if (*at < ' ' || *at > '~')
			*at = '?';
	for (size_t end = strlen(copy); end > 0 && strchr(" .", copy[end - 1]) != NULL; end--)
		copy[end - 1] = '\0';
	return copy;
}

typedef struct Diagnosis
{
	rd_kafka_resp_err_t code;
	int sqlerrcode;
	const char *hint;
} Diagnosis;

#define ACL_HINT "Have the cluster's ACLs allow this for the user of the user mapping."
#define SIZE_HINT "Set the server's max_message_size to what the topic's max.message.bytes allows."
#define TOPIC_HINT "Create the topic again. replication.repair fills a table's topic anew."
#define LOGIN_HINT "Check the user mapping, and the server's security_protocol and sasl_mechanism."
#define TLS_HINT "Check the server's ca_file, and the certificate of the user mapping."
#define CREATE_HINT                                                                                \
	"Mend the server's partitions, replication_factor or topic_prefix, or create the topic "       \
	"yourself."
#define MISFIT ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE

/* What takes a person.  All else passes. */
static const Diagnosis diagnoses[] = {
	{RD_KAFKA_RESP_ERR__AUTHENTICATION, ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION, LOGIN_HINT},
	{RD_KAFKA_RESP_ERR_SASL_AUTHENTICATION_FAILED, ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION,
	 LOGIN_HINT},
	{RD_KAFKA_RESP_ERR__SSL, ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION, TLS_HINT},
	{RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED, ERRCODE_INSUFFICIENT_PRIVILEGE, ACL_HINT},
	{RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED, ERRCODE_INSUFFICIENT_PRIVILEGE, ACL_HINT},
	{RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE, MISFIT, SIZE_HINT},
	{RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE, MISFIT, SIZE_HINT},
	{RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC, ERRCODE_UNDEFINED_OBJECT, TOPIC_HINT},
	{RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION, ERRCODE_INVALID_NAME,
	 "Choose another name. Kafka takes names that differ only in dots and underscores for one."},
	{RD_KAFKA_RESP_ERR_INVALID_PARTITIONS, MISFIT, CREATE_HINT},
	{RD_KAFKA_RESP_ERR_INVALID_REPLICATION_FACTOR, MISFIT, CREATE_HINT},
	{RD_KAFKA_RESP_ERR_INVALID_CONFIG, MISFIT, CREATE_HINT},
	{RD_KAFKA_RESP_ERR_POLICY_VIOLATION, MISFIT, CREATE_HINT},
	{RD_KAFKA_RESP_ERR_INVALID_RECORD, MISFIT,
	 "See the broker's log. A compacted topic needs a table with a key."},
	{RD_KAFKA_RESP_ERR_UNSUPPORTED_COMPRESSION_TYPE, MISFIT, "Choose another compression."},
	{RD_KAFKA_RESP_ERR_UNSUPPORTED_FOR_MESSAGE_FORMAT, MISFIT, "Upgrade the brokers."},
	{RD_KAFKA_RESP_ERR__UNSUPPORTED_FEATURE, MISFIT, "Upgrade the brokers."},
};

static Diagnosis
diagnose(rd_kafka_resp_err_t code)
{
	for (size_t i = 0; i < lengthof(diagnoses); i++)
		if (diagnoses[i].code == code)
			return diagnoses[i];
	return (Diagnosis){code, ERRCODE_CONNECTION_FAILURE,
					   "Check that the brokers are up and can be reached, also under the names "
					   "that they advertise."};
}

bool
repl_kafka_is_passing(rd_kafka_resp_err_t code)
{
	return repl_error_is_passing(diagnose(code).sqlerrcode);
}

void
repl_kafka_fail(KafkaClient *client, const char *action, rd_kafka_resp_err_t code, const char *text)
{
	Diagnosis diagnosis = diagnose(code);

	ereport(ERROR, errcode(diagnosis.sqlerrcode),
			errmsg("could not %s on server \"%s\"", action, client->server->name),
			errdetail_internal("%s.", printable(text != NULL ? text : rd_kafka_err2str(code))),
			errhint("%s", diagnosis.hint));
}

void
repl_kafka_serve(KafkaClient *client)
{
	char text[sizeof(client->trouble.text)];

	while (rd_kafka_poll(client->handle->library, 0) > 0)
		;

	rd_kafka_resp_err_t fatal = rd_kafka_fatal_error(client->handle->library, text, sizeof(text));
	rd_kafka_resp_err_t refused = client->refusal.code;

	if (is_refusal(&client->trouble))
		repl_kafka_fail(client, "log in", client->trouble.code, client->trouble.text);

	/* One failure has the library drop all other messages, which may be reported first. */
	if (fatal != RD_KAFKA_RESP_ERR_NO_ERROR && fatal != RD_KAFKA_RESP_ERR__GAPLESS_GUARANTEE)
		repl_kafka_fail(client, "write", fatal, text);
	if (refused != RD_KAFKA_RESP_ERR_NO_ERROR &&
		(refused != RD_KAFKA_RESP_ERR__PURGE_QUEUE || client->pending_messages == 0))
		repl_kafka_fail(client, psprintf("write to topic \"%s\"", client->refusal.text), refused,
						NULL);
}

void
repl_kafka_begin_wait(KafkaClient *client)
{
	client->silent_since = 0;
}

static void
fail_for_silence(KafkaClient *client)
{
	const char *text = psprintf("There was no answer for %d ms", *client->timeout_ms);

	if (client->trouble.code != RD_KAFKA_RESP_ERR_NO_ERROR)
		text = client->trouble.text;
	else if (client->all_down)
		text = "All brokers are down";
	else if (client->throttle_ms > 0)
		text = psprintf("%s, and a broker throttles us by %d ms", text, client->throttle_ms);
	repl_kafka_fail(client, client->pending_messages > 0 ? "deliver messages" : "reach the brokers",
					RD_KAFKA_RESP_ERR__TIMED_OUT, text);
}

void
repl_kafka_wait(KafkaClient *client, long milliseconds)
{
	int patience =
		client->all_down ? Min(ALL_DOWN_PATIENCE_MS, *client->timeout_ms) : *client->timeout_ms;

	if (client->silent_since == 0)
		client->silent_since = GetCurrentTimestamp();
	else if (repl_time_has_passed(client->silent_since, patience))
		fail_for_silence(client);
	repl_source_wait_socket(client->handle->bell[0], WL_SOCKET_READABLE, milliseconds);
	repl_kafka_handle_hush(client->handle);
	repl_kafka_serve(client);
}

static void
configure(const KafkaServer *server, rd_kafka_conf_t *conf, const Setting *setting)
{
	char cause[128];

	if (rd_kafka_conf_set(conf, setting->name, setting->value, cause, sizeof(cause)) ==
		RD_KAFKA_CONF_OK)
		return;
	rd_kafka_conf_destroy(conf);
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("librdkafka %s does not take the \"%s\" of server \"%s\"",
				   rd_kafka_version_str(), setting->name, server->name),
			errhint("Install a librdkafka that was built with TLS, SASL and all compressions."));
}

static rd_kafka_conf_t *
create_conf(KafkaClient *client, rd_kafka_type_t type, const Setting *settings)
{
	rd_kafka_conf_t *conf = rd_kafka_conf_new();

	for (const Setting *setting = common_settings; setting->name != NULL; setting++)
		configure(client->server, conf, setting);
	for (const Setting *setting = settings; setting->name != NULL; setting++)
		configure(client->server, conf, setting);
	foreach_item (Setting, setting, client->server->settings)
		configure(client->server, conf, setting);
	rd_kafka_conf_set_opaque(conf, client);
	rd_kafka_conf_set_error_cb(conf, on_error);
	rd_kafka_conf_set_log_cb(conf, on_log);
	rd_kafka_conf_set_throttle_cb(conf, on_throttle);
	if (type == RD_KAFKA_PRODUCER)
		rd_kafka_conf_set_dr_msg_cb(conf, on_delivery);
	return conf;
}

static void
release_handle(void *arg)
{
	repl_kafka_handle_release(arg);
}

KafkaClient *
repl_kafka_connect(const KafkaServer *server, rd_kafka_type_t type, const Setting *settings,
				   const int *timeout_ms)
{
	KafkaClient *client = palloc(sizeof(KafkaClient));
	char cause[512];

	*client =
		(KafkaClient){.server = server, .context = CurrentMemoryContext, .timeout_ms = timeout_ms};
	client->handle =
		repl_kafka_handle_create(type, create_conf(client, type, settings), cause, sizeof(cause));
	if (client->handle == NULL)
		repl_kafka_fail(client, "set up a connection",
						strstr(cause, "ssl.") != NULL ? RD_KAFKA_RESP_ERR__SSL
													  : RD_KAFKA_RESP_ERR__CRIT_SYS_RESOURCE,
						cause);
	client->on_delete = (MemoryContextCallback){.func = release_handle, .arg = client->handle};
	MemoryContextRegisterResetCallback(client->context, &client->on_delete);
	rd_kafka_set_log_queue(client->handle->library, NULL);
	return client;
}
