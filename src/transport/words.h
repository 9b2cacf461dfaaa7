/*
 * words.h
 *	  Text on its way into a request, or out of a reply.
 */
#ifndef REPL_TRANSPORT_WORDS_H
#define REPL_TRANSPORT_WORDS_H

#include "support/wrapper_options.h"

/* Kinds of WrapperOption. */
#define HTTP_ADDRESS                                                                               \
	.accepts = repl_option_is_url, .expected = "an http or https URL without a user or password"
#define HTTP_TOKEN .accepts = repl_option_is_token, .expected = "ASCII text without blanks"

extern bool repl_option_is_url(const WrapperOption *option, const char *value);
extern bool repl_option_is_token(const WrapperOption *option, const char *value);

/* Can it be sent in a header as it is? */
extern bool repl_http_is_token(const char *text);
extern char *repl_http_base64(const void *bytes, int length);
/* The start of a peer's text, made fit for a message. */
extern char *repl_http_excerpt(const char *text);

/* Raises an error about a reply that is not what it should be.  "problem" is a sentence. */
extern _Noreturn void repl_http_malformed(const char *problem, ...) pg_attribute_printf(1, 2);

#endif /* REPL_TRANSPORT_WORDS_H */
