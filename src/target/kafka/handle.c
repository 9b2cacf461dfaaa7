/*
 * handle.c
 *	  Starts and ends the threads of a librdkafka handle.
 *
 * No thread but the server's own takes a signal or calls into the server.  librdkafka sees to that
 * for the threads that it starts.
 */
#include "postgres.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "storage/ipc.h"

#include "target/kafka/handle.h"

#define RING "!"

typedef struct HeldTopic
{
	rd_kafka_topic_t *topic;
	int consumed; /* so many partitions, from the first */
	struct HeldTopic *next;
} HeldTopic;

static pg_atomic_uint32 living_handles;
static int exit_code;

/*
 * exit() would have OpenSSL free what running threads still use, and their crash would restart
 * the server.  By now it has done all its own cleaning up.
 */
static void
skip_exit_handlers(void)
{
	if (pg_atomic_read_u32(&living_handles) == 0)
		return;
	(void) fflush(NULL);
	_exit(exit_code);
}

/* The handler that is registered last runs first. */
static void
prepare_exit(int code, Datum arg)
{
	exit_code = code;
	if (atexit(skip_exit_handlers) != 0)
		skip_exit_handlers();
}

static void
count_handle(void)
{
	static bool is_first = true;

	if (is_first)
	{
		pg_atomic_init_u32(&living_handles, 0);
		on_proc_exit(prepare_exit, 0);
	}
	is_first = false;
	pg_atomic_add_fetch_u32(&living_handles, 1);
}

static bool
start_thread(pthread_t *thread, void *(*work)(void *), void *arg)
{
	sigset_t all;
	sigset_t former;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &former);

	int failure = pthread_create(thread, NULL, work, arg);

	pthread_sigmask(SIG_SETMASK, &former, NULL);
	return failure == 0;
}

static bool
open_bell(int *bell)
{
	if (pipe(bell) != 0)
		return false;
	for (int end = 0; end < 2; end++)
	{
		(void) fcntl(bell[end], F_SETFL, O_NONBLOCK);
		(void) fcntl(bell[end], F_SETFD, FD_CLOEXEC);
	}
	return true;
}

static rd_kafka_queue_t *
with_bell(KafkaHandle *handle, rd_kafka_queue_t *queue)
{
	rd_kafka_queue_io_event_enable(queue, handle->bell[1], RING, strlen(RING));
	return queue;
}

static void
free_handle(KafkaHandle *handle)
{
	close(handle->bell[0]);
	close(handle->bell[1]);
	free(handle);
}

KafkaHandle *
repl_kafka_handle_create(rd_kafka_type_t type, rd_kafka_conf_t *conf, char *cause, size_t size)
{
	KafkaHandle *handle = calloc(1, sizeof(KafkaHandle));

	if (handle == NULL || !open_bell(handle->bell))
	{
		strlcpy(cause, strerror(errno), size);
		free(handle);
	}
	else if ((handle->library = rd_kafka_new(type, conf, cause, size)) == NULL)
		free_handle(handle);
	else
	{
		count_handle();
		handle->events = with_bell(handle, rd_kafka_queue_get_main(handle->library));
		handle->replies = with_bell(handle, rd_kafka_queue_new(handle->library));
		handle->messages = with_bell(handle, rd_kafka_queue_new(handle->library));
		return handle;
	}
	rd_kafka_conf_destroy(conf);
	return NULL;
}

static void
release_results(KafkaHandle *handle)
{
	if (handle->metadata != NULL)
		rd_kafka_metadata_destroy(handle->metadata);
	if (handle->offsets != NULL)
		rd_kafka_topic_partition_list_destroy(handle->offsets);
	if (handle->reply != NULL)
		rd_kafka_event_destroy(handle->reply);
	if (handle->message != NULL)
		rd_kafka_message_destroy(handle->message);
}

/* This waits for the library's threads, and one of those may be waiting for a name server. */
static void *
destroy(void *arg)
{
	KafkaHandle *handle = arg;

	if (handle->is_asking)
		pthread_join(handle->asker, NULL);
	release_results(handle);
	for (HeldTopic *held = handle->topics; held != NULL; held = held->next)
		while (held->consumed > 0)
			(void) rd_kafka_consume_stop(held->topic, --held->consumed);
	rd_kafka_queue_destroy(handle->messages);
	rd_kafka_queue_destroy(handle->replies);
	rd_kafka_queue_destroy(handle->events);
	for (HeldTopic *held = handle->topics, *next; held != NULL; held = next)
	{
		next = held->next;
		rd_kafka_topic_destroy(held->topic);
		free(held);
	}
	rd_kafka_destroy_flags(handle->library, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
	free_handle(handle);
	pg_atomic_sub_fetch_u32(&living_handles, 1);
	return NULL;
}

void
repl_kafka_handle_release(KafkaHandle *handle)
{
	pthread_t thread;

	if (rd_kafka_type(handle->library) == RD_KAFKA_PRODUCER)
		(void) rd_kafka_purge(handle->library, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT |
												   RD_KAFKA_PURGE_F_NON_BLOCKING);
	if (start_thread(&thread, destroy, handle))
		pthread_detach(thread);
	else
		destroy(handle);
}

rd_kafka_topic_t *
repl_kafka_handle_topic(KafkaHandle *handle, const char *name)
{
	HeldTopic *held = malloc(sizeof(HeldTopic));

	if (held == NULL || (held->topic = rd_kafka_topic_new(handle->library, name, NULL)) == NULL)
	{
		free(held);
		return NULL;
	}
	held->consumed = 0;
	held->next = handle->topics;
	handle->topics = held;
	return held->topic;
}

rd_kafka_topic_t *
repl_kafka_handle_consume(KafkaHandle *handle, const char *name, const int64 *offsets, int count)
{
	if (repl_kafka_handle_topic(handle, name) == NULL)
		return NULL;

	HeldTopic *held = handle->topics;

	for (; held->consumed < count; held->consumed++)
		if (rd_kafka_consume_start_queue(held->topic, held->consumed, offsets[held->consumed],
										 handle->messages) != 0)
			return NULL;
	return held->topic;
}

static void *
ask(void *arg)
{
	KafkaHandle *handle = arg;

	if (handle->question == ASK_METADATA)
		handle->outcome = rd_kafka_metadata(handle->library, handle->topic == NULL, handle->topic,
											&handle->metadata, handle->timeout_ms);
	else
		handle->outcome =
			rd_kafka_offsets_for_times(handle->library, handle->offsets, handle->timeout_ms);
	pg_atomic_exchange_u32(&handle->is_answered, true);

	/* A pipe that is full is readable too. */
	while (write(handle->bell[1], RING, strlen(RING)) < 0 && errno == EINTR)
		;
	return NULL;
}

bool
repl_kafka_handle_ask(KafkaHandle *handle, Question question, int timeout_ms)
{
	if (handle->metadata != NULL)
		rd_kafka_metadata_destroy(handle->metadata);
	handle->metadata = NULL;
	handle->question = question;
	handle->timeout_ms = timeout_ms;
	pg_atomic_init_u32(&handle->is_answered, false);
	handle->is_asking = start_thread(&handle->asker, ask, handle);
	return handle->is_asking;
}

bool
repl_kafka_handle_is_answered(KafkaHandle *handle)
{
	if (handle->is_asking && pg_atomic_read_u32(&handle->is_answered))
	{
		pthread_join(handle->asker, NULL);
		handle->is_asking = false;
	}
	return !handle->is_asking;
}

void
repl_kafka_handle_hush(KafkaHandle *handle)
{
	char rings[256];

	while (read(handle->bell[0], rings, sizeof(rings)) == sizeof(rings))
		;
}
