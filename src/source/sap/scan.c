/*
 * scan.c
 *	  Reads the rows of a logical table.
 *
 * A source promises no order, so a container's pages are sorted here before any is unpacked.  A
 * scan sees all pages of a record, and so is the one to stop the flow if they do not fit.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"

#include "source/sap/sap.h"
#include "support/support.h"

#define SHOWN_BYTES 128

/* It lasts until the next, as the wrapped source may hold on to the request. */
typedef struct SapScan
{
	MemoryContext context;
	ScanRequest request;
	const Feed *feed;
	const SapTable *table;
	Pages *pages;
	MemoryContext record_context;
	MemoryContext row_context;
	Record *record;
	RecordRows rows;
	int next_row;
} SapScan;

/* The pages of a cluster record may lie in different ranges. */
static List *
as_one_range(List *ranges)
{
	for (int i = 1; i < list_length(ranges); i++)
		((SourceRange *) linitial(ranges))->bytes += ((SourceRange *) list_nth(ranges, i))->bytes;
	return list_truncate(ranges, 1);
}

List *
repl_sap_split(Source *source, List *feeds, int64 bytes, List **storage)
{
	Source *inner = repl_sap_inner(source);
	List *physical = NIL;

	foreach_item (Feed, feed, feeds)
		physical = lappend(physical, repl_sap_physical_feed(feed));

	List *tables = inner->methods->split(inner, physical, bytes, storage);

	foreach_item (Feed, feed, feeds)
		if (repl_sap_table(feed->table)->class == SAP_CLUSTERED)
			lfirst(list_nth_cell(tables, feed_index)) = as_one_range(list_nth(tables, feed_index));
	return tables;
}

static ScanRequest
physical_request(const SapTable *table, const ScanRequest *request)
{
	Feed *feed = repl_sap_physical_feed(request->feed);
	ScanRequest same = *request;

	same.feed = feed;
	if (!repl_sap_is_packed(table->class))
		return same;
	if (table->class == SAP_CLUSTERED)
		return (ScanRequest){.feed = feed};
	feed->condition = repl_sap_condition(&feed->table->columns[table->container.keys[POOL_TABLE]],
										 LABEL_LENGTH, list_make1(pstrdup(table->layout.label)));
	return (ScanRequest){.feed = feed, .bounds = request->bounds};
}

static void
gather_pages(SapScan *scan, Source *inner)
{
	MemoryContext caller = MemoryContextSwitchTo(scan->row_context);
	const Cell *cells;

	scan->pages = repl_sap_pages_begin(scan->feed->hides_values);
	while ((cells = inner->methods->scan(inner)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		if (!repl_sap_pages_add(scan->pages, 0, &scan->table->container, cells, 1))
			elog(ERROR, "a scan left out a column that was asked for");
		MemoryContextReset(scan->row_context);
	}
	MemoryContextSwitchTo(caller);
}

static SapScan *
create_scan(MemoryContext parent, const ScanRequest *request)
{
	MemoryContext context = repl_context_create(parent, "replication logical scan");
	MemoryContext caller = MemoryContextSwitchTo(context);
	SapScan *scan = palloc0(sizeof(SapScan));

	scan->context = context;
	scan->feed = request->feed;
	scan->table = repl_sap_table(request->feed->table);
	scan->request = physical_request(scan->table, request);
	scan->record_context = repl_context_create(context, "replication record");
	scan->row_context = repl_context_create(context, "replication logical row");
	MemoryContextSwitchTo(caller);
	return scan;
}

void
repl_sap_begin_scan(Source *source, const ScanRequest *request)
{
	SapSource *self = (SapSource *) source;
	SapScan *scan = create_scan(self->context, request);

	if (self->scan != NULL)
		MemoryContextDelete(self->scan->context);
	self->scan = scan;
	self->inner->methods->begin_scan(self->inner, &scan->request);
	if (repl_sap_is_packed(scan->table->class))
		gather_pages(scan, self->inner);
}

/* Bytes that are not plain ASCII may not be valid in any encoding. */
static char *
show_value(Cell cell)
{
	StringInfoData shown;

	initStringInfo(&shown);
	for (int i = 0; i < Min(cell.length, SHOWN_BYTES); i++)
		if (cell.data[i] >= ' ' && cell.data[i] <= '~')
			appendStringInfoChar(&shown, cell.data[i]);
		else
			appendStringInfo(&shown, "\\x%02x", (unsigned char) cell.data[i]);
	return shown.data;
}

static char *
show_key(const SapTable *table, const Record *record)
{
	List *names = NIL;
	List *values = NIL;

	for (int i = 0; i < table->container.nkeys; i++)
	{
		names = lappend(names, pstrdup(table->physical->columns[table->container.keys[i]].name));
		values = lappend(values, show_value(record->key[i]));
	}
	return psprintf("(%s)=(%s)", repl_text_join(names, ", ", true),
					repl_text_join(values, ", ", false));
}

/* The dictionary may have changed together with the records, since we last looked. */
static void
report_misfit(Source *source, const SapScan *scan, const char *problem)
{
	const SourceTable *table = scan->feed->table;
	const SourceTable *physical = scan->table->physical;
	const char *name = quote_qualified_identifier(table->schema, table->name);
	TableName logical = {table->schema, table->name};
	SourceTable *now = linitial(repl_sap_describe(source, list_make1(&logical)));

	if (now == NULL || !repl_text_equal(repl_sap_table(now)->mark, scan->table->mark))
		ereport(ERROR, errcode(ERRCODE_REPL_RESCAN),
				errmsg("source table %s was changed in SAP's dictionary", name),
				errhint("The table is read again under a new snapshot."));
	ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg("the record of %s with key %s does not fit table %s",
				   quote_qualified_identifier(physical->schema, physical->name),
				   scan->feed->hides_key ? "(withheld)" : show_key(scan->table, scan->record),
				   name),
			errdetail_internal("%s", problem),
			errhint("If the record is damaged, mend it on the source and call resume_flow. If SAP "
					"can read it, its layout is not the one that we assume: take the table out "
					"with remove_table."));
}

static bool
next_record(Source *source, SapScan *scan)
{
	RecordChange *change = repl_sap_pages_next(scan->pages);

	MemoryContextReset(scan->record_context);
	if (change == NULL)
	{
		repl_sap_pages_end(scan->pages);
		return false;
	}

	MemoryContext caller = MemoryContextSwitchTo(scan->record_context);
	const char *problem =
		repl_sap_find_rows(source, &scan->table->layout, &change->new, &scan->rows);

	MemoryContextSwitchTo(caller);
	scan->record = &change->new;
	scan->next_row = 0;
	if (problem != NULL)
		report_misfit(source, scan, problem);
	return true;
}

static const Cell *
next_packed_row(Source *source, SapScan *scan)
{
	while (scan->next_row == scan->rows.count)
		if (!next_record(source, scan))
			return NULL;
	return repl_sap_unpack_row(source, &scan->table->layout, scan->record,
							   scan->rows.rows[scan->next_row++], scan->feed->formats);
}

const Cell *
repl_sap_scan(Source *source)
{
	SapSource *self = (SapSource *) source;
	SapScan *scan = self->scan;
	MemoryContext caller = MemoryContextSwitchTo(scan->row_context);

	MemoryContextReset(scan->row_context);

	const Cell *cells = scan->pages != NULL
							? next_packed_row(source, scan)
							: repl_sap_convert_row(source, scan->feed->table,
												   self->inner->methods->scan(self->inner));

	MemoryContextSwitchTo(caller);
	return cells;
}
