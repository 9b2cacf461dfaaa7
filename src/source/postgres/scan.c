/*
 * scan.c
 *	  Reads a table's rows, or sums of their hashes, in one round trip.
 *
 * Rows always come as binary COPY, which needs no unescaping: a column that must be text is
 * rendered by the query.  The source sends each row as one message, and cells point into it.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "source/postgres/copy.h"
#include "source/postgres/pg_source.h"
#include "support/support.h"

typedef struct Field
{
	Cell *cell;
	CellState state; /* unless it is null */
} Field;

typedef struct TableRead
{
	MemoryContext context;
	Feed feed;
	int nranges; /* of a digest */
	CopyOut copy;
	int nfields;
	Field *fields;
	Cell *cells;
} TableRead;

bool
repl_pg_is_sent(const Feed *feed, int column)
{
	return feed->formats[column] != FORMAT_UNUSED && feed->table->columns[column].generated == NULL;
}

bool
repl_pg_allows_binary(const Source *source, const Feed *feed, int column)
{
	return source->encoding == GetDatabaseEncoding() && feed->table->columns[column].binary &&
		   feed->formats[column] != FORMAT_TEXT;
}

/* Only built-in types have the same oid here. */
bool
repl_pg_cell_to_text(Cell *cell, Oid type)
{
	char kind = type < FirstGenbkiObjectId ? get_typtype(type) : '\0';
	StringInfoData bytes;
	Oid function;
	Oid parameter;
	bool is_varlena;

	if (kind != TYPTYPE_BASE && kind != TYPTYPE_RANGE && kind != TYPTYPE_MULTIRANGE)
		return false;
	initStringInfo(&bytes);
	appendBinaryStringInfo(&bytes, cell->data, cell->length);
	getTypeBinaryInputInfo(type, &function, &parameter);

	Datum value = OidReceiveFunctionCall(function, &bytes, parameter, -1);

	getTypeOutputInfo(type, &function, &is_varlena);

	char *text = OidOutputFunctionCall(function, value);

	*cell = (Cell){text, (int32) strlen(text), CELL_TEXT};
	return true;
}

/* A scan that its caller left unfinished is still arriving. */
static void
forget_scan(PgSource *source)
{
	if (source->scan == NULL)
		return;
	if (source->reader != NULL && PQtransactionStatus(source->reader->pg) == PQTRANS_ACTIVE)
	{
		while (source->scan->copy.is_open && repl_pg_copy_await(source->reader) > 0)
			continue;
		repl_pg_finish(source->reader);
	}
	MemoryContextDelete(source->scan->context);
	source->scan = NULL;
}

static TableRead *
create_scan(PgSource *source, const Feed *feed)
{
	forget_scan(source);

	MemoryContext context = repl_context_create(source->context, "replication scan");
	TableRead *scan = MemoryContextAllocZero(context, sizeof(TableRead));

	scan->context = context;
	scan->feed = *feed;
	scan->fields = MemoryContextAlloc(context, feed->table->ncolumns * sizeof(Field));
	scan->cells = MemoryContextAlloc(context, feed->table->ncolumns * sizeof(Cell));
	source->scan = scan;
	return scan;
}

/* Returns the select list.  A cast to text is not always the output function; format() is. */
static char *
plan_fields(const Source *source, TableRead *scan)
{
	const Feed *feed = &scan->feed;
	List *values = NIL;

	for (int i = 0; i < feed->table->ncolumns; i++)
	{
		scan->cells[i] = (Cell){.state = CELL_ABSENT};
		if (!repl_pg_is_sent(feed, i))
			continue;

		const char *name = quote_identifier(feed->table->columns[i].name);
		bool binary = repl_pg_allows_binary(source, feed, i);

		scan->fields[scan->nfields++] = (Field){&scan->cells[i], binary ? CELL_BINARY : CELL_TEXT};
		values = lappend(values, binary ? pstrdup(name)
										: psprintf("CASE num_nulls(%s) WHEN 0"
												   " THEN format('%%s', %s) END",
												   name, name));
	}
	return repl_text_join(values, ", ", false);
}

static char **
digest_columns(const Feed *feed, const Digest *digest)
{
	char **columns = palloc(digest->layout->ncolumns * sizeof(char *));

	for (int i = 0; i < digest->layout->ncolumns; i++)
	{
		int position = repl_description_position(feed->table, digest->layout->columns[i].source_id);

		columns[i] =
			pstrdup(position < 0 ? "NULL" : quote_identifier(feed->table->columns[position].name));
	}
	return columns;
}

/* What follows FROM.  "also" is an optional condition. */
static char *
rows_sql(const Feed *feed, const Range *range, const char *also)
{
	const TableFacts *facts = repl_pg_facts(feed->table);
	const char *conditions[] = {range->condition, feed->condition, also};
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfo(&sql, "%s%s WHERE true",
					 facts->partitioned && range->leaf == NULL ? "" : "ONLY ",
					 range->leaf != NULL ? range->leaf->name : facts->name);
	for (size_t i = 0; i < lengthof(conditions); i++)
		if (conditions[i] != NULL)
			appendStringInfo(&sql, " AND (%s)", conditions[i]);
	return sql.data;
}

static void
send_guarded(PgSource *source, const Feed *feed, const Range *range, const char *statement)
{
	char *guard = repl_pg_guard_sql(feed, range);

	/* Outside a snapshot, the statement takes its own after the guard has the lock. */
	repl_pg_send(repl_pg_reader(source),
				 source->in_snapshot
					 ? psprintf("%s; %s; ROLLBACK TO scan", guard, statement)
					 : psprintf("BEGIN READ ONLY; %s; %s; ROLLBACK", guard, statement));
}

void
repl_pg_begin_scan(Source *source, const ScanRequest *request)
{
	PgSource *self = (PgSource *) source;
	const Feed *feed = request->feed;
	TableRead *scan = create_scan(self, feed);
	MemoryContext caller = MemoryContextSwitchTo(scan->context);
	Range range = repl_pg_range(repl_pg_facts(feed->table), request->bounds);
	const char *wanted = NULL;

	if (request->digest != NULL && request->wanted != NULL)
		wanted = repl_digest_condition(request->digest, digest_columns(feed, request->digest),
									   request->wanted);
	send_guarded(self, feed, &range,
				 psprintf("COPY (SELECT %s FROM %s) TO STDOUT (FORMAT binary)",
						  plan_fields(source, scan), rows_sql(feed, &range, wanted)));
	repl_pg_guard_check(self->reader, feed);
	scan->copy = repl_pg_copy_begin(self->reader, scan->nfields);
	MemoryContextSwitchTo(caller);
}

const Cell *
repl_pg_scan(Source *source)
{
	PgSource *self = (PgSource *) source;
	TableRead *scan = self->scan;
	Wire row;

	if (unlikely(!repl_pg_copy_next(&scan->copy, &row)))
		return NULL;
	for (int i = 0; i < scan->nfields; i++)
		*scan->fields[i].cell = wire_cell(&row, scan->fields[i].state);
	if (unlikely(!wire_is_done(&row)))
		repl_pg_fail_protocol(self->endpoint, "a malformed row");
	return scan->cells;
}

void
repl_pg_begin_digest(Source *source, const Feed *feed, const Digest *digest)
{
	PgSource *self = (PgSource *) source;
	Range whole = {0};

	create_scan(self, feed)->nranges = digest->nranges;
	send_guarded(self, feed, &whole,
				 psprintf("SET LOCAL work_mem = %d; %s", DIGEST_KILOBYTES,
						  repl_digest_query(digest, digest_columns(feed, digest),
											rows_sql(feed, &whole, NULL))));
}

void
repl_pg_end_digest(Source *source, RangeSum *sums)
{
	PgSource *self = (PgSource *) source;
	const TableRead *scan = self->scan;

	repl_pg_guard_check(self->reader, &scan->feed);

	Answer *answer = repl_pg_finish(self->reader);

	memset(sums, 0, scan->nranges * sizeof(RangeSum));
	for (int i = 0; i < answer->rows; i++)
	{
		int64 range = repl_pg_integer(answer, i, 0);

		if (range < 0 || range >= scan->nranges)
			repl_pg_fail_protocol(self->endpoint, "the sum of an unknown range");
		sums[range].rows = repl_pg_integer(answer, i, 1);
		sums[range].hash = (uint64) repl_pg_integer(answer, i, 2);
	}
}
