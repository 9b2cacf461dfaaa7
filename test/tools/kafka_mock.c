/*
 * kafka_mock.c
 *	  librdkafka's mock cluster, which takes orders on its input and ends with that.
 *
 * Usage: kafka_mock BROKERS.  Prints the brokers' addresses, and then a line for each order:
 *
 *	  topic NAME PARTITIONS		  creates it; others are created when they are first asked for
 *	  leader NAME PARTITION BROKER
 *	  topic_error NAME CODE		  for its metadata; 0 ends that
 *	  errors API CODE COUNT		  for the next requests of that kind; none for messages after "late"
 *	  clear API
 *	  late BROKER MILLISECONDS	  the next messages are stored, but the reply is delayed
 *	  delay BROKER MILLISECONDS	  of all replies
 *	  down BROKER, up BROKER
 */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <librdkafka/rdkafka.h>

#include <librdkafka/rdkafka_mock.h>

#define PRODUCE_API 0
#define METADATA_API 3
#define MOST_DESCRIPTORS 64

static int
number(const char *text)
{
	return (int) strtol(text, NULL, 10);
}

static rd_kafka_resp_err_t
obey(rd_kafka_mock_cluster_t *cluster, const char *order, const char *what, int first, int second)
{
	/* A broker that has been late ignores the cluster's errors for good. */
	static bool was_late = false;

	was_late |= strcmp(order, "late") == 0;
	if (was_late && strcmp(order, "errors") == 0 && number(what) == PRODUCE_API)
		return RD_KAFKA_RESP_ERR__STATE;

	if (strcmp(order, "topic") == 0)
		return rd_kafka_mock_topic_create(cluster, what, first, 1);
	if (strcmp(order, "leader") == 0)
		return rd_kafka_mock_partition_set_leader(cluster, what, first, second);
	if (strcmp(order, "late") == 0)
		return rd_kafka_mock_broker_push_request_error_rtts(cluster, number(what), PRODUCE_API, 1,
															RD_KAFKA_RESP_ERR_NO_ERROR, first);
	if (strcmp(order, "delay") == 0)
		return rd_kafka_mock_broker_set_rtt(cluster, number(what), first);
	if (strcmp(order, "down") == 0)
		return rd_kafka_mock_broker_set_down(cluster, number(what));
	if (strcmp(order, "up") == 0)
		return rd_kafka_mock_broker_set_up(cluster, number(what));

	if (strcmp(order, "topic_error") == 0)
		rd_kafka_mock_topic_set_error(cluster, what, first);
	else if (strcmp(order, "clear") == 0)
		rd_kafka_mock_clear_request_errors(cluster, (int16_t) number(what));
	else if (strcmp(order, "errors") == 0)
		while (second-- > 0)
			rd_kafka_mock_push_request_errors(cluster, (int16_t) number(what), 1, first);
	else
		return RD_KAFKA_RESP_ERR__INVALID_ARG;
	return RD_KAFKA_RESP_ERR_NO_ERROR;
}

/* As a real broker does.  Connections inherit it from the listeners, which the library hides. */
static void
reply_without_delay(void)
{
	for (int descriptor = 0; descriptor < MOST_DESCRIPTORS; descriptor++)
		(void) setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

/*
 * Later releases offer versions that front.js cannot edit, and in which a client can keep the
 * cluster from creating a topic when it is asked for, which is the only way that it can.
 */
static void
keep_to_old_versions(rd_kafka_mock_cluster_t *cluster)
{
	(void) rd_kafka_mock_set_apiversion(cluster, PRODUCE_API, 0, 7);
	(void) rd_kafka_mock_set_apiversion(cluster, METADATA_API, 0, 2);
}

int
main(int argc, char **argv)
{
	char line[1024];
	rd_kafka_conf_t *conf = rd_kafka_conf_new();

	rd_kafka_conf_set_log_cb(conf, NULL);

	rd_kafka_t *handle = rd_kafka_new(RD_KAFKA_PRODUCER, conf, line, sizeof(line));
	rd_kafka_mock_cluster_t *cluster =
		handle != NULL && argc == 2 ? rd_kafka_mock_cluster_new(handle, number(argv[1])) : NULL;

	if (cluster == NULL || setvbuf(stdout, NULL, _IOLBF, 0) != 0)
		return 1;
	keep_to_old_versions(cluster);
	reply_without_delay();
	puts(rd_kafka_mock_cluster_bootstraps(cluster));
	while (fgets(line, sizeof(line), stdin) != NULL)
	{
		const char *words[4];

		for (int i = 0; i < 4; i++)
			if ((words[i] = strtok(i == 0 ? line : NULL, " \n")) == NULL)
				words[i] = "";
		puts(rd_kafka_err2str(
			obey(cluster, words[0], words[1], number(words[2]), number(words[3]))));
	}
	_Exit(0);
}
