/*
 * members.c
 *	  Brings the labels of enums and the fields of composite types up to date.
 *
 * Many columns, tables and flows may share a type.  So nothing is ever dropped, and what is asked
 * for a second time has no effect.  Labels and fields are both handled as SourceLabels.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "target/table/ddl/ddl.h"

List *
repl_ddl_members(const SourceType *type)
{
	List *members = NIL;

	if (type->kind == SOURCE_TYPE_ENUM)
		return type->labels;
	foreach_item (SourceColumn, field, type->fields)
	{
		SourceLabel *member = palloc(sizeof(SourceLabel));

		*member = (SourceLabel){field->id, field->name};
		members = lappend(members, member);
	}
	return members;
}

/* Of char *, in order. */
static List *
local_members(Oid type)
{
	if (type_is_enum(type))
		return repl_sql_texts(
			"SELECT enumlabel FROM pg_enum WHERE enumtypid = %u ORDER BY enumsortorder", type);
	return repl_sql_texts("SELECT attname FROM pg_attribute WHERE attrelid = %u AND attnum > 0 "
						  "AND NOT attisdropped ORDER BY attnum",
						  get_typ_typrelid(type));
}

/* Does "names" have all the members, in their order, with or without others in between? */
static bool
has_in_order(const List *names, const List *members)
{
	int found = 0;

	foreach_item (char, name, names)
		if (found < list_length(members) &&
			strcmp(name, ((SourceLabel *) list_nth(members, found))->name) == 0)
			found++;
	return found == list_length(members);
}

static const SourceType *
find_within(const SourceType *outer, const SourceType *wanted)
{
	check_stack_depth();
	if (outer->kind == wanted->kind && repl_text_equal(outer->schema, wanted->schema) &&
		repl_text_equal(outer->name, wanted->name))
		return outer;
	foreach_item (SourceColumn, field, outer->fields)
	{
		const SourceType *found = find_within(field->type, wanted);

		if (found != NULL)
			return found;
	}
	return outer->base != NULL ? find_within(outer->base, wanted) : NULL;
}

static List *
former_members(const SourceType *type, const TypePolicy *policy)
{
	for (int i = 0; policy->follow && policy->before != NULL && i < policy->before->ncolumns; i++)
	{
		const SourceType *former = find_within(policy->before->columns[i].type, type);

		if (former != NULL)
			return repl_ddl_members(former);
	}
	return NIL;
}

static void
alter_type(Oid type, const char *action)
{
	const char *name = repl_ddl_type_name(type, -1);
	HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for type %u", type);

	Oid owner = ((Form_pg_type) GETSTRUCT(tuple))->typowner;

	ReleaseSysCache(tuple);
	repl_ddl_require_owner(owner, "type", name);
	repl_sql_run("ALTER TYPE %s %s", name, action);
}

static char *
rename_action(const SourceType *type, const char *from, const char *to)
{
	if (type->kind == SOURCE_TYPE_ENUM)
		return psprintf("RENAME VALUE %s TO %s", quote_literal_cstr(from), quote_literal_cstr(to));
	return psprintf("RENAME ATTRIBUTE %s TO %s", repl_ddl_quote(from), repl_ddl_quote(to));
}

/*
 * A new name must be free, or become free.  In the second case only the order of the names tells
 * a swap that is due from one that is done.
 */
static bool
renames_are_due(const List *local, const List *former, const List *from, const List *to)
{
	foreach_item (char, name, to)
		if (repl_text_position(local, name) >= 0 &&
			(repl_text_position(from, name) < 0 || !has_in_order(local, former)))
			return false;
	return true;
}

/* Changes "names" to what they are after the actions. */
static List *
rename_members(const SourceType *type, List *names, const List *former)
{
	List *present = repl_ddl_members(type);
	List *from = NIL;
	List *to = NIL;
	List *away = NIL;
	List *back = NIL;

	foreach_item (SourceLabel, was, former)
		foreach_item (SourceLabel, is, present)
			if (was->id == is->id && strcmp(was->name, is->name) != 0 &&
				repl_text_position(names, was->name) >= 0)
			{
				from = lappend(from, pstrdup(was->name));
				to = lappend(to, pstrdup(is->name));
			}
	if (!renames_are_due(names, former, from, to))
		return NIL;

	for (int i = 0; i < list_length(names); i++)
	{
		int renamed = repl_text_position(from, list_nth(names, i));
		const char *passing = psprintf(PASSING_NAME, i);

		if (renamed < 0)
			continue;
		away = lappend(away, rename_action(type, list_nth(from, renamed), passing));
		back = lappend(back, rename_action(type, passing, list_nth(to, renamed)));
		lfirst(list_nth_cell(names, i)) = list_nth(to, renamed);
	}
	return list_concat(away, back);
}

/* A label goes after the source's previous one, which exists by then; the first goes first. */
static List *
add_labels(const SourceType *type, const List *names)
{
	List *actions = NIL;
	const char *place =
		names == NIL ? "" : psprintf("BEFORE %s", quote_literal_cstr(linitial(names)));

	foreach_item (SourceLabel, label, type->labels)
	{
		const char *literal = quote_literal_cstr(label->name);

		if (repl_text_position(names, label->name) < 0)
			actions = lappend(actions, psprintf("ADD VALUE IF NOT EXISTS %s %s", literal, place));
		place = psprintf("AFTER %s", literal);
	}
	return actions;
}

/* Values go by position, so only a type that has the source's first fields can be extended. */
static List *
add_fields(const SourceType *type, const List *names, const List *fields)
{
	List *actions = NIL;

	if (has_in_order(names, list_truncate(repl_ddl_members(type), list_length(names))))
		for (int i = list_length(names); i < list_length(fields); i++)
			actions = lappend(actions, psprintf("ADD ATTRIBUTE %s", (char *) list_nth(fields, i)));
	return actions;
}

List *
repl_ddl_member_changes(const SourceType *type, const List *names, const List *former,
						const List *fields)
{
	if (has_in_order(names, repl_ddl_members(type)))
		return NIL;

	List *renamed = list_copy(names);
	List *actions = rename_members(type, renamed, former);

	return list_concat(actions, type->kind == SOURCE_TYPE_ENUM ? add_labels(type, renamed)
															   : add_fields(type, renamed, fields));
}

static void
update_members(Oid local, const SourceType *type, List *fields, const TypePolicy *policy)
{
	if (has_in_order(local_members(local), repl_ddl_members(type)))
		return;
	repl_ddl_lock_creation();

	List *actions =
		repl_ddl_member_changes(type, local_members(local), former_members(type, policy), fields);

	foreach_item (char, action, actions)
		alter_type(local, action);
}

void
repl_ddl_update_enum(Oid local, const SourceType *type, const TypePolicy *policy)
{
	if (policy->create || policy->follow)
		update_members(local, type, NIL, policy);
}

/* A table's row type changes with the table. */
void
repl_ddl_update_composite(Oid local, const SourceType *type, List *definitions,
						  const TypePolicy *policy)
{
	if (policy->follow && get_rel_relkind(get_typ_typrelid(local)) == RELKIND_COMPOSITE_TYPE)
		update_members(local, type, definitions, policy);
}
