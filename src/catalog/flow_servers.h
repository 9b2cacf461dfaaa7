/*
 * flow_servers.h
 *	  The foreign servers that a role's flows read and write.
 */
#ifndef REPL_CATALOG_FLOW_SERVERS_H
#define REPL_CATALOG_FLOW_SERVERS_H

#include "nodes/pg_list.h"

/*
 * Their names, of the flows that have a table.  To add one, the owner has logged in to the source
 * and shown the right to write the target.
 */
extern List *repl_flow_servers(Oid role);

#endif /* REPL_CATALOG_FLOW_SERVERS_H */
