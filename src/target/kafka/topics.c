/*
 * topics.c
 *	  Asks a Kafka cluster about its topics, and creates them.
 *
 * While leaders change, answers are incomplete for a moment.  We ask again until the time is up.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "source/common.h"
#include "support/support.h"
#include "target/kafka/topics.h"

#define USUAL_MESSAGE_LIMIT 1048588
#define STEP_MS 100
/*
 * A question that nobody waits for any longer should end soon, but a slow broker must get through.
 */
#define FIRST_TRY_MS 2000
/* Not all brokers know of a new topic at once. */
#define PROPAGATION_MS 2000

KafkaTopic *
repl_kafka_topic(KafkaClient *client, const char *name)
{
	foreach_item (KafkaTopic, known, client->topics)
		if (strcmp(known->name, name) == 0)
			return known;

	MemoryContext caller = MemoryContextSwitchTo(client->context);
	KafkaTopic *topic = palloc0(sizeof(KafkaTopic));

	topic->name = pstrdup(name);
	topic->handle = repl_kafka_handle_topic(client->handle, name);
	if (topic->handle == NULL)
		repl_kafka_fail(client, psprintf("open topic \"%s\"", name), rd_kafka_last_error(), NULL);
	client->topics = lappend(client->topics, topic);
	MemoryContextSwitchTo(caller);
	return topic;
}

/* One inquiry may take several questions. */
typedef struct Inquiry
{
	KafkaClient *client;
	const char *action;
	int try_ms;
} Inquiry;

static Inquiry
begin_inquiry(KafkaClient *client, const char *verb, const KafkaTopic *topic)
{
	repl_kafka_begin_wait(client);
	return (Inquiry){client, topic == NULL ? verb : psprintf("%s topic \"%s\"", verb, topic->name),
					 FIRST_TRY_MS};
}

static rd_kafka_resp_err_t
ask(Inquiry *inquiry, Question question)
{
	KafkaClient *client = inquiry->client;

	if (!repl_kafka_handle_ask(client->handle, question, inquiry->try_ms))
		return RD_KAFKA_RESP_ERR__CRIT_SYS_RESOURCE;
	while (!repl_kafka_handle_is_answered(client->handle))
		repl_kafka_wait(client, STEP_MS);
	return client->handle->outcome;
}

/* False if the question is to be asked again. */
static bool
settles(Inquiry *inquiry, rd_kafka_resp_err_t outcome, const char *text)
{
	KafkaClient *client = inquiry->client;

	if (outcome == RD_KAFKA_RESP_ERR_NO_ERROR)
	{
		repl_kafka_note_answer(client);
		return true;
	}
	if (!repl_kafka_is_passing(outcome))
		repl_kafka_fail(client, inquiry->action, outcome, text);
	if (outcome == RD_KAFKA_RESP_ERR__TIMED_OUT)
		inquiry->try_ms = Min(inquiry->try_ms, PG_INT32_MAX / 4) * 2;
	else if (outcome != RD_KAFKA_RESP_ERR__TRANSPORT)
		repl_kafka_note_trouble(client, outcome, text != NULL ? text : rd_kafka_err2str(outcome));
	repl_source_sleep(STEP_MS);
	repl_kafka_wait(client, 0);
	return false;
}

static rd_kafka_resp_err_t
count_partitions(const rd_kafka_metadata_t *metadata, KafkaTopic *topic)
{
	for (int i = 0; i < metadata->topic_cnt; i++)
	{
		const rd_kafka_metadata_topic_t *found = &metadata->topics[i];

		if (found->topic == NULL || strcmp(found->topic, topic->name) != 0)
			continue;
		if (found->err == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART)
			topic->partitions = 0;
		else if (found->err != RD_KAFKA_RESP_ERR_NO_ERROR)
			return found->err;
		else if (found->partition_cnt <= 0)
			break;
		else
		{
			topic->partitions = found->partition_cnt;
			topic->leader = found->partitions[0].leader;
		}
		return RD_KAFKA_RESP_ERR_NO_ERROR;
	}
	return RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE;
}

bool
repl_kafka_topic_look(KafkaClient *client, KafkaTopic *topic)
{
	Inquiry inquiry = begin_inquiry(client, "look up", topic);
	rd_kafka_resp_err_t outcome;

	client->handle->topic = topic->handle;
	do
	{
		if ((outcome = ask(&inquiry, ASK_METADATA)) == RD_KAFKA_RESP_ERR_NO_ERROR)
			outcome = count_partitions(client->handle->metadata, topic);
	} while (!settles(&inquiry, outcome, NULL));
	return topic->partitions > 0;
}

static bool
appears(KafkaClient *client, KafkaTopic *topic, int milliseconds)
{
	TimestampTz began = GetCurrentTimestamp();

	while (!repl_kafka_topic_look(client, topic))
	{
		if (repl_time_has_passed(began, milliseconds))
			return false;
		repl_source_sleep(STEP_MS);
	}
	return true;
}

void
repl_kafka_topic_require(KafkaClient *client, KafkaTopic *topic)
{
	if (!appears(client, topic, PROPAGATION_MS))
		repl_kafka_fail(client, psprintf("find topic \"%s\"", topic->name),
						RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC, "It was deleted");
}

List *
repl_kafka_topic_names(KafkaClient *client)
{
	Inquiry inquiry = begin_inquiry(client, "list the topics", NULL);
	List *names = NIL;

	client->handle->topic = NULL;
	while (!settles(&inquiry, ask(&inquiry, ASK_METADATA), NULL))
		;
	for (int i = 0; i < client->handle->metadata->topic_cnt; i++)
	{
		const char *name = client->handle->metadata->topics[i].topic;

		if (name != NULL && repl_kafka_is_topic_name(name) && strncmp(name, "__", 2) != 0)
			names = lappend(names, pstrdup(name));
	}
	return names;
}

char *
repl_kafka_cluster_id(KafkaClient *client)
{
	char copy[NAMEDATALEN] = "";

	(void) repl_kafka_topic_names(client);

	char *id = rd_kafka_clusterid(client->handle->library, 0);

	if (id != NULL)
	{
		strlcpy(copy, id, Min(strspn(id, TOPIC_CHARACTERS) + 1, sizeof(copy)));
		rd_kafka_mem_free(client->handle->library, id);
	}
	return pstrdup(copy);
}

static rd_kafka_resp_err_t
ask_offsets(Inquiry *inquiry, const KafkaTopic *topic, int64 which, int64 *offsets)
{
	KafkaHandle *handle = inquiry->client->handle;

	if (handle->offsets != NULL)
		rd_kafka_topic_partition_list_destroy(handle->offsets);
	handle->offsets = rd_kafka_topic_partition_list_new(topic->partitions);
	for (int i = 0; i < topic->partitions; i++)
		rd_kafka_topic_partition_list_add(handle->offsets, topic->name, i)->offset = which;

	rd_kafka_resp_err_t outcome = ask(inquiry, ASK_OFFSETS);

	for (int i = 0; i < topic->partitions && outcome == RD_KAFKA_RESP_ERR_NO_ERROR; i++)
	{
		offsets[i] = handle->offsets->elems[i].offset;
		outcome = handle->offsets->elems[i].err;
		if (outcome == RD_KAFKA_RESP_ERR_NO_ERROR && offsets[i] < 0)
			outcome = RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE;
	}
	return outcome;
}

int64 *
repl_kafka_topic_offsets(KafkaClient *client, const KafkaTopic *topic, int64 which)
{
	Inquiry inquiry = begin_inquiry(client, "read the offsets of", topic);
	int64 *offsets = palloc(sizeof(int64) * topic->partitions);

	while (!settles(&inquiry, ask_offsets(&inquiry, topic, which, offsets), NULL))
		;
	return offsets;
}

/* The reply lasts until the next one. */
static rd_kafka_event_t *
await_reply(KafkaClient *client)
{
	KafkaHandle *handle = client->handle;

	if (handle->reply != NULL)
		rd_kafka_event_destroy(handle->reply);
	while ((handle->reply = rd_kafka_queue_poll(handle->replies, 0)) == NULL)
		repl_kafka_wait(client, STEP_MS);
	return handle->reply;
}

static void
request_creation(KafkaClient *client, const KafkaTopic *topic)
{
	const KafkaServer *server = client->server;
	const char *size = psprintf("%d", server->max_message_size);
	char cause[256];
	rd_kafka_NewTopic_t *request = rd_kafka_NewTopic_new(
		topic->name, server->partitions, server->replication_factor, cause, sizeof(cause));

	if (request == NULL)
		repl_kafka_fail(client, "create a topic", RD_KAFKA_RESP_ERR_INVALID_CONFIG, cause);
	if (server->cleanup_policy != NULL)
		rd_kafka_NewTopic_set_config(request, "cleanup.policy", server->cleanup_policy);
	if (server->max_message_size > USUAL_MESSAGE_LIMIT)
		rd_kafka_NewTopic_set_config(request, "max.message.bytes", size);
	rd_kafka_CreateTopics(client->handle->library, &request, 1, NULL, client->handle->replies);
	rd_kafka_NewTopic_destroy(request);
}

static bool
is_created(Inquiry *inquiry, rd_kafka_event_t *reply)
{
	size_t count = 0;

	if (rd_kafka_event_error(reply) == RD_KAFKA_RESP_ERR__UNSUPPORTED_FEATURE)
		return settles(inquiry, RD_KAFKA_RESP_ERR_INVALID_CONFIG,
					   rd_kafka_event_error_string(reply));
	if (rd_kafka_event_error(reply) != RD_KAFKA_RESP_ERR_NO_ERROR)
		return settles(inquiry, rd_kafka_event_error(reply), rd_kafka_event_error_string(reply));

	const rd_kafka_topic_result_t **results =
		rd_kafka_CreateTopics_result_topics(rd_kafka_event_CreateTopics_result(reply), &count);

	if (count != 1 || results[0] == NULL)
		return settles(inquiry, RD_KAFKA_RESP_ERR__BAD_MSG, NULL);
	return rd_kafka_topic_result_error(results[0]) == RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS ||
		   settles(inquiry, rd_kafka_topic_result_error(results[0]),
				   rd_kafka_topic_result_error_string(results[0]));
}

void
repl_kafka_topic_create(KafkaClient *client, KafkaTopic *topic)
{
	Inquiry inquiry = begin_inquiry(client, "create", topic);

	do
		request_creation(client, topic);
	while (!is_created(&inquiry, await_reply(client)));
	if (!appears(client, topic, *client->timeout_ms))
		repl_kafka_fail(client, inquiry.action, RD_KAFKA_RESP_ERR__TIMED_OUT,
						"The brokers took the request, but do not list the topic");
}

static void
take_limits(KafkaTopic *topic, const rd_kafka_ConfigResource_t *resource)
{
	size_t count = 0;
	const rd_kafka_ConfigEntry_t **entries = rd_kafka_ConfigResource_configs(resource, &count);

	for (size_t i = 0; i < count; i++)
	{
		const char *name = rd_kafka_ConfigEntry_name(entries[i]);
		const char *value = rd_kafka_ConfigEntry_value(entries[i]);

		if (value != NULL && repl_text_equal(name, "cleanup.policy"))
			topic->is_compacted = strstr(value, "compact") != NULL;
		else if (value != NULL && repl_text_equal(name, "max.message.bytes"))
			topic->max_message_size = (int) Min(strtoul(value, NULL, 10), LARGEST_MESSAGE);
	}
}

/* From a broker that we need anyway, and not from the controller. */
static void
request_limits(KafkaClient *client, const KafkaTopic *topic)
{
	rd_kafka_t *library = client->handle->library;
	rd_kafka_AdminOptions_t *options =
		rd_kafka_AdminOptions_new(library, RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS);
	rd_kafka_ConfigResource_t *resource =
		rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, topic->name);
	char cause[128];

	if (topic->leader >= 0)
		(void) rd_kafka_AdminOptions_set_broker(options, topic->leader, cause, sizeof(cause));
	rd_kafka_DescribeConfigs(library, &resource, 1, options, client->handle->replies);
	rd_kafka_ConfigResource_destroy(resource);
	rd_kafka_AdminOptions_destroy(options);
}

/* Not being told is an answer too. */
static bool
has_limits(Inquiry *inquiry, KafkaTopic *topic, rd_kafka_event_t *reply)
{
	rd_kafka_resp_err_t outcome = rd_kafka_event_error(reply);
	size_t count = 0;

	if (outcome != RD_KAFKA_RESP_ERR_NO_ERROR)
		return !repl_kafka_is_passing(outcome) || settles(inquiry, outcome, NULL);

	const rd_kafka_ConfigResource_t **resources = rd_kafka_DescribeConfigs_result_resources(
		rd_kafka_event_DescribeConfigs_result(reply), &count);

	if (count == 1 && resources[0] != NULL)
		take_limits(topic, resources[0]);
	return true;
}

void
repl_kafka_topic_read_limits(KafkaClient *client, KafkaTopic *topic)
{
	const KafkaServer *server = client->server;
	Inquiry inquiry = begin_inquiry(client, "read the settings of", topic);

	topic->max_message_size =
		server->max_message_size > 0 ? server->max_message_size : USUAL_MESSAGE_LIMIT;
	topic->is_compacted =
		server->cleanup_policy != NULL && strstr(server->cleanup_policy, "compact") != NULL;
	do
		request_limits(client, topic);
	while (!has_limits(&inquiry, topic, await_reply(client)));
	if (server->max_message_size > 0)
		topic->max_message_size = Min(topic->max_message_size, server->max_message_size);
	topic->has_limits = true;
}
