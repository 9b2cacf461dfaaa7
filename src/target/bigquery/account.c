/*
 * account.c
 *	  Signs with RS256.
 *
 * Nothing here can throw while OpenSSL holds memory, and its queue of errors, which the server's
 * own TLS reads, is left empty.
 */
#include "postgres.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <time.h>

#include "lib/stringinfo.h"
#include "utils/json.h"

#include "target/bigquery/account.h"
#include "transport/json.h"
#include "transport/words.h"

#define SCOPE "https://www.googleapis.com/auth/bigquery"
#define CLAIM_SECONDS 3600 /* the most that Google accepts */
#define MAX_KEY_TEXT (64 * 1024)
#define MAX_SIGNATURE 1024

/* OpenSSL would ask at the terminal. */
static int
refuse_passphrase(char *buffer, int size, int is_writing, void *arg)
{
	return -1;
}

/* Returns the length of the signature, or 0. */
static int
sign(const char *pem, const char *text, unsigned char signature[MAX_SIGNATURE])
{
	BIO *input = BIO_new_mem_buf(pem, -1);
	EVP_PKEY *key =
		input != NULL ? PEM_read_bio_PrivateKey(input, NULL, refuse_passphrase, NULL) : NULL;
	EVP_MD_CTX *digest = EVP_MD_CTX_new();
	size_t length = MAX_SIGNATURE;
	bool is_signed =
		key != NULL && digest != NULL && EVP_PKEY_base_id(key) == EVP_PKEY_RSA &&
		EVP_PKEY_size(key) <= MAX_SIGNATURE &&
		EVP_DigestSignInit(digest, NULL, EVP_sha256(), NULL, key) == 1 &&
		EVP_DigestSign(digest, signature, &length, (const unsigned char *) text, strlen(text)) == 1;

	EVP_MD_CTX_free(digest);
	EVP_PKEY_free(key);
	BIO_free(input);
	ERR_clear_error();
	return is_signed ? (int) length : 0;
}

bool
repl_bq_account_read(const char *json, Account *account)
{
	unsigned char signature[MAX_SIGNATURE];

	if (strlen(json) > MAX_KEY_TEXT)
		return false;

	Json key = repl_json_read(json);

	*account = (Account){
		.email = repl_json_member_text(key, "client_email"),
		.key_id = repl_json_member_text(key, "private_key_id"),
		.private_key = repl_json_member_text(key, "private_key"),
	};
	return account->email != NULL && repl_http_is_token(account->email) &&
		   account->private_key != NULL && sign(account->private_key, "", signature) > 0;
}

static char *
base64_url(const void *bytes, int length)
{
	char *text = repl_http_base64(bytes, length);

	text[strcspn(text, "=")] = '\0';
	for (char *at = text; (at = strpbrk(at, "+/")) != NULL; at++)
		*at = *at == '+' ? '-' : '_';
	return text;
}

static char *
header_of(const Account *account)
{
	StringInfo header = makeStringInfo();

	appendStringInfoString(header, "{\"alg\":\"RS256\",\"typ\":\"JWT\"");
	if (account->key_id != NULL)
	{
		appendStringInfoString(header, ",\"kid\":");
		escape_json(header, account->key_id);
	}
	appendStringInfoChar(header, '}');
	return base64_url(header->data, header->len);
}

static char *
claims_of(const Account *account, const char *audience)
{
	StringInfo claims = makeStringInfo();
	long long now = time(NULL);

	appendStringInfoString(claims, "{\"iss\":");
	escape_json(claims, account->email);
	appendStringInfoString(claims, ",\"aud\":");
	escape_json(claims, audience);
	appendStringInfo(claims, ",\"scope\":\"" SCOPE "\",\"iat\":%lld,\"exp\":%lld}", now,
					 now + CLAIM_SECONDS);
	return base64_url(claims->data, claims->len);
}

char *
repl_bq_account_assert(const Account *account, const char *audience)
{
	char *text = psprintf("%s.%s", header_of(account), claims_of(account, audience));
	unsigned char signature[MAX_SIGNATURE];
	int length = sign(account->private_key, text, signature);

	if (length == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
				errmsg("could not sign with the key of service account \"%s\"", account->email),
				errhint("Put a new JSON key into the user mapping."));
	return psprintf("%s.%s", text, base64_url(signature, length));
}
