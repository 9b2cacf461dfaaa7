/*
 * define_output.c
 *	  Creates the view, the state and the results of a window or pattern, as the caller.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "optimizer/optimizer.h"
#include "parser/parse_oper.h"
#include "parser/parsetree.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "compat.h"
#include "derive/columns.h"
#include "derive/streams/define.h"

#define USUAL_WINDOW_LATENESS USECS_PER_MINUTE

static void
create_definition(StreamItem *output, NewName results, const char *query)
{
	NewName view = repl_name_beside(results, "definition");

	repl_sql_run("CREATE VIEW %s AS %s", view.text, query);
	output->definition = repl_name_created(view);
	output->search_path = repl_search_path_text(true);
}

static char *
over_stored_events(const Recipe *recipe)
{
	return psprintf("WITH " EVENTS_NAME " AS NOT MATERIALIZED (SELECT * FROM ONLY %s) %s",
					repl_relation_name(recipe->stream),
					recipe->methods->intake(recipe, repl_sql_time(recipe->time, DT_NOBEGIN)));
}

static char *
hash_column(const char *keys)
{
	return keys[0] == '\0' ? "" : psprintf("%s, ", repl_sql_hash(keys));
}

static void
allow_nulls(NewName name)
{
	Oid table = repl_name_created(name);

	for (AttrNumber column = 1; get_attname(table, column, true) != NULL; column++)
	{
		Oid type;
		int32 typmod;
		Oid collation;

		get_atttypetypmodcoll(table, column, &type, &typmod, &collation);

		Oid allowing = repl_type_allowing_null(type, &typmod);

		if (allowing == type)
			continue;
		repl_sql_run("ALTER TABLE %s ALTER %s TYPE %s%s%s USING NULL", name.text,
					 quote_identifier(get_attname(table, column, false)),
					 format_type_with_typemod(allowing, typmod),
					 OidIsValid(collation) ? " COLLATE " : "",
					 OidIsValid(collation) ? generate_collation_name(collation) : "");
	}
}

/* The last index is only for queries that name last_at, so that no lookup by key can choose it. */
static void
create_state(Recipe *recipe, NewName results)
{
	NewName state = repl_name_beside(results, "state");
	const char *is_second = repl_item_is_pattern(recipe->output) ? "v1, " : "";

	repl_sql_run("CREATE TABLE %s USING heap AS %s WITH NO DATA", state.text,
				 over_stored_events(recipe));
	allow_nulls(state);
	repl_sql_run("ALTER TABLE %1$s REPLICA IDENTITY FULL;"
				 " CREATE INDEX ON %1$s (%2$s%3$sfirst_at) WHERE NOT fresh;"
				 " CREATE INDEX ON %1$s (last_at) WHERE fresh;"
				 " CREATE INDEX ON %1$s (last_at) WHERE NOT fresh AND last_at IS NOT NULL;"
				 " COMMENT ON TABLE %1$s IS 'Internal: the state of a %4$s.'",
				 state.text, hash_column(repl_sql_numbered("k", recipe->nkeys)), is_second,
				 repl_item_noun(recipe->output));
	recipe->output->state = repl_name_created(state);
	recipe->state = state.text;
}

static void
create_results(const Recipe *recipe, NewName results, const char *columns)
{
	StreamItem *output = recipe->output;

	repl_sql_run("CREATE TABLE %s AS SELECT %s FROM %s d WITH NO DATA", results.text, columns,
				 repl_relation_name(output->definition));
	allow_nulls(results);
	output->relation = repl_name_created(results);
	repl_sql_run("ALTER TABLE %1$s REPLICA IDENTITY FULL; CREATE INDEX %2$s ON %1$s (%3$s%4$s)",
				 results.text, quote_identifier(repl_name_beside(results, "lookup").name),
				 hash_column(repl_results_keys(recipe, "")),
				 repl_item_is_pattern(output) ? "first_time" : "window_start");
}

/* The events that the stream has kept count too, however old they are. */
static void
create_output(StreamItem *output, const StreamItem *stream, NewName results, const char *columns)
{
	int64 usual_lateness = repl_item_is_pattern(output) ? 0 : USUAL_WINDOW_LATENESS;

	repl_stream_lock_to_change(stream->relation);
	repl_arrivals_fold(stream->id);
	output->stream_id = stream->id;
	output->is_ours = true;
	if (output->lateness == NO_DURATION)
		output->lateness = stream->lateness != NO_DURATION ? stream->lateness : usual_lateness;
	if (output->max_silence == NO_DURATION)
		output->max_silence = stream->max_silence;

	RoleScope scope = repl_output_enter(output);
	Recipe *recipe = repl_recipe_make(output, stream->relation);

	create_results(recipe, results, columns);
	create_state(recipe, results);
	repl_relation_make_private(output->definition);
	repl_relation_make_private(output->state);
	repl_item_insert(output);

	Round *round = repl_round_begin(recipe, DT_NOBEGIN);

	repl_round_run(psprintf("INSERT INTO %s %s", recipe->state, over_stored_events(recipe)));
	repl_round_end(round);
	repl_role_leave(scope);
	repl_item_work(repl_item_read(stream->id), repl_item_read(output->id));
}

/* Other streams that it joins are read as the tables that they are. */
static StreamItem *
first_stream_in(Oid definition)
{
	Query *query = repl_definition_read(definition);
	List *tables = repl_definition_tables(query);

	for (int i = 0; i < list_length(tables); i++)
	{
		StreamItem *item = repl_item_find(rt_fetch(list_nth_int(tables, i), query->rtable)->relid);

		if (item != NULL && item->kind == ITEM_STREAM)
			return item;
	}
	ereport(
		ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
		errmsg("the query of a window must read a stream"),
		errhint("Name the stream in the query's own FROM, not in a subquery, a view or a UNION; "
				"create_stream makes one."));
}

static char *
key_name(Query *query, const TargetEntry *key)
{
	const Var *column = (Var *) flatten_group_exprs(NULL, query, (Node *) key->expr);
	char *fallback = psprintf("key_%d", key->resno);

	if (!IsA(column, Var) || column->varattno <= 0)
		return fallback;

	char *name = get_rte_attribute_name(rt_fetch(column->varno, query->rtable), column->varattno);

	foreach_item (TargetEntry, entry, query->targetList)
		if (repl_text_equal(entry->resname, name))
			return fallback;
	return name;
}

/* A result is found again by its keys, so those that the query does not select are added. */
static void
select_all_keys(Oid definition)
{
	Query *query = repl_definition_read(definition);
	bool is_changed = false;

	foreach_item (SortGroupClause, clause, query->groupClause)
	{
		TargetEntry *key = get_sortgroupclause_tle(clause, query->targetList);

		if (!key->resjunk)
			continue;
		key->resname = key_name(query, key);
		key->resjunk = false;
		is_changed = true;
	}
	if (is_changed)
		repl_sql_run("CREATE OR REPLACE VIEW %s AS %s", repl_relation_name(definition),
					 pg_get_querydef(query, false));
}

static void
explain_bounds(void *query)
{
	if (geterrcode() == ERRCODE_UNDEFINED_COLUMN &&
		(strstr(query, "window_start") != NULL || strstr(query, "window_end") != NULL))
		errhint("Write the query for one window; window_start and window_end are added to it.");
}

void
repl_window_create(StreamItem *window, RangeVar *name, const char *query)
{
	NewName results = repl_name_resolve(name);
	ErrorContextCallback frame = {error_context_stack, explain_bounds, (void *) query};

	if (repl_parse_one(query, T_SelectStmt) == NULL)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR), errmsg("query must be one SELECT"));
	error_context_stack = &frame;
	create_definition(window, results, query);
	error_context_stack = frame.previous;
	select_all_keys(window->definition);

	StreamItem *stream = first_stream_in(window->definition);
	const char *type = format_type_be(repl_event_time(stream->relation).type);

	create_output(window, stream, results,
				  psprintf("NULL::%1$s AS window_start, NULL::%1$s AS window_end, d.*", type));
}

/* Whole on its own, the text cannot reach out of its parentheses. */
static char *
condition(const char *text, const char *argument)
{
	const RawStmt *statement = repl_parse_one(psprintf("SELECT WHERE %s", text), T_SelectStmt);

	if (statement == NULL || statement->stmt_len != 0)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR), errmsg("%s must be one condition", argument));
	return psprintf("(%s\n) IS TRUE", text);
}

static char *
pattern_key(const StreamItem *stream, List *names)
{
	foreach_item (char, name, names)
	{
		Oid type = get_atttype(stream->relation, get_attnum(stream->relation, name));
		Oid less;
		bool is_hashable;

		if (get_attnum(stream->relation, name) <= 0)
			ereport(
				ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("stream \"%s\" has no column \"%s\"", get_rel_name(stream->relation), name),
				errhint("The key names columns of the stream."));
		get_sort_group_operators(type, false, false, false, &less, NULL, NULL, &is_hashable);
		if (!is_hashable || !OidIsValid(less))
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("a pattern cannot have a key of type %s", format_type_be(type)),
					errhint("Use a column of a type that can be sorted and hashed, such as text."));
	}
	return names == NIL ? "" : psprintf("%s, ", repl_text_join(names, ", ", true));
}

void
repl_pattern_create(StreamItem *pattern, RangeVar *name, const StreamItem *stream,
					const PatternText *text)
{
	NewName results = repl_name_resolve(name);
	bool follows = pattern->kind == ITEM_FOLLOWED;
	const char *key = pattern_key(stream, text->key);
	const char *column =
		get_attname(stream->relation, repl_event_time(stream->relation).column, false);

	create_definition(pattern, results,
					  psprintf("SELECT %s%s::%s AS first_time, %s AS is_first, %s AS is_second,"
							   " pg_catalog.to_jsonb(%s.*) AS first_event FROM %s",
							   key, quote_identifier(column),
							   format_type_be(repl_event_time(stream->relation).type),
							   condition(text->first, "first"),
							   condition(text->second, follows ? "followed_by" : "not_followed_by"),
							   quote_identifier(get_rel_name(stream->relation)),
							   repl_relation_name(stream->relation)));
	create_output(pattern, stream, results,
				  psprintf("%sfirst_time, first_time AS %s, first_event%s", key,
						   follows ? "second_time" : "deadline",
						   follows ? ", first_event AS second_event" : ""));
}
