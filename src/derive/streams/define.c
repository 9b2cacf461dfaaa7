/*
 * define.c
 *	  Creates the tables and views of streams, windows and patterns, as the caller.
 *
 * Users' text goes into a statement only once the parser has found it to be just what was asked
 * for, and is followed by a new line, which ends any comment in it.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "commands/tablecmds.h"
#include "miscadmin.h"
#include "parser/parse_oper.h"
#include "parser/parser.h"
#include "parser/parsetree.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "derive/streams/recipe.h"

#define USUAL_WINDOW_LATENESS USECS_PER_MINUTE
#define USUAL_MAX_SILENCE USECS_PER_MINUTE
#define DISCARDING "replication_discard"

/* A table or view that is about to be created. */
typedef struct NewName
{
	Oid schema;
	const char *name;
	const char *text;
} NewName;

static NewName
name_in(Oid schema, const char *name)
{
	return (NewName){schema, name, quote_qualified_identifier(get_namespace_name(schema), name)};
}

static NewName
resolve_new_name(const RangeVar *name)
{
	Oid schema = RangeVarGetCreationNamespace(name);

	if (isAnyTempNamespace(schema))
		ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
				errmsg("a stream, window or pattern cannot be temporary"),
				errhint("Create it in an ordinary schema."));
	if (OidIsValid(get_relname_relid(name->relname, schema)))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
				errmsg("relation \"%s\" already exists", name->relname),
				errhint("Choose another name. To make a stream of a table, leave out columns."));
	return name_in(schema, name->relname);
}

static NewName
name_beside(NewName table, const char *label)
{
	return name_in(table.schema, ChooseRelationName(table.name, NULL, label, table.schema, false));
}

static Oid
created(NewName name)
{
	return get_relname_relid(name.name, name.schema);
}

static void
refuse_text(const char *argument, const char *wanted)
{
	ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR), errmsg("%s must be %s", argument, wanted));
}

/* Shows a syntax error's place in the text that was parsed. */
static void
point_into(void *text)
{
	int position = geterrposition();

	errposition(0);
	internalerrposition(position);
	internalerrquery(text);
}

/* NULL unless the text is one statement of that kind. */
static RawStmt *
parse_statement(const char *text, NodeTag kind)
{
	ErrorContextCallback frame = {error_context_stack, point_into, (void *) text};

	error_context_stack = &frame;

	List *statements = raw_parser(text, RAW_PARSE_DEFAULT);

	error_context_stack = frame.previous;
	if (list_length(statements) != 1 || nodeTag(linitial_node(RawStmt, statements)->stmt) != kind)
		return NULL;
	return linitial(statements);
}

/* Waits for the stream's writers and rounds; in that order, since a writer may flush. */
void
repl_stream_lock_to_change(Oid stream)
{
	if (!has_privs_of_role(GetUserId(), repl_relation_owner(stream)))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, get_rel_name(stream));
	LockRelationOid(stream, ShareRowExclusiveLock);
	repl_stream_lock(stream);
	CacheInvalidateRelcacheByRelid(stream);
}

/*
 * Streams
 */

static Oid
create_events_table(const RangeVar *name, const char *columns)
{
	NewName table = resolve_new_name(name);
	char *statement = psprintf("CREATE TABLE %s (%s\n) USING heap", table.text, columns);

	if (parse_statement(statement, T_CreateStmt) == NULL)
		refuse_text("columns", "a list of column definitions");
	repl_sql_run("%s", statement);
	return created(table);
}

/* Rows that are written to a partition or child would pass the trigger of its parent by. */
static void
check_events_table(Oid table)
{
	const StreamItem *item = repl_item_find(table);
	Relation relation = relation_open(table, NoLock);

	if (item != NULL)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("\"%s\" is a %s already", get_rel_name(table), repl_item_noun(item)));
	if (relation->rd_rel->relkind != RELKIND_RELATION || has_superclass(table) ||
		relation->rd_rel->relpersistence == RELPERSISTENCE_TEMP ||
		find_inheritance_children(table, NoLock) != NIL)
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("\"%s\" cannot be a stream", get_rel_name(table)),
			errhint("Use a table that is not temporary, and has no partitions, parent or child."));
	relation_close(relation, NoLock);
}

static const char *
choose_event_time(Oid table, const char *given)
{
	Relation relation = relation_open(table, NoLock);
	List *times = NIL;

	for (int i = 0; i < RelationGetNumberOfAttributes(relation); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(relation), i);
		Oid type = column->attisdropped ? InvalidOid : getBaseType(column->atttypid);

		if (type == TIMESTAMPTZOID || type == TIMESTAMPOID)
			times = lappend(times, pstrdup(NameStr(column->attname)));
	}
	relation_close(relation, NoLock);
	if (given != NULL ? repl_text_position(times, given) >= 0 : list_length(times) == 1)
		return given != NULL ? given : linitial(times);
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
			given != NULL ? errmsg("\"%s\" is not a timestamp column of stream \"%s\"", given,
								   get_rel_name(table))
						  : errmsg("stream \"%s\" needs an event_time", get_rel_name(table)),
			times != NIL ? errhint("Use one of %s.", repl_text_join(times, ", ", true))
						 : errhint("Give it a column of type timestamptz or timestamp."));
}

static void
stop_storing(Oid table)
{
	const char *name = repl_relation_text(table);

	if (repl_sql_run("SELECT FROM %s LIMIT 1", name) > 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"%s\" holds rows, which a stream without retention would lose",
					   get_rel_name(table)),
				errhint("Give the stream a retention, or empty the table."));
	repl_sql_run("ALTER TABLE %s SET ACCESS METHOD " DISCARDING, name);
}

/* Retention deletes, which a published table allows only if it has an identity. */
static void
allow_deletes(Oid table)
{
	Relation relation = relation_open(table, NoLock);
	bool has_identity = OidIsValid(RelationGetReplicaIndex(relation));

	relation_close(relation, NoLock);
	if (!has_identity)
		repl_sql_run("ALTER TABLE %s REPLICA IDENTITY FULL", repl_relation_text(table));
}

static void
attach(const StreamItem *stream, const char *column)
{
	const char *table = repl_relation_text(stream->relation);

	repl_sql_run("ALTER TABLE %1$s DROP CONSTRAINT IF EXISTS " TIME_CONSTRAINT
				 ", ADD CONSTRAINT " TIME_CONSTRAINT
				 " CHECK ((%2$s >= '0001-01-01' AND %2$s < '10000-01-01') IS TRUE)",
				 table, column);
	repl_sql_run("CREATE OR REPLACE TRIGGER " INTAKE_TRIGGER " AFTER INSERT ON %s REFERENCING"
				 " NEW TABLE AS " EVENTS_NAME " EXECUTE FUNCTION replication.take_events()",
				 table);
	repl_sql_run("ALTER TABLE %s ENABLE ALWAYS TRIGGER " INTAKE_TRIGGER, table);
	if (stream->retention == 0)
		stop_storing(stream->relation);
	else if (stream->retention != NO_DURATION)
		allow_deletes(stream->relation);
}

static void
start_clock(const StreamItem *stream, const char *column)
{
	Round *round = repl_round_begin(NULL, DT_NOBEGIN);
	TimestampTz newest =
		repl_round_time(psprintf("SELECT max(%1$s) FROM %2$s WHERE %1$s <= clock_timestamp()",
								 column, repl_relation_text(stream->relation)));

	repl_round_end(round);
	if (newest != DT_NOEND)
		repl_arrival_insert(stream->id, &(Arrival){.clock = newest});
}

void
repl_stream_create(StreamItem *stream, RangeVar *name, const char *columns, const char *event_time)
{
	stream->is_ours = columns != NULL;
	stream->relation = columns != NULL
						   ? create_events_table(name, columns)
						   : RangeVarGetRelidExtended(name, AccessExclusiveLock, 0,
													  RangeVarCallbackOwnsRelation, NULL);
	if (stream->max_silence == NO_DURATION)
		stream->max_silence = USUAL_MAX_SILENCE;
	check_events_table(stream->relation);

	const char *column = quote_identifier(choose_event_time(stream->relation, event_time));
	RoleScope scope = repl_role_enter(repl_relation_owner(stream->relation));

	repl_settings_pin(false);
	repl_setting_override("client_min_messages", "warning");
	attach(stream, column);
	repl_item_insert(stream);
	start_clock(stream, column);
	repl_role_leave(scope);
}

/*
 * Outputs
 */

static char *
search_path_text(void)
{
	List *schemas = fetch_search_path(true);
	List *names = NIL;

	for (int i = 0; i < list_length(schemas); i++)
		if (!isAnyTempNamespace(list_nth_oid(schemas, i)))
			names = lappend(names, get_namespace_name(list_nth_oid(schemas, i)));
	return repl_text_join(names, ", ", true);
}

static void
create_definition(StreamItem *output, NewName results, const char *query)
{
	NewName view = name_beside(results, "definition");

	repl_sql_run("CREATE VIEW %s AS %s", view.text, query);
	output->definition = created(view);
	output->search_path = search_path_text();
}

static char *
over_stored_events(const Recipe *recipe)
{
	return psprintf("WITH " EVENTS_NAME " AS NOT MATERIALIZED (SELECT * FROM ONLY %s) %s",
					repl_relation_text(recipe->stream),
					recipe->methods->intake(recipe, repl_sql_time(recipe->time, DT_NOBEGIN)));
}

static char *
hash_column(const char *keys)
{
	return keys[0] == '\0' ? "" : psprintf("%s, ", repl_sql_hash(keys));
}

/* The last index is only for queries that name last_at, so that no lookup by key can choose it. */
static void
create_state(Recipe *recipe, NewName results)
{
	NewName state = name_beside(results, "state");
	const char *is_second = repl_item_is_pattern(recipe->output) ? "v1, " : "";

	repl_sql_run("CREATE TABLE %s USING heap AS %s WITH NO DATA", state.text,
				 over_stored_events(recipe));
	repl_sql_run("ALTER TABLE %1$s REPLICA IDENTITY FULL;"
				 " CREATE INDEX ON %1$s (%2$s%3$sfirst_at) WHERE NOT fresh;"
				 " CREATE INDEX ON %1$s (last_at) WHERE fresh;"
				 " CREATE INDEX ON %1$s (last_at) WHERE NOT fresh AND last_at IS NOT NULL;"
				 " COMMENT ON TABLE %1$s IS 'Internal: the state of a %4$s.'",
				 state.text, hash_column(repl_sql_numbered("k", recipe->nkeys)), is_second,
				 repl_item_noun(recipe->output));
	recipe->output->state = created(state);
	recipe->state = state.text;
}

static void
create_results(const Recipe *recipe, NewName results, const char *columns)
{
	StreamItem *output = recipe->output;

	repl_sql_run("CREATE TABLE %s AS SELECT %s FROM %s d WITH NO DATA", results.text, columns,
				 repl_relation_text(output->definition));
	output->relation = created(results);
	repl_sql_run("ALTER TABLE %1$s REPLICA IDENTITY FULL; CREATE INDEX %2$s ON %1$s (%3$s%4$s)",
				 results.text, quote_identifier(name_beside(results, "lookup").name),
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

void
repl_window_create(StreamItem *window, RangeVar *name, const char *query)
{
	NewName results = resolve_new_name(name);

	if (parse_statement(query, T_SelectStmt) == NULL)
		refuse_text("query", "one SELECT");
	create_definition(window, results, query);

	StreamItem *stream = first_stream_in(window->definition);
	const char *type = format_type_be(repl_event_time(stream->relation).type);

	create_output(window, stream, results,
				  psprintf("NULL::%1$s AS window_start, NULL::%1$s AS window_end, d.*", type));
}

/* Whole on its own, the text cannot reach out of its parentheses. */
static char *
condition(const char *text, const char *argument)
{
	const RawStmt *statement = parse_statement(psprintf("SELECT WHERE %s", text), T_SelectStmt);

	if (statement == NULL || statement->stmt_len != 0)
		refuse_text(argument, "one condition");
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
		get_sort_group_operators(type, true, true, false, &less, NULL, NULL, &is_hashable);
		if (!is_hashable)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("a pattern cannot have a key of type %s", format_type_be(type)),
					errhint("Use a column of a type that can be hashed, such as text."));
	}
	return names == NIL ? "" : psprintf("%s, ", repl_text_join(names, ", ", true));
}

void
repl_pattern_create(StreamItem *pattern, RangeVar *name, const StreamItem *stream,
					const PatternText *text)
{
	NewName results = resolve_new_name(name);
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
							   repl_relation_text(stream->relation)));
	create_output(pattern, stream, results,
				  psprintf("%sfirst_time, first_time AS %s, first_event%s", key,
						   follows ? "second_time" : "deadline",
						   follows ? ", first_event AS second_event" : ""));
}
