/*
 * commit.c
 *	  Has the backlogs applied when their transaction commits.
 *
 * A pre-commit callback comes too late for users' triggers on a derived table: the server has
 * closed its cursors by then, and foreign data wrappers have ended their remote transactions.  So
 * the work is done as the cleanup of an empty portal.  The server drops that after the deferred
 * triggers, and goes on firing triggers and dropping portals until none is left.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/trigger.h"
#include "utils/portal.h"

#include "derive/tables/derivation.h"
#include "worker/shared.h"

static Portal reminder;

void
repl_constraints_stop_deferring(void)
{
	AfterTriggerSetState(makeNode(ConstraintsSetStmt));
}

/* Also called on abort.  While a portal is active, no trigger can close it. */
static void
settle_at_commit(Portal portal)
{
	PG_TRY();
	{
		portal->status = PORTAL_ACTIVE;
		if (IsTransactionState() && repl_backlog_first() != 0)
		{
			repl_constraints_stop_deferring();
			repl_settle_all();
		}
	}
	PG_FINALLY();
	{
		portal->status = PORTAL_DONE;
		portal->cleanup = NULL;
		reminder = NULL;
	}
	PG_END_TRY();
}

/* The portal belongs to the whole transaction, whichever savepoint it is made in. */
void
repl_commit_remind(void)
{
	if (reminder != NULL)
		return;
	repl_shared_require();
	reminder = CreateNewPortal();
	reminder->status = PORTAL_DONE;
	reminder->visible = false;
	reminder->cleanup = settle_at_commit;
	reminder->createSubid = reminder->activeSubid = TopSubTransactionId;
	reminder->createLevel = 1;
	ResourceOwnerNewParent(reminder->resowner, TopTransactionResourceOwner);
}

bool
repl_commit_withdraw(void)
{
	Portal portal = reminder;

	if (portal == NULL || portal->status == PORTAL_ACTIVE)
		return false;
	reminder = NULL;
	portal->cleanup = NULL;
	PortalDrop(portal, false);
	return true;
}

/* A portal is left this late only if another extension's callback has changed an input. */
static void
end_transaction(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_PREPARE)
		repl_commit_withdraw();
	if (reminder != NULL && (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE))
		PreCommit_Portals(event == XACT_EVENT_PRE_PREPARE);
}

void
repl_commit_init(void)
{
	RegisterXactCallback(end_transaction, NULL);
}
