/*
 * pages.c
 *	  Puts the pages that were removed and added, in any order, together as records.
 *
 * Each page is sorted as one string: container, key, number, content, sign.  Summing the signs of a
 * content tells whether the page had it before or has it after, whatever came between.  A page
 * whose only content cancels out was written as it stood, and belongs to both.  A page that nobody
 * wrote is simply lacking; that shows, because compressed data tells where it ends.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/tuplesort.h"

#include "compat.h"
#include "source/sap/sap.h"
#include "source/wire.h"
#include "support/cipher.h"
#include "support/options.h"
#include "support/support.h"

/* Stands for the number of a page that is malformed. */
#define BAD_PAGE PG_UINT32_MAX

typedef struct SortedPage
{
	bytea *sorted; /* NULL after the last; the rest points into it */
	Wire record;
	uint32 number;
	Wire content;
	int sign;
} SortedPage;

struct Pages
{
	MemoryContext context;
	MemoryContext scratch;
	Tuplesortstate *sort;
	bool hides_values;
	bool is_sorted;
	SortedPage next;
	RecordChange change;
};

Pages *
repl_sap_pages_begin(bool hides_values)
{
	MemoryContext context = repl_context_create(CurTransactionContext, "replication pages");
	MemoryContext caller = MemoryContextSwitchTo(context);
	Pages *pages = palloc0(sizeof(Pages));

	pages->context = context;
	pages->hides_values = hides_values;
	pages->scratch = repl_context_create(context, "replication record");
	pages->sort = tuplesort_begin_datum(BYTEAOID, ByteaLessOperator, InvalidOid, false,
										repl_window_memory_kb, NULL, TUPLESORT_NONE);
	MemoryContextSwitchTo(caller);
	return pages;
}

void
repl_sap_pages_end(Pages *pages)
{
	tuplesort_end(pages->sort);
	MemoryContextDelete(pages->context);
}

/* Negative if it is null, or no small number. */
static int64
read_number(Cell cell)
{
	Wire wire = wire_open(cell.data, cell.length);

	if (cell.state == CELL_DATUM)
		return DatumGetInt32(PointerGetDatum(cell.data));
	if (cell.state == CELL_NULL || cell.length < 1 || cell.length > (int32) sizeof(int64))
		return -1;
	if (cell.state == CELL_BINARY)
		return IS_HIGHBIT_SET(cell.data[0]) ? -1 : (int64) wire_big_endian(&wire, cell.length);

	char *end;
	int64 number = strtol(pnstrdup(cell.data, cell.length), &end, 10);

	return *end == '\0' ? number : -1;
}

static Cell
read_bytes(Cell cell)
{
	if (cell.state != CELL_TEXT)
		return cell.state == CELL_NULL ? (Cell){.data = ""} : repl_sap_bytes(cell);

	bytea *bytes = DatumGetByteaPP(
		DirectFunctionCall1(byteain, CStringGetDatum(pnstrdup(cell.data, cell.length))));

	return (Cell){VARDATA_ANY(bytes), (int32) VARSIZE_ANY_EXHDR(bytes), CELL_BINARY};
}

static void
put_counted(StringInfo out, const char *data, int length)
{
	pq_sendint32(out, length);
	pq_sendbytes(out, data, length);
}

static Wire
take_counted(Wire *wire)
{
	return wire_part(wire, wire_uint32(wire));
}

/* The sort may spill, and pages hold masked columns as they are.  Equal bytes stay equal. */
static void
put_enciphered(const Pages *pages, StringInfo out, const char *data, int length)
{
	uint64 stream = pages->hides_values ? repl_cipher_stream_for(data, length) : CIPHER_NONE;

	pq_sendint64(out, stream);
	put_counted(out, data, length);
	repl_cipher_apply(stream, 0, out->data + out->len - length, length);
}

/* Deciphers in place. */
static Wire
take_enciphered(Wire *wire)
{
	uint64 stream = wire_big_endian(wire, sizeof(stream));
	Wire part = take_counted(wire);

	repl_cipher_apply(stream, 0, unconstify(char *, part.next), part.left);
	return part;
}

static void
put_record(const Pages *pages, StringInfo out, int container_number, const Container *container,
		   const Cell *cells)
{
	StringInfoData record;

	initStringInfo(&record);
	pq_sendint32(&record, container_number);
	pq_sendint32(&record, container->nkeys);
	for (int i = 0; i < container->nkeys; i++)
	{
		Cell cell = cells[container->keys[i]];

		cell = cell.state == CELL_NULL ? (Cell){.data = ""} : repl_sap_trim(repl_sap_bytes(cell));
		put_counted(&record, cell.data, cell.length);
	}
	put_enciphered(pages, out, record.data, record.len);
}

static bool
is_sent(const Cell *cells, int column)
{
	return column < 0 ||
		   (cells[column].state != CELL_ABSENT && cells[column].state != CELL_UNCHANGED);
}

static bool
is_whole(const Container *container, const Cell *cells)
{
	if (cells == NULL)
		return false;
	for (int i = 0; i < container->nkeys; i++)
		if (!is_sent(cells, container->keys[i]))
			return false;
	return is_sent(cells, container->page) && is_sent(cells, container->length) &&
		   is_sent(cells, container->data);
}

bool
repl_sap_pages_add(Pages *pages, int container_number, const Container *container,
				   const Cell *cells, int sign)
{
	if (!is_whole(container, cells))
		return false;

	MemoryContext caller = MemoryContextSwitchTo(pages->scratch);
	int64 number = container->page < 0 ? 0 : read_number(cells[container->page]);
	int64 length = read_number(cells[container->length]);
	Cell data = read_bytes(cells[container->data]);
	bool is_sound = number >= 0 && number <= PG_INT32_MAX && length >= 0 &&
					length <= Min(data.length, LARGEST_RECORD);
	StringInfoData sorted;

	pq_begintypsend(&sorted);
	put_record(pages, &sorted, container_number, container, cells);
	pq_sendint32(&sorted, is_sound ? (uint32) number : BAD_PAGE);
	put_enciphered(pages, &sorted, data.data, is_sound ? (int) length : 0);
	pq_sendbyte(&sorted, sign > 0);
	tuplesort_putdatum(pages->sort, PointerGetDatum(pq_endtypsend(&sorted)), false);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(pages->scratch);
	return true;
}

/* The caller frees the page that was next until now. */
static void
advance(Pages *pages)
{
	MemoryContext caller = MemoryContextSwitchTo(pages->context);
	SortedPage *page = &pages->next;
	Datum sorted;
	bool isnull;

	CHECK_FOR_INTERRUPTS();
	page->sorted = NULL;
	if (tuplesort_getdatum(pages->sort, true, true, &sorted, &isnull, NULL))
	{
		page->sorted = DatumGetByteaP(sorted);

		Wire wire = wire_open(VARDATA(page->sorted), VARSIZE(page->sorted) - VARHDRSZ);

		page->record = take_enciphered(&wire);
		page->number = wire_uint32(&wire);
		page->content = take_enciphered(&wire);
		page->sign = wire_char(&wire) ? 1 : -1;
	}
	MemoryContextSwitchTo(caller);
}

static bool
same_bytes(Wire a, Wire b)
{
	return a.left == b.left && memcmp(a.next, b.next, a.left) == 0;
}

static bool
is_in_record(const SortedPage *page, Wire record)
{
	return page->sorted != NULL && same_bytes(page->record, record);
}

/* Takes all that equal the next page, and returns it with the sum of their signs. */
static SortedPage
take_content(Pages *pages)
{
	SortedPage page = pages->next;

	for (advance(pages);
		 is_in_record(&pages->next, page.record) && pages->next.number == page.number &&
		 same_bytes(pages->next.content, page.content);
		 advance(pages))
	{
		page.sign += pages->next.sign;
		pfree(pages->next.sorted);
	}
	return page;
}

static void
append_page(Record *record, const SortedPage *page)
{
	if (record->problem != NULL && page->number != BAD_PAGE)
		return;
	if (page->number == BAD_PAGE)
		record->problem = "A page's number or length is not valid, or is more than VARDATA holds.";
	else if (page->number < (uint32) record->pages || abs(page->sign) > 1)
		record->problem = psprintf("It has page %u twice.", page->number);
	else if (page->number > (uint32) record->pages)
		record->problem = psprintf("It lacks page %d.", record->pages);
	else if (record->bytes.len + page->content.left > (size_t) LARGEST_RECORD)
		record->problem = psprintf("It has more than %d bytes.", LARGEST_RECORD);
	else
	{
		appendBinaryStringInfo(&record->bytes, page->content.next, (int) page->content.left);
		record->pages++;
	}
}

/* Takes all contents of the next page number, and returns whether the page has changed. */
static bool
take_page(Pages *pages, Wire record)
{
	RecordChange *change = &pages->change;
	uint32 number = pages->next.number;
	bool has_changed = false;
	bool is_last = false;

	for (bool is_first = true; !is_last; is_first = false)
	{
		SortedPage page = take_content(pages);

		is_last = !is_in_record(&pages->next, record) || pages->next.number != number;

		bool was_kept = page.sign == 0 && is_first && is_last;

		if (page.sign < 0 || was_kept)
			append_page(&change->old, &page);
		if (page.sign > 0 || was_kept)
			append_page(&change->new, &page);
		has_changed |= page.sign != 0;
		pfree(page.sorted);
	}
	return has_changed;
}

static void
begin_change(RecordChange *change, Wire record)
{
	*change = (RecordChange){.container_number = (int) wire_uint32(&record)};

	uint32 nkeys = wire_uint32(&record);
	Cell *key = palloc(nkeys * sizeof(Cell));

	for (uint32 i = 0; i < nkeys; i++)
	{
		Wire value = take_counted(&record);

		key[i] = (Cell){value.next, (int32) value.left, CELL_TEXT};
	}
	change->old.key = change->new.key = key;
	initStringInfo(&change->old.bytes);
	initStringInfo(&change->new.bytes);
}

/* Returns whether the record has changed. */
static bool
take_record(Pages *pages)
{
	Wire record = pages->next.record;
	bool has_changed = false;

	MemoryContextReset(pages->scratch);
	record.next = memcpy(palloc(record.left), record.next, record.left);
	begin_change(&pages->change, record);
	while (is_in_record(&pages->next, record))
		has_changed |= take_page(pages, record);
	return has_changed;
}

RecordChange *
repl_sap_pages_next(Pages *pages)
{
	MemoryContext caller = MemoryContextSwitchTo(pages->scratch);
	bool found = false;

	if (!pages->is_sorted)
	{
		tuplesort_performsort(pages->sort);
		pages->is_sorted = true;
		advance(pages);
	}
	while (!found && pages->next.sorted != NULL)
		found = take_record(pages);
	MemoryContextSwitchTo(caller);
	return found ? &pages->change : NULL;
}
