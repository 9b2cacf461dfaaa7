/*
 * derivation.c
 *	  Keeps what this session has worked out about each derived table, until DDL outdates it.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_class.h"
#include "catalog/pg_namespace.h"
#include "miscadmin.h"
#include "rewrite/rewriteHandler.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/syscache.h"

#include "catalog/query.h"
#include "compat.h"
#include "derive/tables/derivation.h"
#include "transform/pipeline.h"

/* Whoever changes an input, the query gives what it gave its creator. */
static const char *const kept_settings[] = {"TimeZone",
											"DateStyle",
											"IntervalStyle",
											"extra_float_digits",
											"bytea_output",
											"lc_monetary",
											"lc_numeric",
											"lc_time",
											"default_text_search_config",
											"array_nulls",
											"xmloption",
											"xmlbinary",
											"quote_all_identifiers"};

static const Setting fixed_settings[] = {
	{"row_security", "on"},
	{"jit", "off"},
	{"standard_conforming_strings", "on"},
	{"transform_null_equals", "off"},
};

static List *known; /* of Derivation */
static uint64 invalidations;

static void
outdate_by_relation(Datum arg, Oid relation)
{
	invalidations++;
	foreach_item (Derivation, derivation, known)
		derivation->is_outdated |=
			!OidIsValid(relation) || list_member_oid(derivation->relations, relation);
}

static void
outdate_all(Datum arg, int cache, uint32 hash)
{
	outdate_by_relation(arg, InvalidOid);
}

void
repl_derivations_init(void)
{
	CacheRegisterRelcacheCallback(outdate_by_relation, 0);
	CacheRegisterSyscacheCallback(NAMESPACEOID, outdate_all, 0);
	CacheRegisterSyscacheCallback(PROCOID, outdate_all, 0);
}

Query *
repl_view_query(Oid view)
{
	Relation relation = relation_open(view, AccessShareLock);
	Query *query = copyObject(get_view_query(relation));

	relation_close(relation, NoLock);
	return query;
}

static void
plant_tree(Derivation *derivation, Query *query)
{
	Tree *tree = repl_tree_build(query);
	const DerivedTable *table = &derivation->table;
	List *inputs = NIL;

	foreach_item (InputTable, input, tree->inputs)
		inputs = lappend_oid(inputs, input->relation);
	if (!equal(inputs, table->inputs) || list_length(tree->groups) != list_length(table->states))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the query of derived table \"%s\" has been replaced",
					   get_rel_name(table->relation)),
				errhint("Drop the derived table, and create it again."));
	foreach_item (Operator, group, tree->groups)
		group->grouping->state = repl_store_describe(list_nth_oid(table->states, group_index),
													 repl_group_key_positions(group), true);
	derivation->tree = tree;
	derivation->relations = list_concat(list_concat(inputs, table->states), tree->views);
}

static void
name_table(void *relation)
{
	errcontext("reading the query of derived table \"%s\"", (char *) relation);
}

/* False if the table was dropped meanwhile. */
static bool
describe(Derivation *derivation)
{
	const DerivedTable *table = &derivation->table;
	Relation relation = try_relation_open(table->relation, AccessShareLock);

	if (relation == NULL)
		return false;

	ErrorContextCallback frame = {error_context_stack, name_table,
								  pstrdup(RelationGetRelationName(relation))};

	relation_close(relation, NoLock);
	error_context_stack = &frame;
	if (table->schedule == NULL)
		plant_tree(derivation, repl_view_query(table->definition));
	derivation->store = repl_store_describe(
		table->relation, derivation->tree == NULL ? NIL : repl_tree_key(derivation->tree), false);
	derivation->relations =
		lappend_oid(lappend_oid(derivation->relations, table->relation), table->definition);
	error_context_stack = frame.previous;
	return true;
}

static Derivation *
build(int id)
{
	MemoryContext context = repl_context_create(CurrentMemoryContext, "replication derived table");
	MemoryContext caller = MemoryContextSwitchTo(context);
	uint64 before = invalidations;
	DerivedTable *table = repl_derived_read(id);
	Derivation *derivation = palloc0(sizeof(Derivation));

	if (table != NULL)
		derivation->table = *table;
	if (table == NULL || !describe(derivation))
	{
		MemoryContextSwitchTo(caller);
		MemoryContextDelete(context);
		return NULL;
	}
	derivation->context = context;
	derivation->is_outdated = invalidations != before;
	MemoryContextSwitchTo(CacheMemoryContext);
	known = lappend(known, derivation);
	MemoryContextSetParent(context, CacheMemoryContext);
	MemoryContextSwitchTo(caller);
	return derivation;
}

Derivation *
repl_derivation_get(int id)
{
	for (int i = list_length(known) - 1; i >= 0; i--)
	{
		Derivation *derivation = list_nth(known, i);

		if (derivation->is_outdated && !derivation->is_in_use)
		{
			known = list_delete_nth_cell(known, i);
			repl_plans_forget(derivation);
			MemoryContextDelete(derivation->context);
		}
		else if (derivation->table.id == id)
			return derivation;
	}
	return build(id);
}

char *
repl_derivation_settings(void)
{
	StringInfoData json;

	initStringInfo(&json);
	appendStringInfoString(&json, "{\"search_path\": ");
	escape_json(&json, GetConfigOption("search_path", false, false));
	for (size_t i = 0; i < lengthof(kept_settings); i++)
	{
		appendStringInfo(&json, ", \"%s\": ", kept_settings[i]);
		escape_json(&json, GetConfigOption(kept_settings[i], false, false));
	}
	appendStringInfoChar(&json, '}');
	return json.data;
}

static void
ensure_setting(const char *name, const char *value)
{
	if (value != NULL && !repl_text_equal(GetConfigOption(name, false, false), value))
		repl_setting_override(name, value);
}

RoleScope
repl_derivation_enter(const Derivation *derivation)
{
	Jsonb *settings = derivation->table.settings;
	RoleScope scope = repl_role_enter(repl_relation_owner(derivation->table.relation));

	ensure_setting("search_path",
				   repl_search_path_vet(repl_setting_text(settings, "search_path")).setting);
	for (size_t i = 0; i < lengthof(kept_settings); i++)
		ensure_setting(kept_settings[i], repl_setting_text(settings, kept_settings[i]));
	for (size_t i = 0; i < lengthof(fixed_settings); i++)
		ensure_setting(fixed_settings[i].name, fixed_settings[i].value);
	return scope;
}

static bool
may_read(const InputTable *input, Oid role)
{
	if (object_aclcheck(NamespaceRelationId, get_rel_namespace(input->relation), role, ACL_USAGE) !=
		ACLCHECK_OK)
		return false;
	if (pg_class_aclcheck(input->relation, role, ACL_SELECT) == ACLCHECK_OK)
		return true;
	for (int i = 0; i < list_length(input->attributes); i++)
		if (pg_attribute_aclcheck(input->relation, (AttrNumber) list_nth_int(input->attributes, i),
								  role, ACL_SELECT) != ACLCHECK_OK)
			return false;
	return pg_attribute_aclcheck_all(input->relation, role, ACL_SELECT, ACLMASK_ANY) == ACLCHECK_OK;
}

char *
repl_tree_denial(const Tree *tree, Oid role)
{
	foreach_item (InputTable, input, tree->inputs)
	{
		if (!may_read(input, role))
			return psprintf("reads \"%s\", which role \"%s\" may not read itself",
							get_rel_name(input->relation), GetUserNameFromId(role, false));
		if (check_enable_rls(input->relation, role, true) == RLS_ENABLED)
			return psprintf("reads \"%s\", where row-level security applies to role \"%s\"",
							get_rel_name(input->relation), GetUserNameFromId(role, false));
		if (tree->views != NIL && check_enable_rls(input->relation, role, true) != RLS_NONE)
			return psprintf("reads a view, and \"%s\" has row-level security",
							get_rel_name(input->relation));
	}
	return NULL;
}
