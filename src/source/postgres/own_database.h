/*
 * own_database.h
 *	  This database as a source.
 */
#ifndef REPL_OWN_DATABASE_H
#define REPL_OWN_DATABASE_H

#include "source/source.h"

/* What a foreign server and a user mapping would have to say in order to lead here. */
extern ForeignServer *repl_pg_own_server(void);
extern List *repl_pg_own_mapping(Oid user);

extern Source *repl_pg_own_source_connect(const SourceConfig *config, const ForeignServer *server);

#endif /* REPL_OWN_DATABASE_H */
