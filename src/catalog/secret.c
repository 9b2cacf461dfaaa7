/*
 * secret.c
 *	  Reads and replaces the masking secret.
 *
 * It passes through no statement, so that no logged plan or parameter can show it.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "nodes/makefuncs.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "catalog/query.h"
#include "catalog/records.h"
#include "catalog/secret.h"

static Relation
open_secret(LOCKMODE lock)
{
	return table_openrv(makeRangeVar("replication", "masking_secret", -1), lock);
}

Secret
repl_secret_read(void)
{
	Relation table = open_secret(AccessShareLock);
	SysScanDesc scan = systable_beginscan(table, InvalidOid, false, SnapshotSelf, 0, NULL);
	Secret secret = {0};
	bool found = false;
	HeapTuple row;

	while ((row = systable_getnext(scan)) != NULL)
	{
		bool isnull;
		bytea *value = DatumGetByteaPP(heap_getattr(row, 1, RelationGetDescr(table), &isnull));

		found = VARSIZE_ANY_EXHDR(value) == SECRET_BYTES;
		if (found)
			memcpy(secret.bytes, VARDATA_ANY(value), SECRET_BYTES);
	}
	systable_endscan(scan);
	table_close(table, AccessShareLock);
	if (!found)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the masking secret is missing or damaged"),
				errhint("Restore table replication.masking_secret, or call set_masking_secret."));
	return secret;
}

void
repl_secret_store(const Secret *secret)
{
	bytea *value = palloc(VARHDRSZ + SECRET_BYTES);

	SET_VARSIZE(value, VARHDRSZ + SECRET_BYTES);
	memcpy(VARDATA(value), secret->bytes, SECRET_BYTES);
	repl_query("TRUNCATE replication.masking_secret", 0, NULL);

	Relation table = open_secret(RowExclusiveLock);

	simple_heap_insert(table, heap_form_tuple(RelationGetDescr(table),
											  (Datum[]){PointerGetDatum(value)}, (bool[]){false}));
	table_close(table, NoLock);
	CommandCounterIncrement();
}

char *
repl_secret_find_user(void)
{
	List *flows = repl_flow_read_all();

	foreach_item (Flow, flow, flows)
	{
		List *tables = flow->wanted == WANT_RUNNING || flow->wanted == WANT_PAUSED
						   ? repl_tables_read(flow, 0)
						   : NIL;

		foreach_item (FlowTable, table, tables)
			if (table->shape.projection != NULL)
				return pstrdup(flow->name);
	}
	return NULL;
}
