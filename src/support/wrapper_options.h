/*
 * wrapper_options.h
 *	  Checks and reads the options of a foreign-data wrapper, from a table that describes them.
 *
 * Whatever decides where requests go must be an option of the server, since any role that may use a
 * server can make a user mapping for it.  Secrets must be options of the user mapping, since every
 * role can read those of a server.  No message repeats a value.
 */
#ifndef REPL_WRAPPER_OPTIONS_H
#define REPL_WRAPPER_OPTIONS_H

#include "catalog/pg_attribute.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_foreign_table.h"
#include "catalog/pg_user_mapping.h"
#include "nodes/pg_list.h"
#include "utils/guc.h"

/* A wrapper has an array of these, which ends with a NULL name. */
typedef struct WrapperOption
{
	const char *name;
	Oid catalog;
	bool (*accepts)(const struct WrapperOption *option, const char *value); /* NULL for any text */
	const char *expected; /* ends the hint "Give ..." */
	const char *usual;	  /* the default, or NULL */
	bool required;
	bool names_file; /* of this machine, so setting it takes pg_read_server_files */

	const char *const *choices; /* ends with NULL; case does not matter */
	int unit;					/* of a number: 0, or GUC_UNIT_MS and the like */
	int least;
	int most;
} WrapperOption;

/* An entry is a place and a kind, such as {SERVER_OPTION("format"), CHOICE_OF("csv", "json")}. */
#define SERVER_OPTION(text) .name = text, .catalog = ForeignServerRelationId
#define MAPPING_OPTION(text) .name = text, .catalog = UserMappingRelationId
#define TABLE_OPTION(text) .name = text, .catalog = ForeignTableRelationId
#define COLUMN_OPTION(text) .name = text, .catalog = AttributeRelationId

/* The first argument of each is the default. */
#define FLAG_OF(first) .accepts = repl_option_is_flag, .expected = "true or false", .usual = first
#define CHOICE_OF(first, ...)                                                                      \
	.accepts = repl_option_is_choice, .usual = first, .choices = (const char *const[])             \
	{                                                                                              \
		first, __VA_ARGS__, NULL                                                                   \
	}
#define NUMBER_OF(first, in, from, to, text)                                                       \
	.accepts = repl_option_is_number, .expected = text, .usual = first, .unit = in, .least = from, \
	.most = to

extern bool repl_option_is_flag(const WrapperOption *option, const char *value);
extern bool repl_option_is_choice(const WrapperOption *option, const char *value);
extern bool repl_option_is_number(const WrapperOption *option, const char *value);

/* The DefElems of one object, or of a server and a user mapping together. */
typedef struct WrapperOptions
{
	const WrapperOption *known;
	List *given;
} WrapperOptions;

/* For a validator: raises an error unless the current user may give these to such an object. */
extern void repl_wrapper_options_check(WrapperOptions options, Oid catalog);

/* Was the option given? */
extern bool repl_option_given(WrapperOptions options, const char *name);
/* These fall back on the default.  A choice is spelled as in the table, and counts from 0. */
extern const char *repl_option_text(WrapperOptions options, const char *name);
extern bool repl_option_equals(WrapperOptions options, const char *name, const char *value);
extern int repl_option_choice(WrapperOptions options, const char *name);
extern bool repl_option_flag(WrapperOptions options, const char *name);
extern int repl_option_number(WrapperOptions options, const char *name);

/* A copy of the value of one of these DefElems, which may be those of any wrapper. */
extern const char *repl_option_find(const List *options, const char *name, const char *fallback);
/* The DefElems of the user mapping that applies; NIL if there is none. */
extern List *repl_mapping_options(Oid server, Oid user);

#endif /* REPL_WRAPPER_OPTIONS_H */
