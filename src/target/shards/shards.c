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

bool
repl_foreign_has_part(Oid relation)
{
	return parts_of_kind(relation, RELKIND_FOREIGN_TABLE) != NIL;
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
	List *parts = parts_of_kind(target->relation, RELKIND_FOREIGN_TABLE);

	for (int i = 0; i < list_length(parts); i++)
		repl_target_has_rows(&(Target){
			.relation = list_nth_oid(parts, i), .name = target->name, .is_foreign = true});
}
