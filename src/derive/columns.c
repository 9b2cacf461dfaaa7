/*
 * columns.c
 *	  Finds the values of virtual generated columns, and the domains that forbid null.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "derive/columns.h"
#include "support/support.h"

bool
repl_column_is_virtual(Oid table, AttrNumber column)
{
	char generated = get_attgenerated(table, column);

	return generated != '\0' && generated != ATTRIBUTE_GENERATED_STORED;
}

Expr *
repl_column_value(Relation table, AttrNumber column)
{
	Form_pg_attribute form = TupleDescAttr(RelationGetDescr(table), column - 1);

	if (!repl_column_is_virtual(RelationGetRelid(table), column))
		return (Expr *) makeVar(1, column, form->atttypid, form->atttypmod, form->attcollation, 0);

	Node *value = build_column_default(table, column);

	if (!OidIsValid(form->attcollation) || exprCollation(value) == form->attcollation)
		return (Expr *) value;

	CollateExpr *collated = makeNode(CollateExpr);

	collated->arg = (Expr *) value;
	collated->collOid = form->attcollation;
	collated->location = -1;
	return (Expr *) collated;
}

static void
cast_null(void *type)
{
	domain_check((Datum) 0, true, *(Oid *) type, NULL, NULL);
}

bool
repl_type_forbids_null(Oid type)
{
	return get_typtype(type) == TYPTYPE_DOMAIN && repl_rehearse(cast_null, &type) != NULL;
}

Oid
repl_type_allowing_null(Oid type, int32 *typmod)
{
	Oid element = get_element_type(type);

	if (repl_type_forbids_null(type))
		return getBaseTypeAndTypmod(type, typmod);
	/* There are no arrays of arrays. */
	if (!OidIsValid(element) || !repl_type_forbids_null(element) || type_is_array_domain(element))
		return type;
	return get_array_type(getBaseTypeAndTypmod(element, typmod));
}
