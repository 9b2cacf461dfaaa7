/*
 * indexes.c
 *	  Gives inputs and states the indexes by which a changed row finds its partners and its group.
 *
 * An index of ours must never refuse a row, so a B-tree is only for values of a bounded size.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/index.h"
#include "catalog/pg_am.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "derive/columns.h"
#include "derive/tables/derivation.h"

#define MAX_KEY_BYTES 2000
#define MAX_KEY_COLUMNS 8

typedef struct Indexer
{
	const Tree *tree;
	int id;
	int created;
	List *relied_on; /* of char * */
} Indexer;

static bool
is_ours(const char *index)
{
	return strncmp(index, DERIVED_PREFIX, strlen(DERIVED_PREFIX)) == 0;
}

/* Does it start with all the attributes, or with enough of them to find a single row? */
static bool
serves(Relation index, const List *attributes)
{
	const FormData_pg_index *form = index->rd_index;
	Oid method = index->rd_rel->relam;
	int leading = 0;

	if (!form->indisvalid || RelationGetIndexPredicate(index) != NIL ||
		(method != BTREE_AM_OID && method != HASH_AM_OID && method != SPGIST_AM_OID))
		return false;
	while (leading < form->indnkeyatts && list_member_int(attributes, form->indkey.values[leading]))
		leading++;
	return leading >= list_length(attributes) ||
		   (form->indisunique && leading == form->indnkeyatts);
}

static bool
find_index(Indexer *indexer, Relation table, const List *attributes)
{
	List *indexes = RelationGetIndexList(table);
	bool found = false;

	for (int i = 0; i < list_length(indexes) && !found; i++)
	{
		Relation index = index_open(list_nth_oid(indexes, i), AccessShareLock);

		found = serves(index, attributes);
		if (found && is_ours(RelationGetRelationName(index)))
			indexer->relied_on =
				lappend(indexer->relied_on, pstrdup(RelationGetRelationName(index)));
		index_close(index, AccessShareLock);
	}
	return found;
}

static bool
may_index(Oid relation)
{
	Oid schema = get_rel_namespace(relation);

	return has_privs_of_role(GetUserId(), repl_relation_owner(relation)) &&
		   (schema == repl_own_schema() ||
			object_aclcheck(NamespaceRelationId, schema, GetUserId(), ACL_CREATE) == ACLCHECK_OK);
}

static void
ensure_index(Indexer *indexer, Oid relation, const char *method, const List *attributes)
{
	Relation table = table_open(relation, AccessShareLock);
	bool exists = attributes == NIL || find_index(indexer, table, attributes);
	List *names = NIL;

	table_close(table, NoLock);
	if (exists)
		return;
	for (int i = 0; i < list_length(attributes); i++)
		names =
			lappend(names, get_attname(relation, (AttrNumber) list_nth_int(attributes, i), false));

	char *definition = psprintf("ON %s USING %s (%s)", repl_relation_name(relation), method,
								repl_text_join(names, ", ", true));

	if (!may_index(relation))
	{
		ereport(
			NOTICE,
			errmsg("some changes will have to read all of table \"%s\"", get_rel_name(relation)),
			errhint("Have its owner run: CREATE INDEX %s", definition));
		return;
	}

	char *name = psprintf(DERIVED_PREFIX "%d_lookup%d", indexer->id, ++indexer->created);
	/* Only a superuser may create in our schema.  An index is built as the table's owner. */
	RoleScope scope = repl_role_enter(
		get_rel_namespace(relation) == repl_own_schema() ? BOOTSTRAP_SUPERUSERID : GetUserId());

	repl_sql_run("CREATE INDEX %s %s", name, definition);
	repl_sql_run("ANALYZE %s (%s)", repl_relation_name(relation),
				 repl_text_join(names, ", ", true));
	repl_role_leave(scope);
	indexer->relied_on = lappend(indexer->relied_on, name);
}

/* The most bytes that a value takes; for a number without a precision, all that anyone uses. */
static int
width_of(Oid type, int32 typmod)
{
	int width = get_typlen(type) > 0 ? get_typlen(type) : type_maximum_size(type, typmod);

	return width > 0			? width
		   : type == NUMERICOID ? MAX_KEY_BYTES / MAX_KEY_COLUMNS
								: MAX_KEY_BYTES + 1;
}

static const char *
method_for_long_values(Oid type, Oid collation)
{
	if ((type == TEXTOID || type == VARCHAROID) && get_collation_isdeterministic(collation))
		return "spgist";
	return OidIsValid(GetDefaultOpClass(type, HASH_AM_OID)) ? "hash" : NULL;
}

static void
index_table(Indexer *indexer, Oid relation, const List *attributes)
{
	Relation table = table_open(relation, AccessShareLock);
	bool exists = attributes == NIL || find_index(indexer, table, attributes);
	List *bounded = NIL;
	int bytes = 0;

	table_close(table, NoLock);
	for (int i = 0; !exists && i < Min(list_length(attributes), MAX_KEY_COLUMNS); i++)
	{
		int attribute = list_nth_int(attributes, i);
		Oid type;
		int32 typmod;
		Oid collation;

		if (repl_column_is_virtual(relation, (AttrNumber) attribute))
			continue;
		get_atttypetypmodcoll(relation, (AttrNumber) attribute, &type, &typmod, &collation);
		type = getBaseTypeAndTypmod(type, &typmod);
		if (bytes + width_of(type, typmod) <= MAX_KEY_BYTES &&
			OidIsValid(GetDefaultOpClass(type, BTREE_AM_OID)))
		{
			bytes += width_of(type, typmod);
			bounded = lappend_int(bounded, attribute);
		}
		else if (method_for_long_values(type, collation) != NULL)
			ensure_index(indexer, relation, method_for_long_values(type, collation),
						 list_make1_int(attribute));
	}
	ensure_index(indexer, relation, "btree", bounded);
}

/* For each of the operator's columns that is among "wanted", the same element of "sources". */
static List *
trace(const Operator *op, const List *wanted, const List *sources)
{
	List *translated = NIL;

	for (int i = 0; i < list_length(sources); i++)
		if (list_member_int(wanted, list_nth_int(op->columns, i)) && list_nth_int(sources, i) != 0)
			translated = list_append_unique_int(translated, list_nth_int(sources, i));
	return translated;
}

static List *
repeated_columns(const List *expressions)
{
	List *columns = NIL;

	foreach_item (Node, expression, expressions)
		columns = lappend_int(columns, repl_expression_as_column(expression));
	return columns;
}

static List *
key_attributes(const Operator *group)
{
	List *attributes = repl_group_key_positions(group);

	for (int i = 0; i < list_length(attributes); i++)
		lfirst_int(list_nth_cell(attributes, i))++;
	return attributes;
}

/* Follows the columns down to the tables that they come from. */
static void
index_columns(Indexer *indexer, const Operator *op, const List *columns)
{
	check_stack_depth();
	if (columns == NIL)
		return;
	if (op->kind == OPERATOR_TABLE)
		index_table(indexer, ((InputTable *) list_nth(indexer->tree->inputs, op->input))->relation,
					trace(op, columns, op->attributes));
	else if (op->kind == OPERATOR_GROUP)
		index_table(indexer, op->grouping->state->relation, trace(op, columns, key_attributes(op)));
	else
		foreach_item (Operator, child, op->children)
			index_columns(indexer, child,
						  op->kind == OPERATOR_JOIN ? columns
						  : op->kind == OPERATOR_UNION
							  ? trace(op, columns, child->columns)
							  : trace(op, columns, repeated_columns(op->expressions)));
}

/* The columns that the condition equates with something that reads other columns. */
static List *
equated_columns(Node *condition)
{
	List *columns = NIL;

	if (is_andclause(condition))
		foreach_item (Node, part, ((BoolExpr *) condition)->args)
			columns = list_concat(columns, equated_columns(part));
	if (!is_opclause(condition) || list_length(repl_expression_columns(condition)) < 2)
		return columns;

	OpExpr *comparison = (OpExpr *) condition;

	return op_mergejoinable(comparison->opno, exprType(linitial(comparison->args)))
			   ? repeated_columns(comparison->args)
			   : NIL;
}

List *
repl_tree_index(const Tree *tree, int id)
{
	Indexer indexer = {.tree = tree, .id = id};

	foreach_item (Operator, op, tree->operators)
	{
		if (op->kind == OPERATOR_JOIN)
			index_columns(&indexer, op, equated_columns(op->condition));
		if (op->kind == OPERATOR_GROUP && op->grouping->rereads)
			index_columns(&indexer, repl_child(op, 0), repeated_columns(op->expressions));
	}
	return indexer.relied_on;
}

/* Whoever drops a derived table need not own the input that another's index is left on. */
void
repl_index_release(const char *name, const List *relations)
{
	for (int i = 0; i < list_length(relations); i++)
	{
		Oid table = list_nth_oid(relations, i);
		Oid index = get_relname_relid(name, get_rel_namespace(table));

		if (!OidIsValid(index) || IndexGetRelation(index, true) != table)
			continue;

		RoleScope scope = repl_role_enter(repl_relation_owner(table));

		repl_sql_run("DROP INDEX %s", repl_relation_name(index));
		repl_role_leave(scope);
	}
}
