/*
 * compat.h
 *	  Lets code that is written for the newest PostgreSQL build for the older ones.
 *
 * No other file tests the server's version.  Where a function has gained an argument, a macro of
 * the same name drops it, so such an argument must ask for what the older servers always did.
 * The headers that declare those functions come first, before the macros would garble them.
 */
#ifndef REPL_COMPAT_H
#define REPL_COMPAT_H

#if PG_VERSION_NUM < 150000
#error "replication needs PostgreSQL 15 or later"
#endif

#include <inttypes.h>

#include "access/attmap.h"
#include "access/nbtree.h"
#include "access/tableam.h"
#include "commands/defrem.h"
#include "commands/trigger.h"
#include "common/jsonapi.h"
#include "executor/executor.h"
#include "executor/nodeModifyTable.h"
#include "miscadmin.h"
#include "parser/parse_relation.h"
#include "storage/proc.h"
#include "utils/rel.h"
#include "utils/sortsupport.h"
#include "utils/tuplesort.h"

/*
 * New in 18
 */

#if PG_VERSION_NUM >= 180000
/* What the columns of a range table entry stand for, if it is not something that is scanned. */
#define repl_entry_expressions(entry)                                                              \
	((entry)->rtekind == RTE_GROUP ? (entry)->groupexprs : (entry)->joinaliasvars)
#define REPL_RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 count
#define REPL_RUN_ARGUMENTS query, direction, count
#else
#define repl_entry_expressions(entry) ((entry)->joinaliasvars)
#define REPL_RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 count, bool once
#define REPL_RUN_ARGUMENTS query, direction, count, once
#define ExecInitGenerated ExecInitStoredGenerated
#define ExecutorRun(query, direction, count) ExecutorRun(query, direction, count, true)
#define PrepareSortSupportFromIndexRel(index, reverse, support)                                    \
	PrepareSortSupportFromIndexRel(                                                                \
		index, (reverse) ? BTGreaterStrategyNumber : BTLessStrategyNumber, support)
#define index_beginscan(table, index, snapshot, instrument, nkeys, norderbys)                      \
	index_beginscan(table, index, snapshot, nkeys, norderbys)
#define flatten_group_exprs(root, query, node) (node)
#define populate_compact_attribute(descriptor, position) ((void) 0)

static inline Size
repl_btree_largest_item(void)
{
	PageHeaderData header = {.pd_pagesize_version = BLCKSZ};

	return BTMaxItemSize((Page) &header);
}
#undef BTMaxItemSize
#define BTMaxItemSize repl_btree_largest_item()
#endif

/*
 * New in 17
 */

#if PG_VERSION_NUM >= 170000
#define HAS_BUILTIN_LOCALES true
#define INFINITE_INTERVALS_SQL "true"
#define repl_alteration_sets_expression(command) ((command)->subtype == AT_SetExpression)
#define repl_local_transaction_id() (MyProc->vxid.lxid)
#else
#define HAS_BUILTIN_LOCALES false
#define repl_alteration_sets_expression(command) false
#define INFINITE_INTERVALS_SQL "false"
#define repl_local_transaction_id() (MyProc->lxid)
#define LockHeldByMe(tag, mode, or_stronger) LockHeldByMe(tag, mode)
#define AmBackgroundWorkerProcess() IsBackgroundWorker
#define makeJsonLexContextCstringLen(lexer, json, length, encoding, unescape)                      \
	makeJsonLexContextCstringLen(json, length, encoding, unescape)
#endif

/*
 * New in 16
 */

#if PG_VERSION_NUM >= 160000
#include "varatt.h"

#define repl_index_summarizes(info) ((info)->ii_Summarizing)
#define repl_foreign_scan_user(plan, estate) ((plan)->checkAsUser)
#else
#define repl_index_summarizes(info) false
#define repl_foreign_scan_user(plan, estate)                                                       \
	(exec_rt_fetch((plan)->scan.scanrelid, estate)->checkAsUser)

typedef bool TU_UpdateIndexes;
#define TU_None false
#define TU_All true

/* A range table entry held its own permissions. */
typedef RangeTblEntry RTEPermissionInfo;
#define addRTEPermissionInfo(permissions, entry) (entry)

typedef PGAlignedBlock PGIOAlignedBlock;
#define palloc_aligned(size, alignment, flags) palloc_extended(size, flags)

/* Only for schemas. */
#define object_aclcheck(class, schema, role, mode) pg_namespace_aclcheck(schema, role, mode)
/* Only for databases and foreign servers. */
#define object_ownercheck(class, object, role)                                                     \
	((class) == DatabaseRelationId ? pg_database_ownercheck                                        \
								   : pg_foreign_server_ownercheck)(object, role)
#define rd_locator rd_node
#define DefineIndex(table, statement, index, parent, constraint, total_parts, ...)                 \
	DefineIndex(table, statement, index, parent, constraint, __VA_ARGS__)
#define build_attrmap_by_name(from, to, missing_ok) build_attrmap_by_name(from, to)
#define build_attrmap_by_name_if_req(from, to, missing_ok) build_attrmap_by_name_if_req(from, to)
#define tuplesort_getdatum(sort, forward, copy, ...) tuplesort_getdatum(sort, forward, __VA_ARGS__)
#endif

/*
 * Changed more than once
 */

#if PG_VERSION_NUM < 160000
#define _bt_search(index, table, key, buffer, access) _bt_search(index, key, buffer, access, NULL)
#elif PG_VERSION_NUM < 170000
#define _bt_search(...) _bt_search(__VA_ARGS__, NULL)
#endif

#if PG_VERSION_NUM < 160000
#define ExecBRDeleteTriggers(estate, epq, info, tid, old, slot, result, failure, is_merge)         \
	ExecBRDeleteTriggers(estate, epq, info, tid, old, slot)
#define ExecBRUpdateTriggers(estate, epq, info, tid, old, slot, result, failure, is_merge)         \
	ExecBRUpdateTriggers(estate, epq, info, tid, old, slot, failure)
#elif PG_VERSION_NUM < 180000
#define ExecBRDeleteTriggers(estate, epq, info, tid, old, slot, result, failure, is_merge)         \
	ExecBRDeleteTriggers(estate, epq, info, tid, old, slot, result, failure)
#define ExecBRUpdateTriggers(estate, epq, info, tid, old, slot, result, failure, is_merge)         \
	ExecBRUpdateTriggers(estate, epq, info, tid, old, slot, result, failure)
#endif

/* Only for files that have included the planner's header, which takes many common names. */
#if defined(PATHNODE_H) && PG_VERSION_NUM < 170000
#define create_foreignscan_path(root, relation, target, rows, disabled, startup, total, keys,      \
								outer, outer_path, conditions, private)                            \
	create_foreignscan_path(root, relation, target, rows, startup, total, keys, outer, outer_path, \
							private)
#elif defined(PATHNODE_H) && PG_VERSION_NUM < 180000
#define create_foreignscan_path(root, relation, target, rows, disabled, ...)                       \
	create_foreignscan_path(root, relation, target, rows, __VA_ARGS__)
#endif

#endif /* REPL_COMPAT_H */
