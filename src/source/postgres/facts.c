/*
 * facts.c
 *	  Reads what a description says beyond SourceTable, and judges how two descriptions differ.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "source/document.h"
#include "source/postgres/pg_source.h"
#include "support/support.h"

static List *
parse_leaves(JsonbContainer *root)
{
	List *members = repl_document_objects(root, "leaves");
	List *leaves = NIL;

	foreach_item (JsonbContainer, member, members)
	{
		Leaf *leaf = palloc(sizeof(Leaf));

		leaf->id = (Oid) repl_document_integer(member, "id");
		leaf->name = quote_qualified_identifier(repl_document_text(member, "schema"),
												repl_document_text(member, "name"));
		leaf->filenode = (Oid) repl_document_integer(member, "filenode");
		leaves = lappend(leaves, leaf);
	}
	return leaves;
}

static ColumnFacts *
parse_columns(JsonbContainer *root)
{
	List *members = repl_document_objects(root, "columns");
	ColumnFacts *columns = palloc(list_length(members) * sizeof(ColumnFacts));

	for (int i = 0; i < list_length(members); i++)
	{
		JsonbContainer *member = list_nth(members, i);

		columns[i].type = atooid(repl_document_text(member, "type"));
		columns[i].collation = (Oid) repl_document_integer(member, "collation_id");
		columns[i].stamp = repl_document_integer(member, "stamp");
		columns[i].default_id = (Oid) repl_document_integer(member, "default_id");
		columns[i].generation = repl_document_optional_text(member, "generation");
		columns[i].has_missing = repl_document_flag(member, "has_missing");
	}
	return columns;
}

const TableFacts *
repl_pg_facts(SourceTable *table)
{
	if (table->private_facts != NULL)
		return table->private_facts;

	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(table->columns));
	Jsonb *document = repl_document_parse(table->document);
	TableFacts *facts = palloc(sizeof(TableFacts));

	facts->id = atooid(table->id);
	facts->name = quote_qualified_identifier(table->schema, table->name);
	facts->partitioned = repl_document_flag(&document->root, "partitioned");
	facts->leaves = parse_leaves(&document->root);
	facts->columns = parse_columns(&document->root);
	facts->last_column = (int) Min((uint64) repl_document_integer(&document->root, "last_column"),
								   MaxHeapAttributeNumber);
	facts->columns_mark = repl_document_text(&document->root, "columns_mark");
	facts->types = repl_document_text(&document->root, "marked_types");
	facts->types_mark = repl_document_optional_text(&document->root, "types_mark");
	pfree(document);
	MemoryContextSwitchTo(caller);
	table->private_facts = facts;
	return facts;
}

List *
repl_pg_leaf_ids(List *feeds)
{
	List *ids = NIL;

	foreach_item (Feed, feed, feeds)
		foreach_item (Leaf, leaf, repl_pg_facts(feed->table)->leaves)
			ids = lappend_oid(ids, leaf->id);
	return ids;
}

static Drift
worse(Drift a, Drift b)
{
	return Max(a, b);
}

static bool
keeps_label(const SourceType *type, const SourceLabel *wanted)
{
	foreach_item (SourceLabel, label, type->labels)
		if (label->id == wanted->id)
			return strcmp(label->name, wanted->name) == 0;
	return false;
}

/* Do the stored values of a type still read as they did? */
static bool
keeps_values(const SourceType *before, const SourceType *after)
{
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (before->kind != after->kind || list_length(before->fields) != list_length(after->fields))
		return false;
	foreach_item (SourceLabel, label, before->labels)
		if (!keeps_label(after, label))
			return false;
	for (int i = 0; i < list_length(before->fields); i++)
	{
		const SourceColumn *old = list_nth(before->fields, i);
		const SourceColumn *new = list_nth(after->fields, i);

		if (old->id != new->id || strcmp(old->name, new->name) != 0 ||
			!keeps_values(old->type, new->type))
			return false;
	}
	return before->base == NULL || keeps_values(before->base, after->base);
}

/*
 * ALTER TYPE ... USING may leave the type as it was, and then shows only as a rewrite and a new
 * pg_attribute row.  VACUUM FULL writes that row too, when it clears a missing value; but it keeps
 * the column's default, which ALTER TYPE makes anew.
 */
static bool
may_be_retyped(const ColumnFacts *before, const ColumnFacts *after)
{
	bool only_cleared = before->has_missing && !after->has_missing &&
						OidIsValid(before->default_id) && before->default_id == after->default_id;

	return before->stamp != after->stamp && !only_cleared;
}

static Drift
column_drift(SourceTable *before, SourceTable *after, int position, bool rewritten)
{
	SourceColumn *new = &after->columns[position];
	const ColumnFacts *new_facts = &repl_pg_facts(after)->columns[position];
	int old_position = repl_description_position(before, new->id);

	if (old_position < 0)
	{
		bool filled = rewritten || new_facts->has_missing || OidIsValid(new_facts->default_id);

		return filled || repl_description_has(before, new->name) ? DRIFT_ROWS : DRIFT_LAYOUT;
	}

	const SourceColumn *old = &before->columns[old_position];
	const ColumnFacts *old_facts = &repl_pg_facts(before)->columns[old_position];

	new->is_rewritten = old_facts->type != new_facts->type || old->typmod != new->typmod ||
						old_facts->collation != new_facts->collation ||
						!repl_text_equal(old_facts->generation, new_facts->generation) ||
						!keeps_values(old->type, new->type) ||
						(rewritten && may_be_retyped(old_facts, new_facts));
	if (new->is_rewritten)
		return DRIFT_ROWS;
	if (strcmp(old->name, new->name) != 0)
		return repl_description_has(before, new->name) ? DRIFT_ROWS : DRIFT_LAYOUT;
	return old->not_null != new->not_null ? DRIFT_LAYOUT : DRIFT_NONE;
}

static Drift
leaves_drift(const TableFacts *before, const TableFacts *after, bool *rewritten)
{
	Drift drift = DRIFT_NONE;

	if (list_length(before->leaves) != list_length(after->leaves))
		return DRIFT_ROWS;
	for (int i = 0; i < list_length(before->leaves); i++)
	{
		const Leaf *old = list_nth(before->leaves, i);
		const Leaf *new = list_nth(after->leaves, i);

		if (old->id != new->id)
			return DRIFT_ROWS;
		if (strcmp(old->name, new->name) != 0)
			drift = DRIFT_LAYOUT;
		*rewritten |= old->filenode != new->filenode;
	}
	return drift;
}

static bool
same_key(const SourceTable *before, const SourceTable *after)
{
	if (list_length(before->key) != list_length(after->key) ||
		before->key_is_exact != after->key_is_exact)
		return false;
	for (int i = 0; i < list_length(before->key); i++)
		if (before->columns[list_nth_int(before->key, i)].id !=
			after->columns[list_nth_int(after->key, i)].id)
			return false;
	return true;
}

Drift
repl_pg_drift(Source *source, SourceTable *before, SourceTable *after)
{
	const TableFacts *old = repl_pg_facts(before);
	const TableFacts *new = repl_pg_facts(after);
	bool rewritten = false;

	if (old->id != new->id)
		return DRIFT_ROWS;

	Drift drift = leaves_drift(old, new, &rewritten);

	if (!same_key(before, after))
		drift = DRIFT_ROWS;
	for (int i = 0; i < after->ncolumns; i++)
	{
		drift = worse(drift, column_drift(before, after, i, rewritten));
		/*
		 * A new type may stamp all later columns too.  Without capture, new rows come with the
		 * reconcile, and only those columns tell them from changed ones.
		 */
		rewritten &= !after->columns[i].is_rewritten || source->config.capture != CAPTURE_NONE;
	}
	if (before->ncolumns != after->ncolumns || strcmp(old->name, new->name) != 0 ||
		!repl_text_equal(old->types_mark, new->types_mark))
		drift = worse(drift, DRIFT_LAYOUT);
	return drift;
}
