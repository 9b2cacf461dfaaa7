/*
 * relations.c
 *	  What is often asked about a local relation.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "support/support.h"

static _Noreturn void
refuse_missing(Oid relation)
{
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
			errmsg("relation with OID %u does not exist", relation));
}

Oid
repl_relation_owner(Oid relation)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relation));

	if (tuple == NULL)
		refuse_missing(relation);

	Oid owner = ((Form_pg_class) GETSTRUCT(tuple))->relowner;

	ReleaseSysCache(tuple);
	return owner;
}

char *
repl_relation_name(Oid relation)
{
	char *name = get_rel_name(relation);

	if (name == NULL)
		refuse_missing(relation);
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relation)), name);
}
