/*
 * backlog.c
 *	  Keeps a transaction's changes to the inputs of derived tables, until they are applied.
 *
 * A backlog is a log that only grows, and spills to disk.  Rolling back to a savepoint marks the
 * rows since then as void, and makes due again what was applied since then.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/resowner.h"

#include "compat.h"
#include "derive/tables/derivation.h"

/* In place of an input, for a backlog that only counts upheavals. */
#define NO_INPUT (-1)

typedef struct Span
{
	int64 start;
	int64 end;
} Span;

struct Backlog
{
	int id;
	int input;
	TupleDesc descriptor;
	Tuplestorestate *log;
	int64 read;	  /* rows before the log's read pointer */
	bool is_torn; /* an error has interrupted work on the log, which is of no use since */
	Span due;
	CommandId since; /* no row that is due is older */
	List *voids;	 /* of Span, in order and apart */
	SubTransactionId saved_in;
};

/* A backlog as it was before a subtransaction first touched it. */
typedef struct Savepoint
{
	SubTransactionId subtransaction;
	Backlog *backlog;
	Span due;
	CommandId since;
} Savepoint;

/* Both are in TopTransactionContext. */
static List *backlogs;
static List *savepoints;

static void *
append_new(List **list, Size size)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	void *item = palloc0(size);

	*list = lappend(*list, item);
	MemoryContextSwitchTo(caller);
	return item;
}

static inline void
save(Backlog *backlog)
{
	SubTransactionId current = GetCurrentSubTransactionId();

	if (current == backlog->saved_in || current == TopSubTransactionId)
		return;
	*(Savepoint *) append_new(&savepoints, sizeof(Savepoint)) =
		(Savepoint){current, backlog, backlog->due, backlog->since};
	backlog->saved_in = current;
}

static inline void
begin_change(Backlog *backlog)
{
	CommandId command = repl_settle_current_command();

	save(backlog);
	backlog->since = Min(backlog->since, command);
}

static void
roll_back(const Savepoint *savepoint)
{
	Backlog *backlog = savepoint->backlog;
	int64 kept = savepoint->due.end;

	while (backlog->voids != NIL && ((Span *) llast(backlog->voids))->start >= kept)
	{
		pfree(llast(backlog->voids));
		backlog->voids = list_delete_last(backlog->voids);
	}

	Span *last = backlog->voids == NIL ? NULL : llast(backlog->voids);

	if (last != NULL && last->end >= kept)
		last->end = backlog->due.end;
	else if (kept < backlog->due.end)
		*(Span *) append_new(&backlog->voids, sizeof(Span)) = (Span){kept, backlog->due.end};
	backlog->due.start = savepoint->due.start;
	backlog->since = savepoint->since;
	backlog->saved_in = InvalidSubTransactionId;
}

/* Subtransactions are numbered as they begin, so the later ones were all inside this one. */
static void
end_subtransaction(SubXactEvent event, SubTransactionId ending, SubTransactionId parent, void *arg)
{
	while (event == SUBXACT_EVENT_ABORT_SUB && savepoints != NIL &&
		   ((Savepoint *) llast(savepoints))->subtransaction >= ending)
	{
		roll_back(llast(savepoints));
		pfree(llast(savepoints));
		savepoints = list_delete_last(savepoints);
	}
	if (event == SUBXACT_EVENT_ABORT_SUB && backlogs != NIL)
		repl_commit_remind();
}

/* Nothing is due any more by now, unless the transaction aborts, which closes files by itself. */
static void
end_transaction(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
	{
		foreach_item (Backlog, backlog, backlogs)
			if (backlog->log != NULL)
				tuplestore_end(backlog->log);
	}
	backlogs = savepoints = NIL;
}

void
repl_backlogs_init(void)
{
	RegisterXactCallback(end_transaction, NULL);
	RegisterSubXactCallback(end_subtransaction, NULL);
}

static Backlog *
find(int id, int input)
{
	repl_commit_remind();
	foreach_item (Backlog, backlog, backlogs)
		if (backlog->id == id && backlog->input == input)
			return backlog;

	Backlog *backlog = append_new(&backlogs, sizeof(Backlog));

	backlog->id = id;
	backlog->input = input;
	backlog->since = InvalidCommandId;
	return backlog;
}

static TupleDesc
describe(const InputTable *input)
{
	Relation table = table_open(input->relation, AccessShareLock);
	TupleDesc descriptor = CreateTemplateTupleDesc(1 + list_length(input->attributes));

	TupleDescInitEntry(descriptor, 1, "n", INT4OID, -1, 0);
	for (int i = 0; i < list_length(input->attributes); i++)
	{
		int number = list_nth_int(input->attributes, i);
		Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(table), number - 1);

		TupleDescInitEntry(descriptor, (AttrNumber) (i + 2), psprintf("a%d", number),
						   attribute->atttypid, attribute->atttypmod, 0);
		TupleDescInitEntryCollation(descriptor, (AttrNumber) (i + 2), attribute->attcollation);
	}
	table_close(table, NoLock);
	return descriptor;
}

Backlog *
repl_backlog_open(const Derivation *derivation, int input)
{
	Backlog *backlog = find(derivation->table.id, input);

	if (backlog->log != NULL)
		return backlog;

	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	ResourceOwner owner = CurrentResourceOwner;

	backlog->descriptor = describe(list_nth(derivation->tree->inputs, input));
	CurrentResourceOwner = TopTransactionResourceOwner;
	backlog->log = tuplestore_begin_heap(false, false, work_mem);
	CurrentResourceOwner = owner;
	MemoryContextSwitchTo(caller);
	return backlog;
}

TupleDesc
repl_backlog_descriptor(const Backlog *backlog)
{
	return backlog->descriptor;
}

static bool
are_same(TupleDesc descriptor, const Row *a, const Row *b)
{
	for (int i = 1; i < descriptor->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(descriptor, i);

		if (a->nulls[i] != b->nulls[i] ||
			(!a->nulls[i] &&
			 !datumIsEqual(a->values[i], b->values[i], attribute->attbyval, attribute->attlen)))
			return false;
	}
	return true;
}

/* Toasted values are fetched, since their table may be rewritten before they are needed. */
static void
put(Backlog *backlog, Row *row, int sign)
{
	TupleDesc descriptor = backlog->descriptor;

	row->values[0] = Int32GetDatum(sign);
	row->nulls[0] = false;
	for (int i = 1; i < descriptor->natts; i++)
		if (TupleDescAttr(descriptor, i)->attlen == -1 && !row->nulls[i] &&
			VARATT_IS_EXTERNAL(DatumGetPointer(row->values[i])))
			row->values[i] = PointerGetDatum(
				detoast_external_attr((struct varlena *) DatumGetPointer(row->values[i])));
	if (!backlog->is_torn)
	{
		backlog->is_torn = true;
		tuplestore_putvalues(backlog->log, descriptor, row->values, row->nulls);
		backlog->is_torn = false;
	}
	backlog->due.end++;
}

void
repl_backlog_add(Backlog *backlog, Row *old, Row *new)
{
	if (old != NULL && new != NULL && are_same(backlog->descriptor, old, new))
		return;
	begin_change(backlog);
	if (old != NULL)
		put(backlog, old, -1);
	if (new != NULL)
		put(backlog, new, 1);
}

void
repl_backlog_upset(int id)
{
	Backlog *backlog = find(id, NO_INPUT);

	begin_change(backlog);
	backlog->due.end++;
}

static bool
has_rows(const Backlog *backlog)
{
	const Span *last = backlog->voids == NIL ? NULL : llast(backlog->voids);
	int64 end = last != NULL && last->end == backlog->due.end ? last->start : backlog->due.end;

	return end > backlog->due.start;
}

int
repl_backlog_first(void)
{
	int first = 0;

	foreach_item (Backlog, backlog, backlogs)
		if (has_rows(backlog) && (first == 0 || backlog->id < first))
			first = backlog->id;
	return first;
}

CommandId
repl_backlog_since(int id)
{
	CommandId since = InvalidCommandId;

	foreach_item (Backlog, backlog, backlogs)
		if (backlog->id == id && has_rows(backlog))
			since = Min(since, backlog->since);
	return since;
}

/* The position of the first void span that ends after the row. */
static int
void_after(const Backlog *backlog, int64 row)
{
	int position = list_length(backlog->voids);

	while (position > 0 && ((Span *) list_nth(backlog->voids, position - 1))->end > row)
		position--;
	return position;
}

static void
copy_due_rows(Backlog *backlog, Tuplestorestate *copy)
{
	TupleTableSlot *slot = MakeSingleTupleTableSlot(backlog->descriptor, &TTSOpsMinimalTuple);
	int next_void = void_after(backlog, backlog->due.start);

	backlog->is_torn = true;
	if (backlog->read > backlog->due.start)
	{
		tuplestore_rescan(backlog->log);
		backlog->read = 0;
	}
	for (; backlog->read < backlog->due.end; backlog->read++)
	{
		const Span *span =
			next_void < list_length(backlog->voids) ? list_nth(backlog->voids, next_void) : NULL;

		CHECK_FOR_INTERRUPTS();
		tuplestore_gettupleslot(backlog->log, true, false, slot);
		if (span != NULL && backlog->read >= span->start)
			next_void += backlog->read + 1 == span->end;
		else if (backlog->read >= backlog->due.start)
			tuplestore_puttupleslot(copy, slot);
	}
	backlog->is_torn = false;
	ExecDropSingleTupleTableSlot(slot);
}

void
repl_backlog_take(Pass *pass)
{
	int id = pass->derivation->table.id;

	foreach_item (Backlog, backlog, backlogs)
		if (backlog->id == id && has_rows(backlog))
			pass->must_recompute |= backlog->input == NO_INPUT || backlog->is_torn;
	foreach_item (Backlog, backlog, backlogs)
	{
		if (backlog->id != id || !has_rows(backlog) || pass->must_recompute)
			continue;
		pass->changes[backlog->input] =
			repl_pass_add_rows(pass, psprintf("input_%d", backlog->input), backlog->descriptor);
		copy_due_rows(backlog, pass->changes[backlog->input]->store);
	}
	repl_backlog_discard(id);
}

void
repl_backlog_discard(int id)
{
	foreach_item (Backlog, backlog, backlogs)
	{
		if (backlog->id != id)
			continue;
		save(backlog);
		backlog->due.start = backlog->due.end;
		backlog->since = InvalidCommandId;
	}
}
