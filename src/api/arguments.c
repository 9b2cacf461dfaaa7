/*
 * arguments.c
 *	  Turns the arguments of SQL calls into names, settings, flows and tables.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "api/api.h"
#include "worker/schedule.h"
#include "worker/shared.h"

char *
repl_argument_text(FunctionCallInfo fcinfo, int position, const char *name)
{
	if (PG_ARGISNULL(position) && name != NULL)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("argument \"%s\" must not be null", name));
	return PG_ARGISNULL(position) ? NULL : TextDatumGetCString(PG_GETARG_DATUM(position));
}

char *
repl_argument_schedule(FunctionCallInfo fcinfo, int position)
{
	if (PG_ARGISNULL(position))
		return NULL;

	Oid type = get_fn_expr_argtype(fcinfo->flinfo, position);

	if (TypeCategory(type) != TYPCATEGORY_STRING && TypeCategory(type) != TYPCATEGORY_TIMESPAN)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("a schedule cannot be of type %s", format_type_be(type)),
				errhint(SCHEDULE_HINT));
	return repl_value_text(type, PG_GETARG_DATUM(position));
}

static char **
argument_names(FunctionCallInfo fcinfo, Oid **types)
{
	HeapTuple function = SearchSysCache1(PROCOID, ObjectIdGetDatum(fcinfo->flinfo->fn_oid));
	char **names;
	char *modes;

	get_func_arg_info(function, types, &names, &modes);
	ReleaseSysCache(function);
	return names;
}

List *
repl_settings_add(List *settings, const char *name, const char *value)
{
	Setting *setting = palloc(sizeof(Setting));

	*setting = (Setting){name, value};
	return lappend(settings, setting);
}

char *
repl_names_setting(List *names)
{
	Datum *quoted = palloc(list_length(names) * sizeof(Datum));

	foreach_item (char, name, names)
		quoted[name_index] = CStringGetTextDatum(quote_identifier(name));
	return repl_value_text(TEXTARRAYOID,
						   PointerGetDatum(construct_array(quoted, list_length(names), TEXTOID, -1,
														   false, TYPALIGN_INT)));
}

List *
repl_arguments_settings(FunctionCallInfo fcinfo, int first)
{
	Oid *types;
	char **names = argument_names(fcinfo, &types);
	List *settings = NIL;

	for (int i = first; i < PG_NARGS(); i++)
		if (!PG_ARGISNULL(i))
			settings = repl_settings_add(settings, names[i],
										 types[i] == ANYCOMPATIBLEOID
											 ? repl_argument_schedule(fcinfo, i)
											 : repl_value_text(types[i], PG_GETARG_DATUM(i)));
	return settings;
}

Setting *
repl_settings_find(List *settings, const char *name)
{
	foreach_item (Setting, setting, settings)
		if (strcmp(setting->name, name) == 0)
			return setting;
	return NULL;
}

char *
repl_settings_take_reset(FunctionCallInfo fcinfo, List **settings)
{
	Setting *reset = repl_settings_find(*settings, "reset");
	Oid *types;
	char **names = argument_names(fcinfo, &types);
	List *valid = NIL;

	if (reset == NULL)
		return NULL;
	*settings = list_delete_ptr(*settings, reset);

	/* After the flow and its source or table, and before "reset" itself. */
	for (int i = 2; i < PG_NARGS() - 1; i++)
		valid = lappend(valid, names[i]);

	List *given = repl_text_elements(PG_GETARG_DATUM(PG_NARGS() - 1), "reset");

	foreach_item (char, name, given)
	{
		if (repl_text_position(valid, name) < 0)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("\"%s\" is not a setting that can be reset", name),
					errhint("Use one of %s.", repl_text_join(valid, ", ", false)));
		if (repl_settings_find(*settings, name) != NULL)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("%s is both given and reset", name), errhint("Leave one of them out."));
	}
	return pstrdup(reset->value);
}

char *
repl_settings_json(List *settings)
{
	StringInfoData json;

	if (repl_settings_find(settings, "projection") != NULL ||
		repl_settings_find(settings, "filter") != NULL)
		settings =
			repl_settings_add(list_copy(settings), "search_path", repl_search_path_text(false));

	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	foreach_item (Setting, setting, settings)
	{
		if (json.len > 1)
			appendStringInfoChar(&json, ',');
		escape_json(&json, setting->name);
		appendStringInfoChar(&json, ':');
		escape_json(&json, setting->value);
	}
	appendStringInfoChar(&json, '}');
	return json.data;
}

TableName
repl_parse_table_name(const char *text, const char *what)
{
	List *parts = repl_name_parts(text);

	if (parts == NIL || list_length(parts) > 2)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_NAME), errmsg("\"%s\" is not a valid %s", text, what),
			errhint("Write it as in SQL: schema.table, with double quotes around a name that has "
					"capitals, dots or blanks."));
	return (TableName){list_length(parts) == 2 ? linitial(parts) : NULL, llast(parts)};
}

/* A topic's name needs no quotes, although it may have capitals and any number of dots. */
TableName
repl_parse_source_table(const Flow *flow, const char *text)
{
	List *parts = repl_name_parts(text);

	if (flow->reads_events && strchr(text, '"') == NULL &&
		(list_length(parts) != 2 || strcmp(text, repl_text_join(parts, ".", false)) != 0))
		return (TableName){NULL, text};
	return repl_parse_table_name(text, "source_table");
}

Flow *
repl_argument_flow(FunctionCallInfo fcinfo)
{
	char *name = repl_argument_text(fcinfo, 0, "flow");

	repl_shared_require();

	Flow *flow = repl_flow_find(name);

	if (flow == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("flow \"%s\" does not exist", name),
				errhint("replication.flow_status lists the flows, and create_flow makes one."));
	if (!has_privs_of_role(GetUserId(), flow->owner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be owner of flow \"%s\"", name),
				errhint("Call this as its owner, as a member of that role, or as a superuser."));
	return flow;
}

void
repl_require_writable(FunctionCallInfo fcinfo)
{
	PreventCommandIfReadOnly(psprintf("%s()", get_func_name(fcinfo->flinfo->fn_oid)));
}

Flow *
repl_argument_flow_to_change(FunctionCallInfo fcinfo, bool interrupt)
{
	Flow *flow = repl_argument_flow(fcinfo);

	repl_require_writable(fcinfo);
	repl_flow_revise(flow->id);

	/* It may have changed while we waited for the lock. */
	Flow *locked = repl_flow_read(flow->id);

	if (locked == NULL || locked->wanted == WANT_DROPPED)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("flow \"%s\" is being dropped", flow->name),
				errhint("create_flow can use its name again at once."));
	if (locked->wanted != WANT_CREATED)
		repl_flow_signal_at_commit(locked, interrupt);
	return locked;
}

FlowTable *
repl_argument_table(FunctionCallInfo fcinfo, const Flow *flow)
{
	char *text = repl_argument_text(fcinfo, 1, "source_table");
	List *matches = repl_tables_named(flow, repl_parse_source_table(flow, text));

	if (matches == NIL)
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
			errmsg("table %s is not part of flow \"%s\"", text, flow->name),
			errhint("replication.table_status lists the flow's tables, and add_table adds one."));
	if (list_length(matches) > 1)
		ereport(ERROR, errcode(ERRCODE_AMBIGUOUS_ALIAS),
				errmsg("flow \"%s\" has more than one table named %s", flow->name, text),
				errhint("Put its schema before the name."));
	return linitial(matches);
}

void
repl_return_row(FunctionCallInfo fcinfo, const char *const *texts)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;

	tuplestore_puttuple(
		result->setResult,
		BuildTupleFromCStrings(TupleDescGetAttInMetadata(result->setDesc), (char **) texts));
}
