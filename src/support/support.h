/*
 * support.h
 *	  What every stage needs: error classes, pinned settings, and local SQL.
 */
#ifndef REPL_SUPPORT_H
#define REPL_SUPPORT_H

#include "datatype/timestamp.h"
#include "executor/spi.h"
#include "lib/stringinfo.h"
#include "nodes/pg_list.h"
#include "utils/memutils.h"

/* Loops over a List of pointers, declaring "item" as a pointer to "type". */
#define foreach_item(type, item, list)                                                             \
	for (int item##_index = 0, item##_once = 1; item##_once; item##_once = 0)                      \
		for (type * item;                                                                          \
			 item##_index < list_length(list) && (item = list_nth(list, item##_index), true);      \
			 item##_index++)

#define repl_context_create(parent, name)                                                          \
	AllocSetContextCreate(parent, name, ALLOCSET_DEFAULT_SIZES)

/* Capture has a hole: install it anew and reconcile every table. */
#define ERRCODE_REPL_GAP MAKE_SQLSTATE('R', 'P', '0', '0', '1')
/* The source or the target is not the one we knew: touch nothing until a person adopts it. */
#define ERRCODE_REPL_HELD MAKE_SQLSTATE('R', 'P', '0', '0', '2')
/* A table was rewritten or altered under a snapshot: describe it and read it again. */
#define ERRCODE_REPL_RESCAN MAKE_SQLSTATE('R', 'P', '0', '0', '3')

/* clock.c */

extern TimestampTz repl_time_after(int64 milliseconds);
extern bool repl_time_has_passed(TimestampTz since, int milliseconds);

/* errors.c */

/* Might the same work succeed later, with nobody's help? */
extern bool repl_error_is_passing(int sqlerrcode);
/* Is it about one row's values, so that setting the row aside would help? */
extern bool repl_error_is_about_data(int sqlerrcode);

/*
 * Runs "work" in a subtransaction, in the caller's memory context.  Returns NULL, or the error
 * after rolling back.  Cancellation and passing faults are thrown on.
 */
extern ErrorData *repl_attempt(void (*work)(void *arg), void *arg);
/* The same, but rolls back after success too, and throws on only cancellation. */
extern ErrorData *repl_rehearse(void (*work)(void *arg), void *arg);

/* A peer has asked not to be tried again before then.  Holds for all work of this process. */
extern void repl_retry_postpone(TimestampTz until);
extern TimestampTz repl_retry_earliest(void);

/* The message with its detail and context, on one line. */
extern char *repl_error_text(const ErrorData *error);
/*
 * An error context callback: shows a syntax error's place in "text", not in the calling statement.
 */
extern void repl_error_point_into(void *text);
/* Adds a line of context such as "filter of source table public.orders". */
extern int repl_error_name_part(const char *label);
/* Has such a line named the table since the last call?  Then that needs no line of its own. */
extern bool repl_error_take_naming(void);

/* modules.c */

/*
 * Loads replication_NAME.so, which has its own PG_MODULE_MAGIC, and returns one of its PGDLLEXPORT
 * functions.  If it was not built, the error names the Debian "packages" that it needs.
 */
extern void *repl_module_function(const char *name, const char *function, const char *packages);

/* privileges.c */

/* Revokes what others than its owner were granted. */
extern void repl_relation_make_private(Oid relation);

/* relations.c */

extern Oid repl_relation_owner(Oid relation);
/* Qualified and quoted. */
extern char *repl_relation_name(Oid relation);

/* settings.c */

typedef struct Setting
{
	const char *name;
	const char *value;
} Setting;

/* What the text form of a value depends on; both sides use these.  Ends with a NULL name. */
extern const Setting repl_pinned_settings[];

/* Applies the pinned settings until the enclosing role scope, or else the session, ends. */
extern void repl_settings_pin(bool for_session);

typedef struct RoleScope
{
	Oid user;
	int security_context;
	int settings_level;
} RoleScope;

/*
 * Runs as "role" in a security-restricted operation, until repl_role_leave() or an abort.
 * Settings changed in between, by us (GUC_ACTION_SAVE) or by users' code, are undone.
 */
extern RoleScope repl_role_enter(Oid role);
extern void repl_role_leave(RoleScope scope);
extern bool repl_role_exists(Oid role);
extern void repl_setting_override(const char *name, const char *value);
/* The schemas that are searched now, but for the temporary one, as a value of search_path. */
extern char *repl_search_path_text(bool with_implicit);

/* text.c */

/* Equality of strings that may be NULL. */
extern bool repl_text_equal(const char *a, const char *b);
/* Position of "text" in a List of char *, or -1. */
extern int repl_text_position(const List *texts, const char *text);
/* Joins a List of char *; with "quote", as identifiers. */
extern char *repl_text_join(const List *texts, const char *separator, bool quote);
/* The position of a value in "choices", which ends with NULL, or an error that calls it "name". */
extern int repl_choice(const char *name, const char *value, const char *const *choices);
/* Puts "mark" around the text, and doubles it within. */
extern char *repl_text_quote(const char *text, char mark);
extern uint64 repl_text_hash(const char *text, uint64 seed);
extern void repl_text_set(StringInfo buffer, const char *text);
/* By the type's output function, which is looked up each time. */
extern char *repl_value_text(Oid type, Datum value);

/* A copy in "context" of text that may be NULL. */
extern char *repl_text_copy(MemoryContext context, const char *text);
/* The elements of a text[], which messages call "what"; none may be null. */
extern List *repl_text_elements(Datum array, const char *what);
/* The parts of a name in SQL's quoting, or NIL if it is none. */
extern List *repl_name_parts(const char *name);
/* A name of one part, or an error that calls it "what". */
extern char *repl_name_parse(const char *name, const char *what);

/* sql.c */

/* Runs one statement as the current user, and returns the number of rows it processed. */
extern uint64 repl_sql_run(const char *format, ...) pg_attribute_printf(1, 2);
/* Runs a query, and returns its first column as a List of char *, with NULL for nulls. */
extern List *repl_sql_texts(const char *format, ...) pg_attribute_printf(1, 2);

#endif /* REPL_SUPPORT_H */
