/*
 * search_path.c
 *	  Where the names in a user's expressions are looked up.
 *
 * An expression is parsed anew, unattended, whenever a worker starts.  Anyone who can create in a
 * schema on its path could by then have added a function that fits a call better, and would run
 * as the flow's owner.  Such schemas are left out.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_database.h"
#include "catalog/pg_namespace.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "transform/pipeline.h"

#define PINNED_PATH "pg_catalog, pg_temp"

static Oid
database_owner(void)
{
	return GetSysCacheOid1(DATABASEOID, Anum_pg_database_datdba, ObjectIdGetDatum(MyDatabaseId));
}

static bool
is_trusted_role(Oid role)
{
	return role != ACL_ID_PUBLIC && (role == GetUserId() || role == ROLE_PG_DATABASE_OWNER ||
									 role == database_owner() || superuser_arg(role));
}

static bool
only_trusted_roles_create(const Acl *acl)
{
	const AclItem *items = ACL_DAT(acl);

	for (int i = 0; i < ACL_NUM(acl); i++)
		if ((ACLITEM_GET_PRIVS(items[i]) & ACL_CREATE) && !is_trusted_role(items[i].ai_grantee))
			return false;
	return true;
}

static bool
is_trusted_schema(HeapTuple schema)
{
	bool has_default_rights;
	Datum acl =
		SysCacheGetAttr(NAMESPACENAME, schema, Anum_pg_namespace_nspacl, &has_default_rights);

	return is_trusted_role(((Form_pg_namespace) GETSTRUCT(schema))->nspowner) &&
		   (has_default_rights || only_trusted_roles_create(DatumGetAclP(acl)));
}

static List *
split_setting(const char *setting)
{
	List *names = NIL;

	if (setting != NULL && !SplitIdentifierString(pstrdup(setting), ',', &names))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid search path \"%s\"", setting),
				errhint("Set search_path to a list of schemas, and define the table again."));
	return names;
}

SearchPath
repl_search_path_vet(const char *setting)
{
	List *written = split_setting(setting);
	List *kept = list_make1("pg_catalog");
	SearchPath path = {0};

	foreach_item (char, entry, written)
	{
		char *name = strcmp(entry, "$user") == 0 ? GetUserNameFromId(GetUserId(), false) : entry;
		HeapTuple schema = SearchSysCacheCopy1(NAMESPACENAME, CStringGetDatum(name));

		if (schema == NULL || isAnyTempNamespace(((Form_pg_namespace) GETSTRUCT(schema))->oid))
			continue;
		if (is_trusted_schema(schema))
			kept = lappend(kept, name);
		else
			path.left_out = lappend(path.left_out, name);
	}
	/* Our own functions, such as mask(), need no schema. */
	kept = lappend(kept, "replication");
	path.setting = repl_text_join(lappend(kept, "pg_temp"), ", ", true);
	return path;
}

int
repl_search_path_enter(SearchPath path)
{
	int level = NewGUCNestLevel();

	repl_setting_override("search_path", path.setting != NULL ? path.setting : PINNED_PATH);
	return level;
}

void
repl_search_path_leave(int level)
{
	AtEOXact_GUC(false, level);
}
