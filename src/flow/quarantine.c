/*
 * quarantine.c
 *	  Sets bad rows aside, so that the rest can flow.
 *
 * A batch that fails is halved until the failing changes stand alone.  Halving can part changes
 * that only work together, such as two rows that swap a unique value, so those that failed on a
 * conflict get another try as a group.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "flow/quarantine.h"
#include "support/support.h"

/* Leaving out each of a group in turn takes a write per member. */
#define LARGEST_GROUP_SEARCHED 64

typedef struct Sifting
{
	Route *route;
	const WritePlan *plan;
	Batch part; /* what is being tried */
	WriteReport part_report;
	WriteReport report;
	bool last_chance;
	Change *conflicts;
	int nconflicts;
} Sifting;

void
repl_report_add(WriteReport *sum, WriteReport part, MemoryContext context)
{
	sum->missing += part.missing;
	sum->present += part.present;
	sum->unwritten += part.unwritten;
	if (sum->first_key == NULL)
		sum->first_key = repl_text_copy(context, part.first_key);
}

void
repl_quarantine_store(int table, const char *key, const ErrorData *error, const char *row)
{
	ErrorData told = *error;

	/* Without the row, only the context tells which column was at fault. */
	if (row != NULL)
		told.context = NULL;
	repl_reject_add(table, key, error->sqlerrcode, repl_error_text(&told), row);
}

static void
reject(const Route *route, const char *key, const ErrorData *error, const Row *row)
{
	repl_quarantine_store(route->table->id, key, error,
						  row == NULL ? NULL
									  : repl_transform_json(route->transform, &route->stored, row));
}

void
repl_quarantine_row(void *route, const char *key, ErrorData *error)
{
	reject(route, key, error, NULL);
}

bool
repl_quarantine_is_superseded_by(const Route *route, const Change *change)
{
	const Row *row = change->new_row;

	return route->transform->key_is_unique && !repl_table_needs_every_change(route->table) &&
		   (row == NULL || row->unchanged == NULL ||
			memchr(row->unchanged, true, route->layout->ncolumns) == NULL);
}

const char *
repl_quarantine_key(const char *old_key, const char *new_key)
{
	if (old_key == NULL || new_key == NULL || strcmp(old_key, new_key) == 0)
		return new_key != NULL ? new_key : old_key;
	return psprintf("%s, was %s", new_key, old_key);
}

static char *
key_of(const Route *route, const Row *row)
{
	return row == NULL ? NULL : repl_row_describe_key(route->layout, row);
}

static void
reject_change(const Route *route, const Change *change, const ErrorData *error)
{
	bool may_move = route->transform->key_is_unique || change->new_row == NULL;

	reject(route,
		   repl_quarantine_key(may_move ? key_of(route, change->old_row) : NULL,
							   key_of(route, change->new_row)),
		   error, change->new_row != NULL ? change->new_row : change->old_row);
}

List *
repl_quarantine_add_superseded(List *keys, const Route *route, const Change *change)
{
	if (!repl_quarantine_is_superseded_by(route, change))
		return keys;
	if (change->old_row != NULL)
		keys = lappend(keys, key_of(route, change->old_row));
	if (change->new_row != NULL && change->new_row != change->old_row)
		keys = lappend(keys, key_of(route, change->new_row));
	return keys;
}

/* A change that fails too leaves a reject of its own. */
static void
supersede_rejects(const Route *route, const Batch *batch)
{
	List *keys = NIL;

	for (int i = 0; i < batch->count; i++)
		keys = repl_quarantine_add_superseded(keys, route, &batch->changes[i]);
	repl_rejects_supersede(route->table->id, keys, true);
}

static void
write_part(void *arg)
{
	Sifting *sifting = arg;
	Batch applied = sifting->part;

	PushActiveSnapshot(GetLatestSnapshot());

	const WriteMethods *writing = repl_target_writing(&sifting->route->target);
	Writer *writer = writing->open(&sifting->route->target, sifting->plan->options);

	while (sifting->plan->inserts_are_new && applied.count > 0 &&
		   applied.changes[applied.count - 1].kind == CHANGE_INSERT)
		applied.count--;
	if (applied.count > 0)
		writing->apply(writer, &applied);
	for (int i = applied.count; i < sifting->part.count; i++)
		writing->load(writer, applied.changes[i].new_row);
	sifting->part_report = writing->close(writer);
	PopActiveSnapshot();
	CommandCounterIncrement();
}

/* With "reject_it", a failure puts the first change into quarantine.  Returns its error code. */
static int
try_changes(Sifting *sifting, Change *changes, int count, bool reject_it)
{
	MemoryContext scratch = repl_context_create(CurrentMemoryContext, "replication attempt");
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	sifting->part.changes = changes;
	sifting->part.count = count;

	ErrorData *error = repl_attempt(write_part, sifting);
	int code = error == NULL ? 0 : error->sqlerrcode;

	if (error == NULL)
		repl_report_add(&sifting->report, sifting->part_report, caller);
	else if (!repl_error_is_about_data(code))
		ReThrowError(error);
	else if (reject_it && !sifting->last_chance &&
			 (code == ERRCODE_UNIQUE_VIOLATION || code == ERRCODE_EXCLUSION_VIOLATION))
		sifting->conflicts[sifting->nconflicts++] = changes[0];
	else if (reject_it)
		reject_change(sifting->route, changes, error);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return code;
}

static void
sift(Sifting *sifting, Change *changes, int count)
{
	if (count == 0 || try_changes(sifting, changes, count, count == 1) == 0 || count == 1)
		return;
	sift(sifting, changes, count / 2);
	sift(sifting, changes + count / 2, count - count / 2);
}

/* Tries the conflicts together, then without each one, and then rejects what fails alone. */
static void
settle_conflicts(Sifting *sifting)
{
	Change *conflicts = sifting->conflicts;
	int count = sifting->nconflicts;

	sifting->last_chance = true;
	if (count == 0 || try_changes(sifting, conflicts, count, false) == 0)
		return;
	for (int i = 0; count > 2 && count <= LARGEST_GROUP_SEARCHED && i < count; i++)
	{
		Change left_out = conflicts[i];

		conflicts[i] = conflicts[0];
		conflicts[0] = left_out;
		if (try_changes(sifting, conflicts + 1, count - 1, false) == 0)
			count = 1;
	}
	sift(sifting, conflicts, count);
}

WriteReport
repl_quarantine_write(Route *route, const WritePlan *plan, const Batch *batch)
{
	static const ChangeKind order[] = {CHANGE_DELETE, CHANGE_UPDATE, CHANGE_INSERT};
	Change *changes = palloc_extended(2 * sizeof(Change) * batch->count, MCXT_ALLOC_HUGE);
	Sifting sifting = {route, plan, *batch, .conflicts = changes + batch->count};
	int count = 0;

	if (plan->supersedes && repl_rejects_exist(route->table->id))
		supersede_rejects(route, batch);
	for (size_t kind = 0; kind < lengthof(order); kind++)
		for (int i = 0; i < batch->count; i++)
			if (batch->changes[i].kind == order[kind])
				changes[count++] = batch->changes[i];
	sift(&sifting, changes, count);
	settle_conflicts(&sifting);
	return sifting.report;
}
