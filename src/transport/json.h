/*
 * json.h
 *	  Walks a reply with the server's JSON lexer.  No tree is built, and numbers keep their digits.
 */
#ifndef REPL_TRANSPORT_JSON_H
#define REPL_TRANSPORT_JSON_H

#include "transport/transfer.h"

/* The text of one value within a valid document.  All is zero for a missing one. */
typedef struct Json
{
	char *start;
	int length;
} Json;

typedef struct JsonCursor JsonCursor;

/* Raises an error unless the body is one valid value in UTF-8. */
extern Json repl_json_parse(const Reply *reply);
/* Of text in the database's encoding.  Missing unless it is one valid value. */
extern Json repl_json_read(const char *text);

static inline bool
repl_json_is_object(Json value)
{
	return value.length > 0 && value.start[0] == '{';
}

static inline bool
repl_json_is_array(Json value)
{
	return value.length > 0 && value.start[0] == '[';
}

/* Steps through an array, or an object, for which "name" is set too. */
extern JsonCursor *repl_json_enter(Json container);
extern bool repl_json_next(JsonCursor *cursor, char **name, Json *value);

/* Missing also if "object" is none. */
extern Json repl_json_member(Json object, const char *name);
/* A string's content; NULL for null or a missing value; anything else as it is written. */
extern char *repl_json_text(Json value);

static inline char *
repl_json_member_text(Json object, const char *name)
{
	return repl_json_text(repl_json_member(object, name));
}

#endif /* REPL_TRANSPORT_JSON_H */
