/*
 * text.c
 *	  Strings and lists of them.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "support/support.h"

bool
repl_text_equal(const char *a, const char *b)
{
	return a == NULL || b == NULL ? a == b : strcmp(a, b) == 0;
}

int
repl_text_position(const List *texts, const char *text)
{
	for (int i = 0; i < list_length(texts); i++)
		if (repl_text_equal(list_nth(texts, i), text))
			return i;
	return -1;
}

char *
repl_text_join(const List *texts, const char *separator, bool quote)
{
	StringInfoData joined;

	initStringInfo(&joined);
	for (int i = 0; i < list_length(texts); i++)
	{
		const char *text = list_nth(texts, i);

		if (i > 0)
			appendStringInfoString(&joined, separator);
		appendStringInfoString(&joined, quote ? quote_identifier(text) : text);
	}
	return joined.data;
}

int
repl_choice(const char *name, const char *value, const char *const *choices)
{
	List *valid = NIL;

	for (int i = 0; choices[i] != NULL; i++)
	{
		if (pg_strcasecmp(value, choices[i]) == 0)
			return i;
		valid = lappend(valid, quote_literal_cstr(choices[i]));
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("\"%s\" is not a valid %s", value, name),
			errhint("Use one of %s.", repl_text_join(valid, ", ", false)));
}

char *
repl_text_quote(const char *text, char mark)
{
	StringInfoData quoted;

	initStringInfo(&quoted);
	appendStringInfoChar(&quoted, mark);
	for (const char *at = text; *at != '\0'; at++)
	{
		if (*at == mark)
			appendStringInfoChar(&quoted, mark);
		appendStringInfoChar(&quoted, *at);
	}
	appendStringInfoChar(&quoted, mark);
	return quoted.data;
}

uint64
repl_text_hash(const char *text, uint64 seed)
{
	return hash_bytes_extended((const unsigned char *) text, (int) strlen(text), seed);
}

void
repl_text_set(StringInfo buffer, const char *text)
{
	resetStringInfo(buffer);
	appendStringInfoString(buffer, text);
}

char *
repl_value_text(Oid type, Datum value)
{
	Oid output;
	bool is_varlena;

	getTypeOutputInfo(type, &output, &is_varlena);
	return OidOutputFunctionCall(output, value);
}

char *
repl_text_copy(MemoryContext context, const char *text)
{
	return text == NULL ? NULL : MemoryContextStrdup(context, text);
}

List *
repl_name_parts(const char *name)
{
	List *parts;

	return SplitIdentifierString(pstrdup(name), '.', &parts) ? parts : NIL;
}

List *
repl_text_elements(Datum array, const char *what)
{
	ArrayIterator iterator = array_create_iterator(DatumGetArrayTypeP(array), 0, NULL);
	List *texts = NIL;
	Datum element;
	bool isnull;

	while (array_iterate(iterator, &element, &isnull))
	{
		if (isnull)
			ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("%s must not contain a null", what),
					errhint("Put a name that reads as NULL in double quotes."));
		texts = lappend(texts, TextDatumGetCString(element));
	}
	return texts;
}

char *
repl_name_parse(const char *name, const char *what)
{
	List *parts = repl_name_parts(name);

	if (list_length(parts) != 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("\"%s\" is not a valid %s", name, what),
				errhint("Give one name, in double quotes if it has capitals, dots or blanks."));
	return linitial(parts);
}
