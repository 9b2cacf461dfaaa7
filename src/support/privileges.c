/*
 * privileges.c
 *	  Keeps the tables and views that we make on an owner's behalf to that owner.
 */
#include "postgres.h"

#include "support/support.h"

/* Default privileges are meant for what the owner creates knowingly. */
void
repl_relation_make_private(Oid relation)
{
	List *grantees = repl_sql_texts(
		"SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END"
		" FROM pg_class, aclexplode(relacl) WHERE oid = %u::oid AND grantee <> relowner",
		relation);

	foreach_item (char, grantee, grantees)
		repl_sql_run("REVOKE ALL ON %s FROM %s", repl_relation_name(relation), grantee);
}
