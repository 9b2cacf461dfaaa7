/*
 * flow_servers.c
 *	  Scans the catalog without a statement, so that it works within a parallel query.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "nodes/makefuncs.h"
#include "utils/acl.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "catalog/flow_servers.h"
#include "catalog/query.h"

static Relation
open_table(char *name)
{
	return table_openrv(makeRangeVar("replication", name, -1), AccessShareLock);
}

/* Of a column that is never null. */
static Datum
value_of(Relation table, HeapTuple row, const char *column)
{
	TupleDesc columns = RelationGetDescr(table);
	bool isnull;

	return heap_getattr(row, SPI_fnumber(columns, column), columns, &isnull);
}

/* add_table checks its row only after it has inserted it. */
static bool
may_be_unchecked(HeapTuple row)
{
	return TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(row->t_data)) &&
		   (row->t_data->t_infomask & HEAP_UPDATED) == 0;
}

static bool
had_a_table(int32 flow)
{
	Relation tables = open_table("flow_tables");
	SysScanDesc scan = systable_beginscan(tables, InvalidOid, false, SnapshotSelf, 0, NULL);
	bool found = false;
	HeapTuple row;

	while (!found && (row = systable_getnext(scan)) != NULL)
		found = DatumGetInt32(value_of(tables, row, "flow_id")) == flow && !may_be_unchecked(row);
	systable_endscan(scan);
	table_close(tables, AccessShareLock);
	return found;
}

static List *
add_server(List *names, Jsonb *settings, const char *setting)
{
	const char *text = repl_setting_text(settings, setting);

	return text == NULL ? names : lappend(names, repl_name_parse(text, setting));
}

List *
repl_flow_servers(Oid role)
{
	Relation flows = open_table("flows");
	SysScanDesc scan = systable_beginscan(flows, InvalidOid, false, SnapshotSelf, 0, NULL);
	List *names = NIL;
	HeapTuple row;

	while ((row = systable_getnext(scan)) != NULL)
	{
		if (!has_privs_of_role(role, DatumGetObjectId(value_of(flows, row, "owner"))) ||
			!had_a_table(DatumGetInt32(value_of(flows, row, "id"))))
			continue;

		Jsonb *settings = DatumGetJsonbP(value_of(flows, row, "settings"));

		names = add_server(add_server(names, settings, "source"), settings, "target");
	}
	systable_endscan(scan);
	table_close(flows, AccessShareLock);
	return names;
}
