/*
 * account.h
 *	  A service account's key, and the signed claim with which it logs in (RFC 7523).
 */
#ifndef REPL_BIGQUERY_ACCOUNT_H
#define REPL_BIGQUERY_ACCOUNT_H

typedef struct Account
{
	const char *email;
	const char *key_id; /* or NULL */
	const char *private_key;
} Account;

/* False unless "json" is a key that can sign.  The addresses that it names are not read. */
extern bool repl_bq_account_read(const char *json, Account *account);
/* A JSON Web Token that asks "audience" for access to BigQuery.  It is a secret. */
extern char *repl_bq_account_assert(const Account *account, const char *audience);

#endif /* REPL_BIGQUERY_ACCOUNT_H */
