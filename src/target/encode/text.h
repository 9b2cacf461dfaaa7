/*
 * text.h
 *	  Values in PostgreSQL's text form and in UTF-8, with short cuts for the common types.
 */
#ifndef REPL_ENCODE_TEXT_H
#define REPL_ENCODE_TEXT_H

#include "fmgr.h"
#include "lib/stringinfo.h"
#include "utils/datetime.h"

/* Not terminated. */
typedef struct Utf8
{
	const char *data;
	int length;
} Utf8;

/* Prints values of one type. */
typedef struct Printer
{
	Oid type;
	FmgrInfo output;
	char scratch[MAXDATELEN + 1];
} Printer;

extern void repl_printer_init(Printer *printer, Oid type);
/* The result lies in the value, in the printer until its next use, or in the current context. */
extern Utf8 repl_print(Printer *printer, Datum value);

/* From the database's encoding. */
extern Utf8 repl_utf8(const char *text, int length);

/* appendBinaryStringInfo(), without a call while there is room, and without the terminator. */
static inline void
repl_append(StringInfo out, const char *bytes, int length)
{
	if (unlikely(length >= out->maxlen - out->len))
		enlargeStringInfo(out, length);
	memcpy(out->data + out->len, bytes, length);
	out->len += length;
}

#define repl_append_literal(out, literal) repl_append(out, literal, sizeof(literal) - 1)

#endif /* REPL_ENCODE_TEXT_H */
