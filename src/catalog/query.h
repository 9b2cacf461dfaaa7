/*
 * query.h
 *	  How the catalog's files run their statements.  Arguments and results are text.
 */
#ifndef REPL_CATALOG_QUERY_H
#define REPL_CATALOG_QUERY_H

#include "utils/jsonb.h"

#include "support/support.h"

/* Each row is an array of char *, with NULL for nulls.  "sql" must be a constant. */
#define QUERY(sql, ...)                                                                            \
	repl_query(sql, lengthof(((const char *[]){__VA_ARGS__})), (const char *[]){__VA_ARGS__})
/* The first column of the first row, or NULL. */
#define QUERY_VALUE(sql, ...) repl_query_first(QUERY(sql, __VA_ARGS__))

/* Opens a query with "readers": relation $1, and the views over it or over its column $2. */
#define WITH_READERS                                                                               \
	"WITH RECURSIVE readers (id, attribute) AS (VALUES ($1::oid, $2::int) UNION"                   \
	" SELECT w.ev_class, 0 FROM readers r"                                                         \
	" JOIN pg_depend p ON p.refclassid = 'pg_class'::regclass AND p.refobjid = r.id"               \
	" AND r.attribute IN (0, p.refobjsubid) AND p.classid = 'pg_rewrite'::regclass"                \
	" JOIN pg_rewrite w ON w.oid = p.objid) "

extern List *repl_query(const char *sql, int count, const char **arguments);
extern char *repl_query_first(List *rows);
/* The first column, as a List of int. */
extern List *repl_query_ids(List *rows);
/* For statements that take or give a bytea: the first row is left in "result". */
extern bool repl_query_datums(const char *sql, int count, Oid *types, Datum *arguments,
							  Datum *result);
/* Yields each row's one bytea, as the current user and in a context that is reset after it. */
extern void repl_query_each(const char *sql, int count, Oid *types, Datum *arguments,
							void (*callback)(void *arg, bytea *value), void *arg);

extern char *repl_number(int64 number);
extern char *repl_time(TimestampTz time); /* NULL for 0 */
extern char *repl_texts(List *texts);	  /* of char *, as an array */
extern int64 repl_to_number(const char *text);
extern TimestampTz repl_to_time(const char *text);

static inline const char *
repl_flag(bool flag)
{
	return flag ? "t" : "f";
}

static inline bool
repl_to_flag(const char *text)
{
	return text != NULL && text[0] == 't';
}

/* settings.c */

extern const char *const repl_capture_names[];
extern const char *const repl_load_type_names[];
extern const char *const repl_write_mode_names[];
extern const char *const repl_phase_names[];

extern Jsonb *repl_settings_parse(const char *settings);
extern char *repl_setting_text(Jsonb *settings, const char *name);
extern List *repl_setting_list(Jsonb *settings, const char *name);
extern int64 repl_setting_number(Jsonb *settings, const char *name, int64 most);
/* The position of the value in "choices", which ends with NULL; "fallback" if it is not set. */
extern int repl_setting_choice(Jsonb *settings, const char *name, const char *const *choices,
							   int fallback);

#endif /* REPL_CATALOG_QUERY_H */
