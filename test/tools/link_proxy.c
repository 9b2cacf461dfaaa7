/*
 * link_proxy.c
 *	  A TCP link on loopback that can be slow, silent or broken.
 *
 * Usage: link_proxy SERVER_PORT ONE_WAY_DELAY_MS.  Prints the port that it listens on, then obeys
 * lines on standard input, answering each with "ok", until that closes:
 *
 *	  freeze N	passes N more bytes from the server, then nothing, and prints "frozen"
 *	  cut		closes every connection, and each new one
 *	  mend		serves new connections again; frozen ones stay open and silent
 */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MAX_ENDS 512
#define READ_BYTES (256 * 1024)
#define WINDOW_BYTES (6 * 1024 * 1024) /* in flight; Linux's largest receive window by default */
#define NS_PER_SECOND INT64_C(1000000000)

/* Bytes under way.  An empty packet stands for the end of the stream. */
typedef struct Packet
{
	struct Packet *next;
	int64_t due;
	size_t length;
	size_t sent;
	char data[];
} Packet;

/* One socket, with what was read from it.  Even ends face a client, and the next one its server. */
typedef struct End
{
	int socket; /* 0 if unused */
	bool ended;
	bool frozen;
	size_t queued;
	Packet *first;
	Packet *last;
} End;

static End ends[MAX_ENDS];
static int64_t delay;
static int64_t bytes_until_freeze = -1;
static enum
{
	LINK_UP,
	LINK_FROZEN,
	LINK_CUT
} link_state;

static void
require(bool condition, const char *what)
{
	if (condition)
		return;
	perror(what);
	exit(1);
}

static int64_t
now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

static struct sockaddr_in
loopback(int port)
{
	return (struct sockaddr_in){
		.sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static void
drop_first_packet(End *end)
{
	Packet *packet = end->first;

	end->first = packet->next;
	end->queued -= packet->length;
	free(packet);
}

static void
close_connection(int either_end)
{
	for (End *end = &ends[either_end & ~1]; end <= &ends[either_end | 1]; end++)
	{
		while (end->first != NULL)
			drop_first_packet(end);
		if (end->socket != 0)
			close(end->socket);
		*end = (End){0};
	}
}

static void
open_end(End *end, int socket)
{
	int on = 1;

	setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	fcntl(socket, F_SETFL, O_NONBLOCK);
	*end = (End){.socket = socket, .frozen = link_state == LINK_FROZEN};
}

static void
accept_client(int listener, int server_port)
{
	struct sockaddr_in address = loopback(server_port);
	int client = accept(listener, NULL, NULL);
	int server = socket(AF_INET, SOCK_STREAM, 0);
	int i = 0;

	while (i < MAX_ENDS && ends[i].socket != 0)
		i += 2;
	require(client >= 0 && server >= 0 && i < MAX_ENDS, "accept");

	bool connected = link_state != LINK_CUT &&
					 connect(server, (struct sockaddr *) &address, sizeof(address)) == 0;

	open_end(&ends[i], client);
	open_end(&ends[i + 1], server);
	if (!connected)
		close_connection(i);
}

static void
freeze_if_due(void)
{
	if (bytes_until_freeze != 0)
		return;
	bytes_until_freeze = -1;
	link_state = LINK_FROZEN;
	for (int i = 0; i < MAX_ENDS; i++)
		ends[i].frozen = true;
	puts("frozen");
}

static void
receive(int i)
{
	End *end = &ends[i];
	bool counted = i % 2 == 1 && bytes_until_freeze > 0;
	int64_t limit = counted && bytes_until_freeze < READ_BYTES ? bytes_until_freeze : READ_BYTES;
	Packet *packet = malloc(sizeof(Packet) + limit);

	require(packet != NULL, "malloc");

	ssize_t received = read(end->socket, packet->data, limit);
	size_t length = received > 0 ? received : 0;
	Packet *fitted = realloc(packet, sizeof(Packet) + length);

	require(fitted != NULL, "realloc");
	*fitted = (Packet){.due = now() + delay, .length = length};
	*(end->first == NULL ? &end->first : &end->last->next) = fitted;
	end->last = fitted;
	end->queued += length;
	end->ended = length == 0;
	if (counted)
		bytes_until_freeze -= length;
}

static void
deliver(int i, int64_t time)
{
	End *end = &ends[i];

	while (end->first != NULL && end->first->due <= time)
	{
		Packet *packet = end->first;
		ssize_t sent = send(ends[i ^ 1].socket, packet->data + packet->sent,
							packet->length - packet->sent, MSG_NOSIGNAL);

		if (packet->length == 0 || (sent < 0 && errno != EAGAIN))
		{
			close_connection(i);
			return;
		}
		packet->sent += sent > 0 ? sent : 0;
		if (packet->sent < packet->length)
			return;
		drop_first_packet(end);
	}
}

static void
obey(void)
{
	char line[64];

	if (fgets(line, sizeof(line), stdin) == NULL)
		exit(0);
	if (strncmp(line, "freeze ", 7) == 0)
		bytes_until_freeze = strtoll(line + 7, NULL, 10);
	else
		link_state = strcmp(line, "cut\n") == 0 ? LINK_CUT : LINK_UP;
	for (int i = 0; link_state == LINK_CUT && i < MAX_ENDS; i += 2)
		close_connection(i);
	puts("ok");
}

/* Fills in what each end waits for, and returns the nanoseconds until a packet falls due. */
static int64_t
plan_wait(struct pollfd *waits)
{
	int64_t time = now();
	int64_t timeout = NS_PER_SECOND;

	for (int i = 0; i < MAX_ENDS; i++)
	{
		End *end = &ends[i];
		Packet *outgoing = ends[i ^ 1].first;
		short events = 0;

		if (end->socket != 0 && !end->frozen && !end->ended && end->queued < WINDOW_BYTES)
			events |= POLLIN;
		if (outgoing != NULL && outgoing->due <= time)
			events |= POLLOUT;
		else if (outgoing != NULL && outgoing->due - time < timeout)
			timeout = outgoing->due - time;
		waits[i] = (struct pollfd){.fd = events != 0 ? end->socket : -1, .events = events};
	}
	return timeout;
}

static void
serve_once(int listener, int server_port)
{
	struct pollfd waits[MAX_ENDS + 2];
	int64_t wait = plan_wait(waits);
	struct timespec timeout = {wait / NS_PER_SECOND, wait % NS_PER_SECOND};

	waits[MAX_ENDS] = (struct pollfd){.fd = listener, .events = POLLIN};
	waits[MAX_ENDS + 1] = (struct pollfd){.fd = STDIN_FILENO, .events = POLLIN};
	require(ppoll(waits, MAX_ENDS + 2, &timeout, NULL) >= 0 || errno == EINTR, "ppoll");

	for (int i = 0; i < MAX_ENDS; i++)
		if ((waits[i].events & POLLIN) && (waits[i].revents & ~POLLOUT) && bytes_until_freeze != 0)
			receive(i);

	int64_t time = now();

	for (int i = 0; i < MAX_ENDS; i++)
		deliver(i, time);
	if (waits[MAX_ENDS].revents != 0)
		accept_client(listener, server_port);
	if (waits[MAX_ENDS + 1].revents != 0)
		obey();
	freeze_if_due();
}

int
main(int argc, char **argv)
{
	struct sockaddr_in address = loopback(0);
	socklen_t length = sizeof(address);
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	require(argc == 3, "usage: link_proxy SERVER_PORT ONE_WAY_DELAY_MS");
	require(listener >= 0, "socket");
	require(bind(listener, (struct sockaddr *) &address, length) == 0 &&
				listen(listener, 64) == 0 &&
				getsockname(listener, (struct sockaddr *) &address, &length) == 0,
			"listen");
	delay = strtoll(argv[2], NULL, 10) * (NS_PER_SECOND / 1000);
	setvbuf(stdin, NULL, _IONBF, 0);
	setvbuf(stdout, NULL, _IOLBF, 0);
	printf("%d\n", ntohs(address.sin_port));
	for (;;)
		serve_once(listener, (int) strtol(argv[1], NULL, 10));
}
