/*
 * intake.c
 *	  Passes a source's changes and scans through a route's transform.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "flow/outbound/outbound.h"
#include "support/support.h"

/* One row on its way through the transform. */
typedef struct Intake
{
	Route *route;
	const Cell *cells;
	bool passed;
	bool wants_key; /* of a row that does not pass */
	bool has_row;	/* else a scan is in the hands of the source */
} Intake;

static int blamed_table;

static void
name_table(void *arg)
{
	const FlowTable *table = arg;

	blamed_table = table->id;
	if (!repl_error_take_naming())
		errcontext("source table %s", table->label);
}

static void
name_row(void *arg)
{
	Intake *intake = arg;

	if (intake->cells != NULL)
		errcontext("key %s", repl_transform_describe_key(intake->route->transform, intake->cells));
	name_table(intake->route->table);
}

static inline void
push_frame(ErrorContextCallback *frame, void (*callback)(void *), const void *arg)
{
	repl_error_take_naming();
	*frame = (ErrorContextCallback){error_context_stack, callback, (void *) arg};
	error_context_stack = frame;
}

void
repl_route_blame(ErrorContextCallback *frame, const FlowTable *table)
{
	push_frame(frame, name_table, table);
}

void
repl_route_unblame(ErrorContextCallback *frame)
{
	error_context_stack = frame->previous;
}

int
repl_route_take_blame(void)
{
	int table = blamed_table;

	blamed_table = 0;
	return table;
}

bool
repl_route_nets(const Route *route)
{
	return route->source->keeps_order && !route->feed->every_version && route->outlet == NULL &&
		   route->layout->nkeys > 0 && route->transform->key_is_unique &&
		   route->feed->table->key_is_exact;
}

bool
repl_feed_has_whole_new_rows(const Feed *feed)
{
	for (int i = 0; i < feed->table->ncolumns; i++)
		if (feed->table->columns[i].may_be_unsent && feed->formats[i] != FORMAT_UNUSED)
			return feed->whole_old_rows;
	return true;
}

/* A table of the user's own may have constraints that rows of different times would break. */
bool
repl_route_may_overlap(const Route *route)
{
	const FlowTable *table = route->table;

	return !repl_source_shares_snapshots(route->source) && repl_route_nets(route) &&
		   table->created && table->load_type == LOAD_INITIAL_AND_DELTA &&
		   !repl_table_retains_rows(table) && repl_feed_has_whole_new_rows(route->feed);
}

/* No row could be found again by such a key. */
void
repl_route_refuse_null_key(const Route *route, const Row *row)
{
	for (int i = 0; i < route->layout->nkeys; i++)
		if (row->nulls[route->layout->keys[i]])
			ereport(
				ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
				errmsg("key column \"%s\" is null",
					   route->layout->columns[route->layout->keys[i]].name),
				errhint(
					"Give the table a key that is never null with alter_table, or change the row on the source."));
}

static inline Row *
transform_image(Intake *intake, const Cell *cells, RowPart part, Row *row)
{
	Route *route = intake->route;

	intake->cells = cells;
	if (!repl_transform_row(route->transform, cells, part, row))
		return NULL;
	if (!route->transform->key_is_unique)
		repl_route_refuse_null_key(route, row);
	if (route->table->target_kind == TARGET_RECORDS)
		repl_outlet_vet_row(route, row);
	return row;
}

static void
raise_fault(Intake *intake, const SourceEvent *event)
{
	intake->cells = event->new_cells;
	ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION), errmsg_internal("%s", event->fault),
			errhint("%s", event->remedy));
}

/* An update that takes a row into or out of the filter becomes an insert or a delete. */
bool
repl_route_convert(Route *route, const SourceEvent *event, Change *change)
{
	Intake intake = {.route = route};
	ErrorContextCallback frame;
	Row *old_row = NULL;
	Row *new_row = NULL;

	if (event->change == CHANGE_TRUNCATE)
	{
		*change = (Change){.kind = CHANGE_TRUNCATE};
		return true;
	}

	push_frame(&frame, name_row, &intake);
	if (event->fault != NULL)
		raise_fault(&intake, event);
	if (event->change != CHANGE_DELETE)
		new_row = transform_image(&intake, event->new_cells, WHOLE_ROW, route->new_row);
	if (event->change != CHANGE_INSERT)
		old_row =
			event->old_cells == NULL
				? new_row
				: transform_image(&intake, event->old_cells,
								  repl_route_nets(route) ? KEY_ONLY : WHOLE_ROW, route->old_row);
	repl_route_unblame(&frame);

	*change = repl_change_between(old_row, new_row);
	return old_row != NULL || new_row != NULL;
}

static void
transform_scanned(void *arg)
{
	Intake *intake = arg;

	Route *route = intake->route;
	bool is_gone = intake->wants_key && route->source->methods->row_is_gone(route->source);

	intake->passed =
		!is_gone && transform_image(intake, intake->cells, WHOLE_ROW, route->new_row) != NULL;
	if (!intake->passed && intake->wants_key)
		repl_transform_row(route->transform, intake->cells, UNFILTERED_KEY, route->new_row);
}

/* False if it was rejected. */
static bool
transform_or_reject(Intake *intake, const RowReader *reader)
{
	ErrorData *error = repl_attempt(transform_scanned, intake);

	if (error == NULL)
		return true;
	if (!repl_error_is_about_data(error->sqlerrcode))
		ReThrowError(error);
	reader->bad_row(reader->arg,
					repl_transform_describe_key(intake->route->transform, intake->cells), error);
	return false;
}

static inline void
hand_on(Intake *intake, const RowReader *reader)
{
	if (reader->cells != NULL)
		reader->cells(reader->arg, intake->cells);

	/* Rows are written in bulk, so an error from here on may be about another. */
	intake->cells = NULL;
	if (intake->passed)
		reader->row(reader->arg, intake->route->new_row);
	else if (intake->wants_key)
		reader->gone(reader->arg, intake->route->new_row);
}

static void
scan_rows(Intake *intake, const ScanRequest *request, const RowReader *reader)
{
	Source *source = intake->route->source;
	MemoryContext scratch = repl_context_create(CurrentMemoryContext, "replication scanned row");

	source->methods->begin_scan(source, request);

	MemoryContext caller = MemoryContextSwitchTo(scratch);

	while ((intake->cells = source->methods->scan(source)) != NULL)
	{
		intake->has_row = true;
		CHECK_FOR_INTERRUPTS();
		if (reader->bad_row == NULL)
			transform_scanned(intake);
		if (reader->bad_row == NULL || transform_or_reject(intake, reader))
			hand_on(intake, reader);
		intake->cells = NULL;
		MemoryContextReset(scratch);
		if (reader->has_enough != NULL && reader->has_enough(reader->arg))
			break;
		intake->has_row = false;
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

/* A wrapper parses values itself, and its errors quote them, or the whole line that they are in. */
static void
scan_concealed(Intake *intake, const ScanRequest *request, const RowReader *reader)
{
	MemoryContext caller = CurrentMemoryContext;

	PG_TRY();
	{
		scan_rows(intake, request, reader);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		if (intake->has_row)
			PG_RE_THROW();
		repl_conceal_source_error(intake->route->source->methods->tracking != NULL);
	}
	PG_END_TRY();
}

void
repl_route_scan(Route *route, ScanRequest request, const RowReader *reader)
{
	Intake intake = {.route = route, .wants_key = request.kind == SCAN_CHANGES};
	ErrorContextCallback frame;

	push_frame(&frame, name_row, &intake);
	request.feed = route->feed;
	if (route->feed->hides_values)
		scan_concealed(&intake, &request, reader);
	else
		scan_rows(&intake, &request, reader);
	repl_route_unblame(&frame);
}
