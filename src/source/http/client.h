/*
 * client.h
 *	  Gets documents from a server's origin, with the user's credentials.
 */
#ifndef REPL_HTTP_CLIENT_H
#define REPL_HTTP_CLIENT_H

#include "source/http/options.h"
#include "transport/transfer.h"
#include "transport/words.h"

typedef struct Client Client;

/* Lives in the current memory context. */
extern Client *repl_client_create(const HttpServer *server);

/* Returns a reply of any status but a redirect's. */
extern Reply repl_client_get(Client *client, const Url *url, List *headers);
/* Raises the error that the reply's status stands for, if any. */
extern void repl_client_require_success(const Client *client, const Reply *reply);

#endif /* REPL_HTTP_CLIENT_H */
