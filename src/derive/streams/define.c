/*
 * define.c
 *	  Names for new tables, the parsing of users' text, and the lock for changes.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "parser/parser.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "derive/streams/define.h"
#include "support/support.h"

static NewName
name_in(Oid schema, const char *name)
{
	return (NewName){schema, name, quote_qualified_identifier(get_namespace_name(schema), name)};
}

NewName
repl_name_resolve(const RangeVar *name)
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

NewName
repl_name_beside(NewName table, const char *label)
{
	return name_in(table.schema, ChooseRelationName(table.name, NULL, label, table.schema, false));
}

Oid
repl_name_created(NewName name)
{
	return get_relname_relid(name.name, name.schema);
}

RawStmt *
repl_parse_one(const char *text, NodeTag kind)
{
	ErrorContextCallback frame = {error_context_stack, repl_error_point_into, (void *) text};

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
