/*
 * options.h
 *	  A foreign server, its user mapping and a foreign table, as their options describe them.
 */
#ifndef REPL_HTTP_OPTIONS_H
#define REPL_HTTP_OPTIONS_H

#include "fmgr.h"
#include "utils/relcache.h"

#include "transport/url.h"

typedef struct HttpServer
{
	const char *name;
	Url url;
	bool is_feed;		 /* else OData */
	const char *ca_file; /* NULL for the system's authorities */
	int timeout_ms;
	int max_reply_kb;
	int retries;

	/* At most one of user, bearer_token and client_id is set. */
	const char *user;
	const char *password;
	const char *bearer_token;
	const char *client_id;
	const char *client_secret;
	const char *scope;
	const char *token_url;
} HttpServer;

typedef struct HttpColumn
{
	int index; /* among the table's attributes */
	const char *name;
	const char *property; /* where its value is in an entity or item */
	List *path;			  /* the property's parts between slashes */
	bool key;
	bool wanted;
	Oid base_type;
	int32 typmod;
	Oid input_parameter;
	FmgrInfo input;
} HttpColumn;

typedef struct HttpTable
{
	const char *name;
	HttpServer *server;
	const char *path;	/* may be empty */
	const char *filter; /* or NULL */
	int page_size;		/* 0 leaves it to the service */
	bool pages_by_skip;
	bool prefers_atom;
	bool tracks_changes;
	int attribute_count;
	List *columns; /* all wanted at first */
} HttpTable;

extern void repl_http_check_options(List *options, Oid catalog);

/* Without a user mapping, requests are anonymous. */
extern HttpServer *repl_http_server(Oid id, Oid user);
extern HttpTable *repl_http_table(Relation relation, Oid user);
extern List *repl_http_key_columns(const HttpTable *table);

#endif /* REPL_HTTP_OPTIONS_H */
