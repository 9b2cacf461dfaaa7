/*
 * shards.c
 *	  Looks at the parts of a target that lie on other servers.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/ruleutils.h"

#include "support/support.h"
#include "target/shards/shards.h"
#include "target/table/ddl/ddl.h"

/* The table and its partitions at any level, as far as they are of that kind. */
static List *
parts_of_kind(Oid relation, char kind)
{
	List *parts = get_rel_relkind(relation) == RELKIND_PARTITIONED_TABLE
					  ? find_all_inheritors(relation, NoLock, NULL)
					  : list_make1_oid(relation);
	List *found = NIL;

	for (int i = 0; i < list_length(parts); i++)
		if (get_rel_relkind(list_nth_oid(parts, i)) == kind)
			found = lappend_oid(found, list_nth_oid(parts, i));
	return found;
}

List *
repl_foreign_parts(Oid relation)
{
	return parts_of_kind(relation, RELKIND_FOREIGN_TABLE);
}

bool
repl_foreign_has_part(Oid relation)
{
	return repl_foreign_parts(relation) != NIL;
}

/* A wrapper does not send on what is in a select list, so the bounds are those of this server. */
char *
repl_foreign_misplacement(const Target *target)
{
	List *parts = repl_foreign_parts(target->relation);
	List *cases = NIL;

	for (int i = 0; i < list_length(parts); i++)
	{
		Oid part = list_nth_oid(parts, i);
		Expr *bounds = get_partition_qual_relid(part);

		if (bounds != NULL)
			cases = lappend(
				cases, psprintf("WHEN %u THEN (%s) IS FALSE", part,
								deparse_expression((Node *) bounds, deparse_context_for("t", part),
												   false, false)));
	}
	return cases == NIL
			   ? NULL
			   : psprintf("CASE tableoid %s ELSE false END", repl_text_join(cases, " ", false));
}

bool *
repl_foreign_partition_columns(const Target *target)
{
	const Layout *layout = target->layout;
	List *parents = parts_of_kind(target->relation, RELKIND_PARTITIONED_TABLE);
	bool *chooses = palloc0(layout->ncolumns);

	for (int i = 0; i < list_length(parents); i++)
	{
		Relation parent = table_open(list_nth_oid(parents, i), AccessShareLock);

		for (int column = 0; column < layout->ncolumns; column++)
		{
			int attribute = get_attnum(list_nth_oid(parents, i), layout->columns[column].name);

			chooses[column] |= has_partition_attrs(
				parent, bms_make_singleton(attribute - FirstLowInvalidHeapAttributeNumber), NULL);
		}
		table_close(parent, NoLock);
	}
	return chooses;
}

bool
repl_foreign_has_new_columns(const Target *target, const Layout *before)
{
	for (int i = 0; i < target->layout->ncolumns; i++)
	{
		const LayoutColumn *column = &target->layout->columns[i];
		int place = repl_layout_find(before, column->name);

		if (place < 0 || before->columns[place].source_id != column->source_id)
			return true;
	}
	return false;
}

void
repl_foreign_take_snapshots(const Target *target)
{
	List *parts = repl_foreign_parts(target->relation);

	for (int i = 0; i < list_length(parts); i++)
		repl_target_has_rows(&(Target){
			.relation = list_nth_oid(parts, i), .name = target->name, .is_foreign = true});
}
