/*
 * json.c
 *	  The parser sees a document once; after that its tokens need no checks.
 */
#include "postgres.h"

#include "common/jsonapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"

#include "compat.h"
#include "transport/words.h"
#include "transport/json.h"
#include "support/support.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

struct JsonCursor
{
	JsonLexContext *lexer; /* on the token before the next member, or on the last of all */
	bool in_object;
};

static JsonLexContext *
new_lexer(Json value, bool unescape)
{
	return makeJsonLexContextCstringLen(NULL, value.start, value.length, GetDatabaseEncoding(),
										unescape);
}

static Json
read_document(const char *text, int *last_line)
{
	text += strspn(text, " \t\r\n");
	Json document = {(char *) text, (int) strlen(text)};
	JsonLexContext *lexer = new_lexer(document, false);
	bool is_valid = pg_parse_json(lexer, &nullSemAction) == JSON_SUCCESS;

	*last_line = lexer->line_number;
	return is_valid ? document : (Json){0};
}

Json
repl_json_read(const char *text)
{
	int line;

	return read_document(text, &line);
}

Json
repl_json_parse(const Reply *reply)
{
	int mark = strncmp(reply->body, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
	int line;
	Json document =
		read_document(pg_any_to_server(reply->body + mark, reply->length - mark, PG_UTF8), &line);

	if (document.length == 0)
		repl_http_malformed("It is not valid JSON, in line %d.", line);
	return document;
}

static JsonTokenType
step(JsonLexContext *lexer)
{
	if (json_lex(lexer) != JSON_SUCCESS)
		repl_http_malformed("It has a string that text cannot hold, such as one with \\u0000.");
	return lexer->token_type;
}

static bool
is_closing(JsonTokenType token)
{
	return token == JSON_TOKEN_OBJECT_END || token == JSON_TOKEN_ARRAY_END;
}

/* Moves from the first token of a value to the one after it. */
static Json
take_value(JsonLexContext *lexer)
{
	const char *start = lexer->token_start;
	int depth = 0;

	do
	{
		JsonTokenType token = lexer->token_type;

		CHECK_FOR_INTERRUPTS();
		depth += token == JSON_TOKEN_OBJECT_START || token == JSON_TOKEN_ARRAY_START;
		depth -= is_closing(token);
		step(lexer);
	} while (depth > 0);
	return (Json){(char *) start, (int) (lexer->prev_token_terminator - start)};
}

JsonCursor *
repl_json_enter(Json container)
{
	JsonCursor *cursor = palloc(sizeof(JsonCursor));

	cursor->lexer = new_lexer(container, false);
	cursor->in_object = step(cursor->lexer) == JSON_TOKEN_OBJECT_START;
	return cursor;
}

bool
repl_json_next(JsonCursor *cursor, char **name, Json *value)
{
	JsonLexContext *lexer = cursor->lexer;

	if (is_closing(lexer->token_type) || is_closing(step(lexer)))
		return false;
	if (cursor->in_object)
	{
		*name = repl_json_text(take_value(lexer));
		step(lexer);
	}
	*value = take_value(lexer);
	return true;
}

Json
repl_json_member(Json object, const char *name)
{
	char *found = NULL;
	Json value;

	if (!repl_json_is_object(object))
		return (Json){0};
	for (JsonCursor *cursor = repl_json_enter(object); repl_json_next(cursor, &found, &value);)
	{
		if (repl_text_equal(found, name))
			return value;
		pfree(found);
	}
	return (Json){0};
}

char *
repl_json_text(Json value)
{
	if (value.length == 0 || value.start[0] == 'n')
		return NULL;
	if (value.start[0] != '"')
		return pnstrdup(value.start, value.length);
	if (memchr(value.start, '\\', value.length) == NULL)
		return pnstrdup(value.start + 1, value.length - 2);

	JsonLexContext *lexer = new_lexer(value, true);

	step(lexer);

	/* The lexer's buffer is large even for a short string. */
	char *text = pstrdup(lexer->strval->data);

	pfree(lexer->strval->data);
	pfree(lexer->strval);
	pfree(lexer);
	return text;
}
