/*
 * keyed.h
 *	  Hashes that only a holder of the masking secret can compute.
 */
#ifndef REPL_KEYED_H
#define REPL_KEYED_H

#include "common/sha2.h"
#include "fmgr.h"
#include "nodes/nodes.h"

#include "catalog/secret.h"

typedef union KeyedHash
{
	uint8 bytes[PG_SHA256_DIGEST_LENGTH];
	uint64 word;
} KeyedHash;

/* HMAC-SHA-256 of "purpose", a zero byte and the data.  Reads no catalog. */
extern KeyedHash repl_keyed_hash(const Secret *secret, const char *purpose, const void *data,
								 size_t length);
/* The same for text, which is hashed as UTF-8 so that all databases agree. */
extern KeyedHash repl_keyed_hash_text(const Secret *secret, const char *purpose, const char *text);
/* What pseudonym() makes of a hash. */
extern char *repl_keyed_pseudonym(KeyedHash hash);
/* The purpose of pseudonyms, to which their scope is appended. */
#define PSEUDONYM_PURPOSE "pseudonym:"

/* May the current role use the secret? */
extern bool repl_keyed_is_allowed(void);
/* Raises the error now that a keyed function in it would raise for the first row. */
extern void repl_keyed_check_expression(Node *expression);
/* For an SQL function; raises an error unless it may. */
extern const Secret *repl_keyed_secret(FunctionCallInfo fcinfo);

#endif /* REPL_KEYED_H */
