/*
 * client.c
 *	  Credentials, redirects, and what statuses mean.
 *
 * Messages show neither credentials nor the query of an address, where services put keys too.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "source/http/client.h"
#include "transport/json.h"
#include "support/support.h"
#include "transport/words.h"

#define MAX_REDIRECTS 5
/* A shorter parameter, such as sap-client=100, is no key. */
#define SHORTEST_KEY 8

struct Client
{
	const HttpServer *server;
	Transport *transport;
	const char *credentials; /* as they are sent; NULL if there are none, or none yet */
};

static char *
basic_credentials(const char *user, const char *password)
{
	char *pair = psprintf("%s:%s", user, password);
	const char *bytes = pg_server_to_any(pair, (int) strlen(pair), PG_UTF8);

	return repl_http_base64(bytes, (int) strlen(bytes));
}

static Peer
peer_of(const HttpServer *server)
{
	return (Peer){
		.name = server->name,
		.ca_file = server->ca_file,
		.timeout_ms = server->timeout_ms,
		.max_reply_kb = server->max_reply_kb,
		.retries = server->retries,
		.address_option = "url",
		.timeout_setting = "the server's timeout",
		.large_reply_remedy = "Set the table's page_size, with paging 'skip' if the service "
							  "ignores it; or raise the server's max_reply_size.",
	};
}

Client *
repl_client_create(const HttpServer *server)
{
	Client *client = palloc(sizeof(Client));

	if (server->client_id != NULL && server->token_url == NULL)
		ereport(ERROR, errcode(ERRCODE_FDW_OPTION_NAME_NOT_FOUND),
				errmsg("server \"%s\" has no token_url, which client_id needs", server->name),
				errhint("Add the option with ALTER SERVER."));
	client->server = server;
	client->transport = repl_transport_create(peer_of(server));
	client->credentials = server->user != NULL ? basic_credentials(server->user, server->password)
											   : server->bearer_token;
	return client;
}

/* OAuth prescribes the secret in a header, yet some issuers take it in the form only. */
static Reply
ask_for_token(Client *client)
{
	const HttpServer *server = client->server;
	char *id = repl_url_encode(server->client_id);
	char *secret = repl_url_encode(server->client_secret);
	Request request = {.text = "grant_type=client_credentials"};

	(void) repl_url_parse(server->token_url, &request.url);
	if (server->scope != NULL)
		request.text = psprintf("%s&scope=%s", request.text, repl_url_encode(server->scope));
	request.headers =
		list_make2("Accept: application/json",
				   psprintf("Authorization: Basic %s", basic_credentials(id, secret)));
	Reply reply = repl_transport_send(client->transport, &request);

	if (reply.status != 400 && reply.status != 401)
		return reply;
	request.headers = list_delete_last(request.headers);
	request.text = psprintf("%s&client_id=%s&client_secret=%s", request.text, id, secret);
	return repl_transport_send(client->transport, &request);
}

static void
renew_token(Client *client)
{
	Reply reply = ask_for_token(client);
	char *token = NULL;

	if (reply.status == 200)
		token = repl_json_text(repl_json_member(repl_json_parse(&reply), "access_token"));
	if (token == NULL || !repl_http_is_token(token))
		ereport(ERROR,
				errcode(repl_http_status_may_pass(reply.status)
							? ERRCODE_CONNECTION_FAILURE
							: ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
				errmsg("could not get an access token for server \"%s\"", client->server->name),
				errdetail("%s%s answered with status %d and no usable token.", reply.url.origin,
						  reply.url.path, reply.status),
				errhint("Check the server's token_url, and client_id, client_secret and scope in "
						"the user mapping."));
	client->credentials = MemoryContextStrdup(GetMemoryChunkContext(client), token);
}

static Reply
send_with_credentials(Client *client, const Url *url, List *headers)
{
	Request request = {.url = *url, .headers = list_copy(headers)};

	if (client->credentials != NULL)
		request.headers =
			lappend(request.headers, psprintf("Authorization: %s %s",
											  client->server->user != NULL ? "Basic" : "Bearer",
											  client->credentials));
	return repl_transport_send(client->transport, &request);
}

/* An access token is used until it is refused. */
static Reply
send_authorized(Client *client, const Url *url, List *headers)
{
	bool renewable = client->server->client_id != NULL;

	if (!renewable || client->credentials != NULL)
	{
		Reply reply = send_with_credentials(client, url, headers);

		if (!renewable || reply.status != 401)
			return reply;
	}
	renew_token(client);
	return send_with_credentials(client, url, headers);
}

static Url
redirect_target(const HttpServer *server, const Reply *reply)
{
	Url target;
	bool valid = repl_url_resolve(&reply->url, reply->location, &target);

	if (!valid || pg_strcasecmp(target.origin, server->url.origin) != 0)
		ereport(ERROR, errcode(ERRCODE_FDW_ERROR),
				errmsg("server \"%s\" redirects to another origin", server->name),
				valid ? errdetail("The redirect leads to %s.", target.origin) : 0,
				errhint("If the service has moved, change the server's url."));
	return repl_url_at(&server->url, &target);
}

Reply
repl_client_get(Client *client, const Url *url, List *headers)
{
	Url place = repl_url_at(&client->server->url, url);

	for (int redirects = 0; redirects <= MAX_REDIRECTS; redirects++)
	{
		Reply reply = send_authorized(client, &place, headers);

		if (reply.location == NULL)
			return reply;
		place = redirect_target(client->server, &reply);
	}
	ereport(
		ERROR, errcode(ERRCODE_FDW_ERROR),
		errmsg("server \"%s\" redirects more than %d times", client->server->name, MAX_REDIRECTS),
		errhint("Check the server's url, and the credentials in the user mapping."));
}

static bool
repeats_secret(const Client *client, const char *text)
{
	const char *secrets[] = {client->credentials, client->server->password,
							 client->server->client_secret};

	for (size_t i = 0; i < lengthof(secrets); i++)
		if (secrets[i] != NULL && strstr(text, secrets[i]) != NULL)
			return true;
	foreach_item (char, parameter, client->server->url.query)
	{
		const char *value = parameter + strcspn(parameter, "=");

		if (strlen(value) > SHORTEST_KEY && strstr(text, value + 1) != NULL)
			return true;
	}
	return false;
}

/* The start of an OData error, in JSON or XML, as a sentence; or nothing. */
static char *
explanation(const Client *client, const Reply *reply)
{
	const char *start = strstr(reply->body, "\"error\"");

	if (start == NULL)
		start = strstr(reply->body, "error xmlns");
	if (start == NULL || repeats_secret(client, reply->body))
		return "";
	return psprintf(" It said: %s", repl_http_excerpt(start));
}

void
repl_client_require_success(const Client *client, const Reply *reply)
{
	int status = reply->status;
	int code = ERRCODE_FDW_ERROR;
	const char *remedy = "Check the server's url, and the table's options and columns.";

	if (status == 200)
		return;
	if (status == 401 || status == 403)
	{
		code = ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION;
		remedy = "Check the credentials in the user mapping, and their rights on the service.";
	}
	else if (repl_http_status_may_pass(status))
	{
		code = ERRCODE_CONNECTION_FAILURE;
		remedy = "Try again later, or raise the server's retries and timeout.";
	}
	ereport(ERROR, errcode(code),
			errmsg("server \"%s\" answered with status %d", client->server->name, status),
			errdetail("The request was for %s.%s", reply->url.path, explanation(client, reply)),
			errhint("%s", remedy));
}
