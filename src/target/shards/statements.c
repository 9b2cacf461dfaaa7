/*
 * statements.c
 *	  Spells and runs the SQL that writes a slice of rows to a foreign target.
 *
 * The statements are such as postgres_fdw sends on whole.
 */
#include "postgres.h"

#include "executor/spi.h"
#include "optimizer/planner.h"
#include "parser/parsetree.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "support/support.h"
#include "target/shards/statements.h"

#define ROWS_NAME "replication_rows"

/* While a statement runs. */
static ForeignWriter *running;
static planner_hook_type next_planner;

static void
append_names(StringInfo sql, const Layout *layout, const List *columns)
{
	for (int i = 0; i < list_length(columns); i++)
		appendStringInfo(sql, "%s%s", i == 0 ? "(" : ", ",
						 quote_identifier(layout->columns[list_nth_int(columns, i)].name));
	appendStringInfoChar(sql, ')');
}

static int
parameter(const Slice *slice, int row, int column)
{
	return row * slice->writer->layout->ncolumns + column + 1;
}

static void
append_values(StringInfo sql, const Slice *slice, int row, const List *columns)
{
	for (int i = 0; i < list_length(columns); i++)
		appendStringInfo(sql, "%s$%d", i == 0 ? "(" : ", ",
						 parameter(slice, row, list_nth_int(columns, i)));
	appendStringInfoChar(sql, ')');
}

static void
append_rows(StringInfo sql, const Slice *slice, const List *columns)
{
	for (int row = 0; row < list_length(slice->rows); row++)
	{
		appendStringInfoString(sql, row == 0 ? "" : ", ");
		append_values(sql, slice, row, columns);
	}
}

static bool
has_null(const Row *row, const List *columns)
{
	for (int i = 0; i < list_length(columns); i++)
		if (row->nulls[list_nth_int(columns, i)])
			return true;
	return false;
}

/* For a row that IN cannot find. */
static void
append_null_match(StringInfo sql, const Slice *slice, int row, const List *columns)
{
	const bool *nulls = ((const Row *) list_nth(slice->rows, row))->nulls;

	for (int i = 0; i < list_length(columns); i++)
	{
		int column = list_nth_int(columns, i);

		appendStringInfo(sql, " %s %s", i == 0 ? "OR" : "AND",
						 quote_identifier(slice->writer->layout->columns[column].name));
		if (nulls[column])
			appendStringInfoString(sql, " IS NOT DISTINCT FROM NULL");
		else
			appendStringInfo(sql, " = $%d", parameter(slice, row, column));
	}
}

static void
append_match(StringInfo sql, const Slice *slice, const List *columns)
{
	append_names(sql, slice->writer->layout, columns);
	appendStringInfoString(sql, " IN (");
	append_rows(sql, slice, columns);
	appendStringInfoChar(sql, ')');
	foreach_item (Row, row, slice->rows)
		if (has_null(row, columns))
			append_null_match(sql, slice, row_index, columns);
}

static void
append_condition(StringInfo sql, const Slice *slice, const List *columns)
{
	appendStringInfoString(sql, " WHERE ");
	append_match(sql, slice, columns);
}

/*
 * A cast to the column's length, which its values have already; or "".  Without it the assignment
 * would check a string's length, which postgres_fdw does not send: it would update row by row.
 */
static const char *
length_cast(const Slice *slice, int column, const char *suffix)
{
	const LayoutColumn *target = column < 0 ? NULL : &slice->writer->layout->columns[column];

	if (target == NULL || target->typmod < 0)
		return "";
	return psprintf("::%s%s",
					format_type_extended(target->type, target->typmod,
										 FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY),
					suffix);
}

/* Gives the value of that column in the slice's row of the same key; for -1, that row's number. */
static void
append_choice(StringInfo sql, const Slice *slice, int column)
{
	const char *cast = length_cast(slice, column, "");

	appendStringInfoString(sql, "CASE");
	for (int row = 0; row < list_length(slice->rows); row++)
	{
		appendStringInfoString(sql, " WHEN ");
		append_names(sql, slice->writer->layout, slice->writer->key);
		appendStringInfoString(sql, " = ");
		append_values(sql, slice, row, slice->writer->key);
		appendStringInfo(sql, " THEN %s%d%s", column < 0 ? "" : "$",
						 column < 0 ? row : parameter(slice, row, column), cast);
	}
	appendStringInfo(sql, " ELSE NULL%s END", cast);
}

static Oid
array_type(const Slice *slice, int column)
{
	return get_array_type(slice->writer->layout->columns[column].type);
}

/* As append_choice(), but with arrays where it can, which take a fraction of the time to plan. */
static void
append_new_value(StringInfo sql, const Slice *slice, int column)
{
	const List *key = slice->writer->key;
	int arrays = list_length(slice->rows);

	if (list_length(key) > 1 || !OidIsValid(array_type(slice, linitial_int(key))) ||
		!OidIsValid(array_type(slice, column)))
		append_choice(sql, slice, column);
	else
		appendStringInfo(sql, "($%d%s)[pg_catalog.array_position($%d, %s)]",
						 parameter(slice, arrays, column), length_cast(slice, column, "[]"),
						 parameter(slice, arrays, linitial_int(key)),
						 quote_identifier(slice->writer->layout->columns[linitial_int(key)].name));
}

static ParamExternData
column_as_array(const Slice *slice, int column)
{
	const LayoutColumn *element = &slice->writer->layout->columns[column];
	ArrayBuildState *array = initArrayResult(element->type, CurrentMemoryContext, false);

	foreach_item (Row, row, slice->rows)
		accumArrayResult(array, row->values[column], row->nulls[column], element->type,
						 CurrentMemoryContext);
	return (ParamExternData){makeArrayResult(array, CurrentMemoryContext), false, PARAM_FLAG_CONST,
							 array_type(slice, column)};
}

/* Each value, row by row; and then perhaps each column as an array, if its type has one. */
static ParamListInfo
parameters_of(const Slice *slice, bool with_arrays)
{
	const Layout *layout = slice->writer->layout;
	int count = list_length(slice->rows);
	ParamListInfo parameters = makeParamList((count + with_arrays) * layout->ncolumns);

	foreach_item (Row, row, slice->rows)
		for (int i = 0; i < layout->ncolumns; i++)
			parameters->params[parameter(slice, row_index, i) - 1] = (ParamExternData){
				row->values[i], row->nulls[i], PARAM_FLAG_CONST, layout->columns[i].type};
	for (int i = 0; with_arrays && i < layout->ncolumns; i++)
		parameters->params[parameter(slice, count, i) - 1] =
			OidIsValid(array_type(slice, i)) ? column_as_array(slice, i) : (ParamExternData){0};
	return parameters;
}

static void
note_changes_by_ctid(ForeignWriter *writer, const PlannedStmt *statement)
{
	const ModifyTable *plan = (const ModifyTable *) statement->planTree;

	if (!IsA(plan, ModifyTable) || plan->operation == CMD_INSERT)
		return;

	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(writer));

	for (int i = 0; i < list_length(plan->resultRelations); i++)
		if (!bms_is_member(i, plan->fdwDirectModifyPlans))
			writer->changed_by_ctid = list_append_unique_oid(
				writer->changed_by_ctid,
				rt_fetch(list_nth_int(plan->resultRelations, i), statement->rtable)->relid);
	MemoryContextSwitchTo(caller);
}

/* Only the plan tells how the wrapper goes about it, and SPI does not show that. */
static PlannedStmt *
plan_and_note(Query *query, const char *text, int options, ParamListInfo parameters)
{
	PlannedStmt *statement =
		(next_planner != NULL ? next_planner : standard_planner)(query, text, options, parameters);

	if (running != NULL)
		note_changes_by_ctid(running, statement);
	return statement;
}

static int
run_watching_plans(ForeignWriter *writer, const char *sql, ParamListInfo parameters)
{
	static bool is_hooked;
	int result;

	if (!is_hooked)
	{
		next_planner = planner_hook;
		planner_hook = plan_and_note;
		is_hooked = true;
	}
	running = writer;
	PG_TRY();
	{
		result = SPI_execute_extended(sql, &(SPIExecuteOptions){.params = parameters});
	}
	PG_FINALLY();
	{
		running = NULL;
	}
	PG_END_TRY();
	return result;
}

/* Leaves the result with SPI. */
static void
execute(const Slice *slice, const char *sql, ParamListInfo parameters)
{
	repl_foreign_watch(slice->writer->target);

	int result = run_watching_plans(slice->writer, sql, parameters);

	repl_foreign_unwatch(slice->writer->target);
	if (result < 0)
		elog(ERROR, "could not write to a foreign target: %s", SPI_result_code_string(result));
}

static StringInfo
begin_statement(const char *verb, const Slice *slice)
{
	StringInfo sql = makeStringInfo();

	appendStringInfo(sql, "%s %s ", verb, slice->writer->table);
	return sql;
}

/* A repair asks all shards, since nothing keeps their rows within their partitions' bounds. */
static void
delete_by(const Slice *slice, const List *columns)
{
	StringInfo sql = begin_statement("DELETE FROM", slice);

	if (slice->writer->repairs)
	{
		repl_setting_override("enable_partition_pruning", "off");
		repl_setting_override("constraint_exclusion", "off");
	}
	append_condition(sql, slice, columns);
	execute(slice, sql->data, parameters_of(slice, false));
}

static bool
key_decides_place(const ForeignWriter *writer)
{
	return list_length(writer->place) == list_length(writer->key);
}

void
repl_slice_delete(const Slice *slice, bool *done)
{
	delete_by(slice, slice->writer->key);
}

/* A reconcile may find a key on two shards, and one of those rows must stay. */
void
repl_slice_delete_in_place(const Slice *slice, bool *done)
{
	delete_by(slice, slice->writer->place);
	if (SPI_processed > (uint64) list_length(slice->rows))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("table \"%s\" has rows of one key that cannot be told apart",
				   slice->writer->target->name),
			errhint("On each shard, delete the rows that repeat a key or lie outside the bounds "
					"of its partition. Then call resume_flow."));
}

/* A row has reached its new shard and is still on the old one, if only the former has committed. */
static void
delete_elsewhere(const Slice *slice)
{
	StringInfo sql = begin_statement("DELETE FROM", slice);

	append_condition(sql, slice, slice->writer->key);
	appendStringInfoString(sql, " AND CASE WHEN ");
	append_match(sql, slice, slice->writer->place);
	appendStringInfoString(sql, " THEN false ELSE true END");
	execute(slice, sql->data, parameters_of(slice, false));
}

/* Lets statements read them as ROWS_NAME. */
static Tuplestorestate *
offer_rows(const Slice *slice)
{
	const Layout *layout = slice->writer->layout;
	TupleDesc descriptor = CreateTemplateTupleDesc(layout->ncolumns);
	Tuplestorestate *store = tuplestore_begin_heap(false, false, 4 * BYTES_PER_STATEMENT / 1024);
	EphemeralNamedRelation relation = palloc(sizeof(EphemeralNamedRelationData));

	for (int i = 0; i < layout->ncolumns; i++)
		TupleDescInitEntry(descriptor, (AttrNumber) (i + 1), layout->columns[i].name,
						   layout->columns[i].type, -1, 0);
	foreach_item (Row, row, slice->rows)
		tuplestore_putvalues(store, descriptor, row->values, row->nulls);
	*relation = (EphemeralNamedRelationData){
		{ROWS_NAME, InvalidOid, descriptor, ENR_NAMED_TUPLESTORE, list_length(slice->rows)}, store};
	SPI_register_relation(relation);
	return store;
}

void
repl_slice_insert(const Slice *slice, bool *done)
{
	StringInfo sql = begin_statement("INSERT INTO", slice);
	Tuplestorestate *store = offer_rows(slice);

	append_names(sql, slice->writer->layout, slice->writer->all);
	appendStringInfoString(sql, " OVERRIDING SYSTEM VALUE TABLE " ROWS_NAME);
	execute(slice, sql->data, NULL);
	tuplestore_end(store);
}

static void
find_slice(const Slice *slice, bool *found)
{
	StringInfo sql = makeStringInfo();

	appendStringInfoString(sql, "SELECT ");
	append_choice(sql, slice, -1);
	appendStringInfo(sql, " FROM %s", slice->writer->table);
	append_condition(sql, slice, slice->writer->place);
	execute(slice, sql->data, parameters_of(slice, false));
	for (uint64 i = 0; i < SPI_processed; i++)
	{
		bool isnull;
		Datum row = SPI_getbinval(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, 1, &isnull);

		if (!isnull)
			found[DatumGetInt32(row)] = true;
	}
}

/* A row that must move to another partition is not found, since no wrapper would move it. */
void
repl_slice_update(const Slice *slice, bool *done)
{
	const ForeignWriter *writer = slice->writer;
	StringInfo sql = begin_statement("UPDATE", slice);

	if (!key_decides_place(writer))
		delete_elsewhere(slice);
	for (int i = 0; i < list_length(writer->rest); i++)
	{
		int column = list_nth_int(writer->rest, i);

		appendStringInfo(sql, "%s %s = ", i == 0 ? "SET" : ",",
						 quote_identifier(writer->layout->columns[column].name));
		append_new_value(sql, slice, column);
	}
	append_condition(sql, slice, writer->place);
	if (writer->rest != NIL)
		execute(slice, sql->data, parameters_of(slice, true));
	if (writer->rest != NIL && SPI_processed == (uint64) list_length(slice->rows))
		memset(done, true, list_length(slice->rows));
	else
		find_slice(slice, done);
}
