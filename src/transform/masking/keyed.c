/*
 * keyed.c
 *	  Keyed hashes, and who may compute them.
 *
 * Whoever can call a keyed function, be it in a projection, can try values until one gives what a
 * target holds.  So only the database's owner may, and those who are granted the right.  A key for
 * each role would not do: indexes and derived tables rely on these functions being immutable.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_type.h"
#include "common/hmac.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "support/support.h"
#include "transform/masking/keyed.h"

#define PSEUDONYM_BYTES 16
#define SHORTEST_SECRET 16

/* What one call site keeps. */
typedef struct Permit
{
	Oid role;
	Secret secret;
} Permit;

PG_FUNCTION_INFO_V1(repl_set_masking_secret);

KeyedHash
repl_keyed_hash(const Secret *secret, const char *purpose, const void *data, size_t length)
{
	pg_hmac_ctx *hmac = pg_hmac_create(PG_SHA256);
	KeyedHash hash;

	if (pg_hmac_init(hmac, secret->bytes, SECRET_BYTES) < 0 ||
		pg_hmac_update(hmac, (const uint8 *) purpose, strlen(purpose) + 1) < 0 ||
		pg_hmac_update(hmac, data, length) < 0 ||
		pg_hmac_final(hmac, hash.bytes, sizeof(hash.bytes)) < 0)
		elog(ERROR, "could not compute a keyed hash: %s", pg_hmac_error(hmac));
	pg_hmac_free(hmac);
	return hash;
}

static const char *
as_utf8(const char *text)
{
	return GetDatabaseEncoding() == PG_SQL_ASCII
			   ? text
			   : pg_server_to_any(text, (int) strlen(text), PG_UTF8);
}

KeyedHash
repl_keyed_hash_text(const Secret *secret, const char *purpose, const char *text)
{
	const char *utf8 = as_utf8(text);

	return repl_keyed_hash(secret, as_utf8(purpose), utf8, strlen(utf8));
}

char *
repl_keyed_pseudonym(KeyedHash hash)
{
	char *text = palloc0(2 * PSEUDONYM_BYTES + 1);

	hex_encode((const char *) hash.bytes, PSEUDONYM_BYTES, text);
	return text;
}

static bool
owns_database(void)
{
	return has_privs_of_role(GetUserId(), ROLE_PG_DATABASE_OWNER);
}

static bool
was_granted(void)
{
	Oid type = GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum("masking"),
							   ObjectIdGetDatum(get_namespace_oid("replication", false)));

	return DatumGetBool(DirectFunctionCall2(has_type_privilege_id, ObjectIdGetDatum(type),
											CStringGetTextDatum("USAGE")));
}

bool
repl_keyed_is_allowed(void)
{
	return owns_database() || was_granted();
}

static void
require_permission(void)
{
	if (!repl_keyed_is_allowed())
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("permission denied to use the masking secret"),
			errdetail("With it, a role can test guesses at all masked values of this database."),
			errhint("GRANT USAGE ON TYPE replication.masking TO %s.",
					quote_identifier(GetUserNameFromId(GetUserId(), false))));
}

static bool
is_keyed(Oid function, void *unused)
{
	const char *name = get_func_name(function);

	return get_func_namespace(function) == get_namespace_oid("replication", false) &&
		   (strcmp(name, "pseudonym") == 0 || strncmp(name, "mask_", strlen("mask_")) == 0);
}

static bool
calls_keyed(Node *node, void *unused)
{
	return node != NULL && (check_functions_in_node(node, is_keyed, NULL) ||
							expression_tree_walker(node, calls_keyed, NULL));
}

void
repl_keyed_check_expression(Node *expression)
{
	if (calls_keyed(expression, NULL))
		require_permission();
}

const Secret *
repl_keyed_secret(FunctionCallInfo fcinfo)
{
	FmgrInfo *call = fcinfo->flinfo;

	if (call->fn_extra == NULL)
		call->fn_extra = MemoryContextAllocZero(call->fn_mcxt, sizeof(Permit));

	Permit *permit = call->fn_extra;

	if (likely(permit->role == GetUserId()))
		return &permit->secret;
	require_permission();
	*permit = (Permit){GetUserId(), repl_secret_read()};
	return &permit->secret;
}

static void
check_new_secret(const char *phrase)
{
	PreventCommandIfReadOnly("set_masking_secret()");
	if (!owns_database())
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to set the masking secret"),
				errhint("Ask the owner of the database."));
	if (strlen(phrase) < SHORTEST_SECRET)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the masking secret must have at least %d bytes", SHORTEST_SECRET),
				errhint("Use a random one, such as the output of \"openssl rand -hex 32\"."));

	const char *flow = repl_secret_find_user();

	if (flow != NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot change the masking secret while flow \"%s\" is started", flow),
				errdetail("Its projections may use the secret."),
				errhint("Call stop_flow first; start_flow then masks the rows anew."));
}

/* The server logs the statement of an error, and this one holds the secret. */
static void
hide_statement(void *unused)
{
	errhidestmt(true);
	errhidecontext(true);
}

Datum
repl_set_masking_secret(PG_FUNCTION_ARGS)
{
	ErrorContextCallback context = {error_context_stack, hide_statement, NULL};
	const char *phrase = PG_ARGISNULL(0) ? "" : text_to_cstring(PG_GETARG_TEXT_PP(0));
	Secret secret = {0};

	error_context_stack = &context;
	check_new_secret(phrase);

	KeyedHash derived = repl_keyed_hash_text(&secret, "secret", phrase);

	memcpy(secret.bytes, derived.bytes, SECRET_BYTES);
	repl_secret_store(&secret);
	error_context_stack = context.previous;
	PG_RETURN_VOID();
}
