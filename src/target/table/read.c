/*
 * read.c
 *	  Reads the rows of a target that stand for present source rows, or their digest.
 *
 * Queries run as the table's owner, since planning them may run the table's functions.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/objectaddress.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "support/support.h"
#include "target/shards/shards.h"
#include "target/table/access.h"

typedef struct LiveRows
{
	const Target *target;
	Oid owner;
	char **columns; /* per column of the layout: its quoted name */
	char *from;		/* what follows FROM; it ends in a WHERE clause */
} LiveRows;

static bool
is_comparable(const Layout *layout, int column)
{
	return layout->columns[column].comparable;
}

/* The quoted names of the columns that pass the test, or of all if there is none. */
static char *
column_list(const Layout *layout, bool (*test)(const Layout *layout, int column))
{
	List *names = NIL;

	for (int i = 0; i < layout->ncolumns; i++)
		if (test == NULL || test(layout, i))
			names = lappend(names, pstrdup(layout->columns[i].name));
	return repl_text_join(names, ", ", true);
}

/* The last change of each key, unless it is a delete. */
static char *
latest_per_key(const Layout *layout, const char *ours)
{
	char *key = column_list(layout, repl_layout_is_key);

	return psprintf("(SELECT DISTINCT ON (%s) * FROM %s ORDER BY %s, " CHANGE_SEQ_COLUMN
					" DESC) AS latest WHERE " CHANGE_TYPE_COLUMN " <> 'D'",
					key, ours, key);
}

/* Among the rows of one image the deletes come first, and each cancels one of the others. */
static char *
surplus_per_image(const Layout *layout, const char *ours)
{
	return psprintf("(SELECT sum(CASE " CHANGE_TYPE_COLUMN " WHEN 'D' THEN -1 ELSE 1 END)"
					" OVER (PARTITION BY sha256(textsend(ROW(%s)::text))"
					" ORDER BY " CHANGE_TYPE_COLUMN " <> 'D', " CHANGE_SEQ_COLUMN
					" ROWS UNBOUNDED PRECEDING) AS " CHANGE_SEQ_COLUMN "%s%s FROM %s) AS counted"
					" WHERE " CHANGE_SEQ_COLUMN " > 0",
					column_list(layout, is_comparable), layout->ncolumns > 0 ? ", " : "",
					column_list(layout, NULL), ours);
}

static char *
restrict_to_live(const Target *target, const Layout *layout, char *ours)
{
	switch (target->mode)
	{
		case WRITE_SOFT_DELETE:
			return psprintf("%s AND " CHANGE_TYPE_COLUMN " IS DISTINCT FROM 'D'", ours);
		case WRITE_HISTORY:
			return psprintf("%s AND " VALID_TO_COLUMN " IS NULL", ours);
		case WRITE_APPEND:
			return layout->nkeys > 0 ? latest_per_key(layout, ours)
									 : surplus_per_image(layout, ours);
		default:
			return ours;
	}
}

static char *
our_rows(const Target *target, Relation relation)
{
	return psprintf(
		"%s%s WHERE %s", relation->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ? "" : "ONLY ",
		quote_qualified_identifier(get_namespace_name(RelationGetNamespace(relation)),
								   RelationGetRelationName(relation)),
		target->origin != NULL ? psprintf(ORIGIN_COLUMN " = %s", quote_literal_cstr(target->origin))
							   : "true");
}

static LiveRows
describe_live_rows(const Target *target, const Layout *layout)
{
	Relation relation = repl_access_open(target, AccessShareLock);
	LiveRows rows = {.target = target,
					 .owner = relation->rd_rel->relowner,
					 .columns = palloc(layout->ncolumns * sizeof(char *)),
					 .from = restrict_to_live(target, layout, our_rows(target, relation))};

	/* Checks the types, on which reading the datums relies. */
	repl_access_attributes(relation, layout);
	for (int i = 0; i < layout->ncolumns; i++)
		rows.columns[i] = pstrdup(quote_identifier(layout->columns[i].name));
	table_close(relation, NoLock);
	return rows;
}

/* Takes rows from the executor as they stand in their pages. */
typedef struct RowReceiver
{
	DestReceiver base;
	const Target *target;
	const Layout *layout;
	Row *row;
	RowCallback callback;
	void *arg;
	MemoryContext per_row;
	MemoryContext caller;
	RoleScope scope; /* has the caller's identity */
} RowReceiver;

/* The callback runs as the caller, in the caller's memory context. */
static bool
receive_row(TupleTableSlot *slot, DestReceiver *self)
{
	RowReceiver *receiver = (RowReceiver *) self;
	const Layout *layout = receiver->layout;
	Row *row = receiver->row;
	MemoryContext executor = MemoryContextSwitchTo(receiver->per_row);
	Oid owner;
	int restrictions;

	slot_getallattrs(slot);
	row->nulls = slot->tts_isnull;
	for (int i = 0; i < layout->ncolumns; i++)
	{
		Datum value = slot->tts_values[i];
		bool is_toasted = layout->columns[i].typlen == -1 && !row->nulls[i] &&
						  (VARATT_IS_EXTERNAL(value) || VARATT_IS_COMPRESSED(value));

		row->values[i] = is_toasted ? PointerGetDatum(PG_DETOAST_DATUM_PACKED(value)) : value;
	}
	if (slot->tts_nvalid > layout->ncolumns)
		row->basis = DatumGetBool(slot->tts_values[layout->ncolumns]) ? BASIS_OF_STRAY : 0;
	MemoryContextSwitchTo(receiver->caller);
	GetUserIdAndSecContext(&owner, &restrictions);
	SetUserIdAndSecContext(receiver->scope.user, receiver->scope.security_context);
	repl_foreign_unwatch(receiver->target);
	receiver->callback(receiver->arg, row);
	repl_foreign_watch(receiver->target);
	SetUserIdAndSecContext(owner, restrictions);
	MemoryContextReset(receiver->per_row);
	MemoryContextSwitchTo(executor);
	return true;
}

static void
begin_receiving(DestReceiver *self, int operation, TupleDesc descriptor)
{
}

static void
end_receiving(DestReceiver *self)
{
}

static void
read_rows(const LiveRows *rows, const Layout *layout, const char *condition, RowCallback callback,
		  void *arg)
{
	RowReceiver receiver = {{receive_row, begin_receiving, end_receiving, end_receiving, DestNone},
							rows->target,
							layout,
							repl_row_create(layout),
							callback,
							arg,
							.caller = CurrentMemoryContext};
	SPIExecuteOptions options = {.read_only = true, .dest = &receiver.base};

	SPI_connect();
	receiver.per_row = repl_context_create(CurrentMemoryContext, "replication row");
	receiver.scope = repl_role_enter(rows->owner);

	/* The callback may write, which it could not in parallel mode. */
	repl_setting_override("max_parallel_workers_per_gather", "0");

	char *columns = column_list(layout, NULL);
	char *misplacement = rows->target->is_foreign ? repl_foreign_misplacement(rows->target) : NULL;

	if (misplacement != NULL)
		columns = psprintf("%s, %s", columns, misplacement);
	repl_foreign_watch(rows->target);

	int result = SPI_execute_extended(
		psprintf("SELECT %s FROM %s AND %s", columns, rows->from, condition), &options);

	repl_foreign_unwatch(rows->target);
	if (result < 0)
		elog(ERROR, "could not read a target: %s", SPI_result_code_string(result));
	repl_role_leave(receiver.scope);
	SPI_finish();
}

void
repl_target_scan(const Target *target, const Layout *layout, const Digest *digest,
				 const bool *wanted, RowCallback callback, void *arg)
{
	LiveRows rows = describe_live_rows(target, layout);

	read_rows(&rows, layout,
			  digest != NULL ? repl_digest_condition(digest, rows.columns, wanted) : "true",
			  callback, arg);
}

/* SQL for one column of the keys, as a text[]; an array of arrays would not come apart again. */
static char *
key_array(const Layout *layout, int column, List *keys)
{
	List *texts = NIL;
	Oid output;
	bool is_varlena;

	getTypeOutputInfo(layout->columns[column].type, &output, &is_varlena);
	foreach_item (Row, key, keys)
		texts = lappend(
			texts, key->nulls[column] ? NULL : OidOutputFunctionCall(output, key->values[column]));
	return psprintf("%s::text[]", quote_literal_cstr(OidOutputFunctionCall(
									  F_ARRAY_OUT, PointerGetDatum(strlist_to_textarray(texts)))));
}

void
repl_target_fetch(const Target *target, const Layout *layout, List *keys, RowCallback callback,
				  void *arg)
{
	LiveRows rows = describe_live_rows(target, layout);
	List *names = NIL;
	List *values = NIL;

	for (int i = 0; i < layout->nkeys; i++)
	{
		const LayoutColumn *column = &layout->columns[layout->keys[i]];

		names = lappend(names, rows.columns[layout->keys[i]]);
		values =
			lappend(values, psprintf("unnest(%s)::%s", key_array(layout, layout->keys[i], keys),
									 format_type_with_typemod(column->type, -1)));
	}
	read_rows(&rows, layout,
			  psprintf("(%s) IN (SELECT %s)", repl_text_join(names, ", ", false),
					   repl_text_join(values, ", ", false)),
			  callback, arg);
}

static void
store_sum(HeapTuple tuple, TupleDesc descriptor, RangeSum *sums)
{
	Datum values[3];
	bool nulls[3];

	heap_deform_tuple(tuple, descriptor, values, nulls);
	sums[DatumGetInt32(values[0])] =
		(RangeSum){.rows = DatumGetInt64(values[1]), .hash = DatumGetUInt64(values[2])};
}

void
repl_target_digest(const Target *target, const Digest *digest, RangeSum *sums)
{
	SPI_connect();

	LiveRows rows = describe_live_rows(target, digest->layout);
	RoleScope scope = repl_role_enter(rows.owner);

	repl_setting_override("work_mem", psprintf("%d", Max(work_mem, DIGEST_KILOBYTES)));
	int result = SPI_execute(repl_digest_query(digest, rows.columns, rows.from), true, 0);

	if (result != SPI_OK_SELECT)
		elog(ERROR, "could not compute a digest: %s", SPI_result_code_string(result));
	repl_role_leave(scope);

	memset(sums, 0, digest->nranges * sizeof(RangeSum));
	for (uint64 i = 0; i < SPI_processed; i++)
		store_sum(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, sums);
	SPI_finish();
}
