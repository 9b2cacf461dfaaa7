/*
 * url.h
 *	  Addresses.  Every one that we request is made by repl_url_at() from a server's own origin.
 */
#ifndef REPL_TRANSPORT_URL_H
#define REPL_TRANSPORT_URL_H

#include "nodes/pg_list.h"

typedef struct Url
{
	const char *origin; /* scheme, host and port */
	const char *path;	/* starts with a slash */
	List *query;		/* of char *, each "name=value"; may hold secrets */
} Url;

/* False unless it is an http or https URL without credentials. */
extern bool repl_url_parse(const char *text, Url *url);
/* The same for a link that was found at "base". */
extern bool repl_url_resolve(const Url *base, const char *link, Url *url);

/* The path and query of "place" on the origin of "root", with the parameters of "root" too. */
extern Url repl_url_at(const Url *root, const Url *place);
/* The same for a path, which may have a query, below "root" or from its origin. */
extern Url repl_url_below(const Url *root, const char *path);
extern void repl_url_add(Url *url, const char *name, const char *value);

extern char *repl_url_text(const Url *url);
/* Path and query, without the parameters that "root" has. */
extern char *repl_url_without(const Url *url, const Url *root);

extern bool repl_url_has_scheme(const char *link);
/* Encodes the blanks and the letters outside ASCII that services leave in their links. */
extern char *repl_url_tidy(const char *link);

/* Between the database's encoding and percent-encoded UTF-8. */
extern char *repl_url_encode(const char *text);
/* Leaves the signs that structure an OData key. */
extern char *repl_url_encode_key(const char *predicate);
/* Leaves slashes. */
extern char *repl_url_encode_path(const char *path);
extern char *repl_url_decode(const char *text);

#endif /* REPL_TRANSPORT_URL_H */
