/*
 * suspension.c
 *	  Keeps a derived table from being read while its owner may not read its inputs.
 *
 * Whoever may write an input must not be stopped by what another may no longer read.  So the table
 * falls behind, and until it has caught up, reading it fails as its query would.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

#include "derive/tables/derivation.h"

#define REMEDY "Restore the right and call replication.refresh_derived_table(), or drop it."

/* Counts the times that a table may have been suspended, and up to when none was. */
static uint64 alarms = 1;
static uint64 cleared;

static void
raise_alarm(Datum arg, Oid relation)
{
	alarms += !OidIsValid(relation);
}

void
repl_suspension_init(void)
{
	CacheRegisterRelcacheCallback(raise_alarm, 0);
}

void
repl_suspension_announce(void)
{
	CacheInvalidateRelcacheAll();
	CommandCounterIncrement();
}

void
repl_suspend(const Derivation *derivation, const char *denial, int level)
{
	ereport(level, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("derived table %s cannot be kept current", derivation->store->name),
			errdetail("Its query %s.", denial), errhint(REMEDY));
	repl_derived_note_error(derivation->table.id, psprintf("suspended: the query %s", denial));
	repl_suspension_announce();
}

/* pg_dump turns row_security off, and must get the rows as they are. */
void
repl_refuse_if_suspended(int id, Oid relation)
{
	uint64 before = alarms;

	if (cleared == alarms || !row_security)
		return;
	if (!repl_derived_any_suspended())
	{
		cleared = before;
		return;
	}

	Oid cause = repl_derived_suspended_beneath(id);

	if (OidIsValid(cause))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("derived table \"%s\" is out of date", get_rel_name(relation)),
				errdetail("The owner of \"%s\" lost the right to read one of its inputs.",
						  get_rel_name(cause)),
				errhint(REMEDY));
}
