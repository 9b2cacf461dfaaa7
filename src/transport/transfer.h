/*
 * transfer.h
 *	  One HTTP exchange, bounded in time and size, and tried again while the fault may pass.
 *
 * This folder is linked into each module that speaks HTTP, so that the core needs no libcurl.
 */
#ifndef REPL_TRANSPORT_TRANSFER_H
#define REPL_TRANSPORT_TRANSFER_H

#include "transport/url.h"

typedef struct Transport Transport;

/* How to talk to one foreign server. */
typedef struct Peer
{
	const char *name;
	const char *ca_file; /* NULL for the system's authorities */
	int timeout_ms;		 /* for an exchange; starts over while an upload moves on */
	int max_reply_kb;
	int retries;

	/* For hints. */
	const char *address_option;
	const char *timeout_setting;
	const char *large_reply_remedy; /* optional */
} Peer;

/* The first "size" bytes of an open file. */
typedef struct Upload
{
	int file;
	int64 size;
} Upload;

/* It may be sent more than once, so a repeat must be harmless. */
typedef struct Request
{
	Url url;
	List *headers; /* of char * */
	/* At most one of these two.  They make it a POST and a PUT; without them it is a GET. */
	const char *text;
	const Upload *upload;
	const char *method; /* optional: another one than that */
} Request;

typedef struct Reply
{
	Url url; /* where it came from */
	int status;
	char *body; /* with a zero byte after it */
	int length;
	int max_length;		  /* that the peer's replies may have */
	const char *charset;  /* or NULL */
	const char *location; /* of a redirect, or NULL */
} Reply;

/* Keeps connections and cookies until the current memory context goes. */
extern Transport *repl_transport_create(Peer peer);
/* Returns a reply of any status, and follows no redirect. */
extern Reply repl_transport_send(Transport *transport, const Request *request);
/* Can be interrupted. */
extern void repl_transport_pause(long milliseconds);

/* Does the status say that the server is overloaded or out of order? */
static inline bool
repl_http_status_may_pass(int status)
{
	return status == 408 || status == 429 || status >= 500;
}

#endif /* REPL_TRANSPORT_TRANSFER_H */
