/*
 * matching.c
 *	  match_groups(): compares rows within blocks, and joins the matches into groups.
 *
 * One query numbers the rows in the order of their keys, repeats each for every blocking key, and
 * sorts them into blocks.  A last pass, in the order of the numbers, brings the keys for the
 * result.  So the source is read once, and memory holds one block and eight bytes for each row.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

#include "transform/pipeline.h"
#include "transform/quality/rows.h"
#include "transform/quality/rule.h"
#include "transform/spelling.h"

#define FETCHED_ROWS 1000
#define RESULT_PASS 1000
#define MOST_ROWS 1000000000

/* The columns of the query, before those that the rules read. */
enum
{
	AT_PASS,
	AT_BLOCK, /* in the last pass, the key */
	AT_NUMBER,
	AT_VALUES
};

typedef struct Request
{
	const char *from;
	const char *key;
	List *blocking;
	const char *order_by;
	int neighbors; /* 0 for all of a block */
	int max_block_size;
} Request;

typedef struct Member
{
	int number;
	const Candidate *row;
} Member;

/* A row in the forest of groups, whose roots are their groups' first rows. */
typedef struct Link
{
	int parent; /* 0 for a root */
	int others; /* for a root: how many rows hang from it */
} Link;

typedef struct Matching
{
	Request request;
	Rules *rules;
	ReturnSetInfo *result;
	Link *links; /* by number, from 1 */
	int64 capacity;

	int pass;
	char *block;
	List *members;			 /* of that block; with neighbors, at most so many of the latest */
	List *earlier;			 /* with neighbors, as many from before those */
	MemoryContext blocks[2]; /* for these two */
} Matching;

PG_FUNCTION_INFO_V1(repl_match_groups);

/* One text, or an array of them, which may still be a literal. */
static List *
list_argument(FunctionCallInfo fcinfo, int position, const char *name)
{
	char *text = repl_spell_argument(fcinfo, position);

	if (text == NULL)
		return NIL;
	if (text[0] != '{')
		return list_make1(text);
	return repl_text_elements(OidInputFunctionCall(F_ARRAY_IN, text, TEXTOID, -1), name);
}

/* The text parses by itself, so it cannot reach beyond its brackets.  A list makes a row. */
static char *
bracketed(const char *text, const char *name)
{
	repl_parse_select_list(
		&(Phrase){.text = text,
				  .label = name,
				  .remedy = "Write columns or expressions, with commas between them."});
	return psprintf("(%s\n)", text);
}

static void
refuse_request(const char *problem)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s", problem));
}

static Request
read_request(FunctionCallInfo fcinfo)
{
	if (PG_ARGISNULL(0) || PG_ARGISNULL(1) || PG_ARGISNULL(2) || PG_ARGISNULL(6))
		refuse_request("source, key, rules and max_block_size must not be null");
	if (PG_ARGISNULL(4) != PG_ARGISNULL(5) || (!PG_ARGISNULL(5) && PG_GETARG_INT32(5) < 1))
		refuse_request("order_by and neighbors go together, and neighbors must be at least 1");

	Request request = {
		.from = repl_rows_from(repl_spell_argument(fcinfo, 0)),
		.key = bracketed(repl_spell_argument(fcinfo, 1), "key"),
		.blocking = list_argument(fcinfo, 3, "blocking"),
		.order_by = PG_ARGISNULL(4) ? NULL : bracketed(repl_spell_argument(fcinfo, 4), "order_by"),
		.neighbors = PG_ARGISNULL(5) ? 0 : PG_GETARG_INT32(5),
		.max_block_size = PG_GETARG_INT32(6)};

	if (list_length(request.blocking) >= RESULT_PASS)
		refuse_request("blocking has too many elements");
	if (request.blocking == NIL)
		request.blocking = list_make1("true");
	return request;
}

/* A row is in no block of a key that is blank or has a null in it. */
static char *
build_query(const Request *request, const List *columns)
{
	StringInfoData inner;
	StringInfoData outer;
	StringInfoData passes;

	initStringInfo(&inner);
	initStringInfo(&outer);
	initStringInfo(&passes);
	foreach_item (char, blocking, request->blocking)
	{
		const char *key = bracketed(blocking, "blocking");

		appendStringInfo(
			&inner,
			", CASE WHEN %s IS NOT NULL THEN nullif(%s::pg_catalog.text COLLATE pg_catalog.\"C\", '') END AS b%d",
			key, key, blocking_index);
		appendStringInfo(&passes, "(%d, b%d), ", blocking_index, blocking_index);
	}
	foreach_item (char, name, columns)
	{
		appendStringInfo(&inner, ", %s AS v%d", quote_identifier(name), name_index);
		appendStringInfo(&outer, ", CASE WHEN pass < %d THEN v%d END", RESULT_PASS, name_index);
	}
	return psprintf(
		"SELECT pass, coalesce(block, k), n%s FROM ("
		" SELECT pg_catalog.row_number() OVER (ORDER BY %s) AS n,"
		" %s::pg_catalog.text COLLATE pg_catalog.\"C\" AS k, %s AS o%s FROM %s source OFFSET 0) r,"
		" LATERAL (VALUES %s(%d, NULL)) p (pass, block) WHERE block IS NOT NULL OR pass = %d"
		" ORDER BY pass, block, %s n",
		outer.data, request->key, request->key, request->order_by != NULL ? request->order_by : "0",
		inner.data, request->from, passes.data, RESULT_PASS, RESULT_PASS,
		request->order_by != NULL ? "CASE WHEN block IS NOT NULL THEN o END," : "");
}

static int
admit_row(Matching *matching, int64 number)
{
	int64 former = matching->capacity;

	if (number > MOST_ROWS)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("match_groups takes at most %d rows", MOST_ROWS));
	if (number < former)
		return (int) number;
	matching->capacity = number + number / 2 + 1;
	matching->links = repalloc_huge(matching->links, matching->capacity * sizeof(Link));
	memset(matching->links + former, 0, (matching->capacity - former) * sizeof(Link));
	return (int) number;
}

/* Halves the path on the way. */
static int
root_of(Link *links, int number)
{
	while (links[number].parent != 0)
	{
		int parent = links[number].parent;

		if (links[parent].parent != 0)
			links[number].parent = links[parent].parent;
		number = links[number].parent;
	}
	return number;
}

static void
compare(Matching *matching, const Member *a, const Member *b)
{
	Link *links = matching->links;
	int one = root_of(links, a->number);
	int other = root_of(links, b->number);

	if (one == other || !repl_rules_match(matching->rules, a->row, b->row))
		return;
	links[Max(one, other)].parent = Min(one, other);
	links[Min(one, other)].others += links[Max(one, other)].others + 1;
}

static void
begin_block(Matching *matching, int pass, char *block)
{
	if (matching->block != NULL)
		pfree(matching->block);
	matching->pass = pass;
	matching->block = MemoryContextStrdup(GetMemoryChunkContext(matching->links), block);
	matching->members = matching->earlier = NIL;
	MemoryContextReset(matching->blocks[0]);
	MemoryContextReset(matching->blocks[1]);
}

/* Forgets the rows that are no later row's neighbors. */
static void
slide(Matching *matching)
{
	MemoryContext oldest = matching->blocks[1];

	MemoryContextReset(oldest);
	matching->blocks[1] = matching->blocks[0];
	matching->blocks[0] = oldest;
	matching->earlier = matching->members;
	matching->members = NIL;
}

static void
make_room(Matching *matching)
{
	const Request *request = &matching->request;
	int count = list_length(matching->members);

	if (request->neighbors > 0 && count == request->neighbors)
		slide(matching);
	else if (count >= request->max_block_size)
		ereport(
			ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			errmsg("a block has more than %d rows", request->max_block_size),
			errdetail(
				"Every pair of rows with an equal blocking key would be compared.  The key is: %s.",
				(char *) list_nth(request->blocking, matching->pass)),
			errhint(
				"Pass a finer blocking key, or order_by with neighbors, or raise max_block_size."));
}

static void
take_member(Matching *matching, int number, const Datum *values, const bool *nulls)
{
	make_room(matching);

	MemoryContext caller = MemoryContextSwitchTo(matching->blocks[0]);
	Member *member = palloc(sizeof(Member));

	*member = (Member){number, repl_rules_candidate(matching->rules, values, nulls)};
	for (int i = list_length(matching->members); i < list_length(matching->earlier); i++)
		compare(matching, list_nth(matching->earlier, i), member);
	foreach_item (Member, other, matching->members)
	{
		CHECK_FOR_INTERRUPTS();
		compare(matching, other, member);
	}
	matching->members = lappend(matching->members, member);
	MemoryContextSwitchTo(caller);
}

static void
take_row(Matching *matching, const Datum *values, const bool *nulls)
{
	int pass = DatumGetInt32(values[AT_PASS]);
	int number = admit_row(matching, DatumGetInt64(values[AT_NUMBER]));

	if (pass == RESULT_PASS)
	{
		int root = root_of(matching->links, number);

		tuplestore_putvalues(matching->result->setResult, matching->result->setDesc,
							 (Datum[]){values[AT_BLOCK], Int64GetDatum(root),
									   Int64GetDatum(matching->links[root].others + 1)},
							 (bool[]){nulls[AT_BLOCK], false, false});
		return;
	}

	char *block = TextDatumGetCString(values[AT_BLOCK]);

	if (pass != matching->pass || !repl_text_equal(block, matching->block))
		begin_block(matching, pass, block);
	pfree(block);
	take_member(matching, number, values + AT_VALUES, nulls + AT_VALUES);
}

static void
read_rows(Matching *matching)
{
	Portal portal =
		repl_rows_open(build_query(&matching->request, repl_rules_columns(matching->rules)));
	Datum *values = palloc(portal->tupDesc->natts * sizeof(Datum));
	bool *nulls = palloc(portal->tupDesc->natts * sizeof(bool));
	uint64 count;

	do
	{
		SPI_cursor_fetch(portal, true, FETCHED_ROWS);

		/* A rule may run queries of its own. */
		SPITupleTable *rows = SPI_tuptable;

		count = SPI_processed;
		for (uint64 i = 0; i < count; i++)
		{
			heap_deform_tuple(rows->vals[i], rows->tupdesc, values, nulls);
			take_row(matching, values, nulls);
		}
		SPI_freetuptable(rows);
	} while (count > 0);
	SPI_cursor_close(portal);
}

Datum
repl_match_groups(PG_FUNCTION_ARGS)
{
	Matching matching = {.request = read_request(fcinfo),
						 .result = (ReturnSetInfo *) fcinfo->resultinfo};
	List *rules = list_argument(fcinfo, 2, "rules");

	if (rules == NIL)
		refuse_request("rules must not be empty");
	InitMaterializedSRF(fcinfo, 0);
	SPI_connect();
	matching.rules = repl_rules_compile(rules, repl_rows_columns(matching.request.from));
	matching.links = palloc(sizeof(Link));
	for (size_t i = 0; i < lengthof(matching.blocks); i++)
		matching.blocks[i] = repl_context_create(CurrentMemoryContext, "replication block");
	read_rows(&matching);
	SPI_finish();
	return (Datum) 0;
}
