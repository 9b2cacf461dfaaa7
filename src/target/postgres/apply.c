/*
 * apply.c
 *	  Applies staged changes, and finds those that the other side refuses.
 *
 * A selection that fails is halved until the failing changes stand alone.  Halving parts changes
 * that only work together, such as a row and the one it refers to, so those that fail on a conflict
 * are held back, and tried again together and in turn for as long as that gets some through.
 */
#include "postgres.h"

#include "target/postgres/writer.h"

/* Of ordinals; both ends belong to it. */
typedef struct Span
{
	int64 first;
	int64 last;
} Span;

typedef struct Sifting
{
	PgSink *sink;
	List *writers;
	Selection selection;
	bool spares_deletes;
	bool parts_conflicts; /* else a span that has one is held back whole */
	bool is_last_chance;
	List *held; /* of Span */
} Sifting;

typedef struct Rejection
{
	RemoteWriter *writer;
	Row *row;
	MemoryContext context;
} Rejection;

static bool
is_conflict(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION ||
		   error->sqlerrcode == ERRCODE_EXCLUSION_VIOLATION ||
		   error->sqlerrcode == ERRCODE_FOREIGN_KEY_VIOLATION ||
		   error->sqlerrcode == ERRCODE_RESTRICT_VIOLATION;
}

static void
refuse_misfits(const RemoteWriter *writer, const Selection *selection)
{
	const char *sql = repl_remote_misfit_sql(writer, selection);
	Answer *answer = sql == NULL ? NULL : repl_remote_query(writer->sink, sql);

	if (answer == NULL || repl_pg_optional(answer, 0, 0) == NULL)
		return;

	uint64 column = (uint64) repl_pg_integer(answer, 0, 0);

	if (column >= (uint64) writer->table.layout->ncolumns)
		repl_pg_fail_protocol(writer->sink->endpoint, "an unknown column");
	ereport(ERROR, errcode(ERRCODE_ERROR_IN_ASSIGNMENT),
			errmsg("target column \"%s\" of type %s would round or cut a value",
				   writer->passages[column].column->name, writer->passages[column].remote->type),
			errhint("Give the target column a type that holds the value, or convert it in the "
					"projection."));
}

/* Replica role leaves out the trigger that checks a deferrable constraint. */
static void
refuse_duplicates(const RemoteWriter *writer, const Selection *selection)
{
	foreach_item (RemoteIndex, index, writer->remote->indexes)
	{
		const char *sql = writer->sink->is_replica && index->is_unique && index->is_deferrable
							  ? repl_remote_duplicate_sql(writer, index, selection)
							  : NULL;

		if (sql != NULL && repl_remote_query(writer->sink, sql)->rows > 0)
			ereport(ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
					errmsg("duplicate key value violates unique constraint %s", index->constraint));
	}
}

static void
apply_selection(void *arg)
{
	const Sifting *sifting = arg;

	foreach_item (RemoteWriter, writer, sifting->writers)
		refuse_misfits(writer, &sifting->selection);
	repl_remote_query(sifting->sink, repl_remote_apply_sql(sifting->writers, &sifting->selection));
	foreach_item (RemoteWriter, writer, sifting->writers)
		refuse_duplicates(writer, &sifting->selection);
}

/* Returns the error if it is about the rows. */
static ErrorData *
try_selection(Sifting *sifting)
{
	repl_remote_savepoint(sifting->sink);

	ErrorData *error = repl_remote_attempt(sifting->sink, apply_selection, sifting);

	if (error != NULL && !repl_error_is_about_data(error->sqlerrcode))
		ReThrowError(error);
	return error;
}

static ErrorData *
try_span(Sifting *sifting, Span span)
{
	sifting->selection.most = span.last - span.first + 1;
	sifting->selection.condition =
		psprintf("n BETWEEN " INT64_FORMAT " AND " INT64_FORMAT "%s", span.first, span.last,
				 sifting->spares_deletes ? " AND op <> 'D'" : "");
	return try_selection(sifting);
}

/* Tries those that are held back, and "with_deletes" the deletes too. */
static ErrorData *
try_held(Sifting *sifting, bool with_deletes)
{
	List *ranges = NIL;

	foreach_item (Span, span, sifting->held)
		ranges = lappend(ranges,
						 psprintf("[" INT64_FORMAT "," INT64_FORMAT "]", span->first, span->last));
	sifting->selection.most = PG_INT64_MAX;
	sifting->selection.condition =
		psprintf("((n <@ '{%s}'::int8multirange%s) IS NOT FALSE%s)",
				 repl_text_join(ranges, ",", false), with_deletes ? " OR op = 'D'" : "",
				 sifting->spares_deletes && !with_deletes ? " AND op <> 'D'" : "");
	return try_selection(sifting);
}

static void
keep_row(void *arg, const Row *row)
{
	Rejection *rejection = arg;
	MemoryContext caller = MemoryContextSwitchTo(rejection->context);

	rejection->row = repl_row_copy(rejection->writer->table.layout, row);
	MemoryContextSwitchTo(caller);
}

static void
advise(const Sifting *sifting, ErrorData *error)
{
	if (is_conflict(error) &&
		((RemoteWriter *) linitial(sifting->writers))->timing == APPLY_TOGETHER)
		error->hint = psprintf("Correct the row on either side, or the constraint. To write past "
							   "foreign keys: %s",
							   REPLICA_ROLE_REMEDY);
	else if (error->sqlerrcode != ERRCODE_ERROR_IN_ASSIGNMENT)
		error->hint = pstrdup("Correct the row on the source, or change what refuses it on the "
							  "target; then call resume_flow.");
}

/* In place of the table whose parcel happens to be at hand.  The caller restores the stack. */
static void
blame(const RemoteWriter *writer, ErrorContextCallback *frame)
{
	error_context_stack = NULL;
	writer->sink->base.config.blame(frame, &writer->table);
}

static void
reject_row(RemoteWriter *writer, const Row *row, ErrorData *error)
{
	ErrorContextCallback *outer = error_context_stack;
	ErrorContextCallback frame;

	blame(writer, &frame);
	repl_sink_reject(&writer->sink->base, &writer->table, row, error);
	error_context_stack = outer;
}

static void
reject(Sifting *sifting, int64 ordinal, ErrorData *error)
{
	PgSink *sink = sifting->sink;

	advise(sifting, error);
	repl_remote_query(sink, ""); /* ends the failed attempt */
	foreach_item (RemoteWriter, writer, sifting->writers)
	{
		Rejection rejection = {writer, .context = CurrentMemoryContext};
		List *columns = NIL;

		for (int i = 0; i < writer->table.layout->ncolumns; i++)
			columns = lappend(columns, psprintf("c%d", i));
		columns = lappend(columns, "NULL::bool");
		repl_remote_read(sink->main, writer->table.layout, writer->passages,
						 psprintf("SELECT %s FROM %s WHERE n = " INT64_FORMAT,
								  repl_text_join(columns, ", ", false), writer->stage.name,
								  ordinal),
						 keep_row, &rejection);
		if (rejection.row != NULL)
			reject_row(writer, rejection.row, error);
	}
}

typedef enum Outcome
{
	SPAN_IS_DONE,
	SPAN_IS_HELD,
	SPAN_MUST_BE_HALVED
} Outcome;

static Outcome
decide(Sifting *sifting, Span span)
{
	ErrorData *error = try_span(sifting, span);
	bool is_single = span.first == span.last;

	if (error == NULL)
		return SPAN_IS_DONE;
	if (is_conflict(error) && !sifting->is_last_chance && (is_single || !sifting->parts_conflicts))
		return SPAN_IS_HELD;
	if (!is_single)
		return SPAN_MUST_BE_HALVED;
	reject(sifting, span.first, error);
	return SPAN_IS_DONE;
}

static void
sift(Sifting *sifting, Span span)
{
	MemoryContext scratch = repl_context_create(CurrentMemoryContext, "replication attempt");
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	Outcome outcome = decide(sifting, span);
	int64 middle = span.first + (span.last - span.first) / 2;

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	if (outcome == SPAN_IS_HELD)
		sifting->held = lappend(sifting->held, memcpy(palloc(sizeof(Span)), &span, sizeof(Span)));
	else if (outcome == SPAN_MUST_BE_HALVED)
	{
		sift(sifting, (Span){span.first, middle});
		sift(sifting, (Span){middle + 1, span.last});
	}
}

/* Backwards, so that a chain of conflicts comes apart within two rounds whichever way it runs. */
static void
sift_held(Sifting *sifting)
{
	List *spans = sifting->held;

	sifting->held = NIL;
	for (int i = list_length(spans) - 1; i >= 0; i--)
		sift(sifting, *(Span *) list_nth(spans, i));
	list_free_deep(spans);
}

/* Leaves held only single changes, none of which can be applied. */
static void
sift_all(Sifting *sifting, Span span)
{
	int stuck = -1;

	sifting->parts_conflicts = false;
	sift(sifting, span);
	while (sifting->held != NIL && stuck != list_length(sifting->held))
	{
		if (try_held(sifting, false) == NULL)
			sifting->held = NIL;
		stuck = sifting->parts_conflicts ? list_length(sifting->held) : -1;
		sifting->parts_conflicts = true;
		sift_held(sifting);
	}
}

static bool
has_cascades(const Sifting *sifting)
{
	foreach_item (RemoteWriter, writer, sifting->writers)
		if (!writer->may_move_rows)
			return true;
	return false;
}

/*
 * A delete that cascades must come last, or it could take rows that are yet to get another parent.
 * If that fails, we go on only to name a row; such a flow has no quarantine.
 */
static void
sift_under_cascades(Sifting *sifting, Span span)
{
	sifting->spares_deletes = true;
	sift_all(sifting, span);

	ErrorData *error = try_held(sifting, true);

	if (error == NULL)
		return;
	sifting->is_last_chance = true;
	sift_held(sifting);
	advise(sifting, error);
	ReThrowError(error);
}

static void
sift_stages(Sifting *sifting)
{
	Span span = {PG_INT64_MAX, sifting->sink->last_ordinal};

	foreach_item (RemoteWriter, writer, sifting->writers)
	{
		span.first = Min(span.first, writer->stage.first);
		repl_remote_defer(sifting->sink, psprintf("CREATE INDEX %s_n ON %s (n)", writer->stage.name,
												  writer->stage.name));
	}
	if (has_cascades(sifting))
		sift_under_cascades(sifting, span);
	else
	{
		sift_all(sifting, span);
		sifting->is_last_chance = true;
		sift_held(sifting);
	}
	foreach_item (RemoteWriter, writer, sifting->writers)
		repl_remote_defer(sifting->sink, psprintf("DROP INDEX %s_n", writer->stage.name));
}

static void
apply_stages(Sifting *sifting)
{
	foreach_item (RemoteWriter, writer, sifting->writers)
	{
		Stage *stage = &writer->stage;

		stage->may_repeat_keys |= writer->timing == APPLY_TOGETHER && stage->deletes > 0 &&
								  stage->inserts + stage->updates > 0;
		if (stage->may_repeat_keys && writer->table.layout->nkeys > 0)
			repl_remote_query(sifting->sink, repl_remote_netting_sql(writer));
	}

	ErrorData *error = try_selection(sifting);

	sifting->selection.is_careful = true;
	if (error != NULL && (!is_conflict(error) || try_selection(sifting) != NULL))
		sift_stages(sifting);
	foreach_item (RemoteWriter, writer, sifting->writers)
		repl_stage_clear(writer);
}

void
repl_remote_apply(PgSink *sink, List *writers)
{
	MemoryContext scratch = repl_context_create(CurrentMemoryContext, "replication apply");
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	ErrorContextCallback *outer = error_context_stack;
	ErrorContextCallback frame;
	Sifting sifting = {.sink = sink};

	foreach_item (RemoteWriter, writer, writers)
		if (repl_stage_count(&writer->stage) > 0)
			sifting.writers = lappend(sifting.writers, writer);
	if (list_length(sifting.writers) == 1)
		blame(linitial(sifting.writers), &frame);
	if (sifting.writers != NIL)
		apply_stages(&sifting);
	error_context_stack = outer;
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}
