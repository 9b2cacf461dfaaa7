/*
 * json.h
 *	  Rows and records as JSON on one line, in UTF-8.
 *
 * Values look as to_json() writes them, with times in UTC, except where that would lose something.
 * A json or jsonb value is a string, or its null could not be told from SQL's.  An array that does
 * not start at 1 is a string too, in PostgreSQL's notation.
 *
 * Writing appends to "out", leaves it terminated, and may leak into the current memory context.
 */
#ifndef REPL_ENCODE_JSON_H
#define REPL_ENCODE_JSON_H

#include "target/encode/text.h"
#include "target/sink.h"

typedef struct JsonPlan JsonPlan;

/* Made once for a layout, which must outlive it, in the current memory context. */
extern JsonPlan *repl_json_plan(const Layout *layout);

/* An object of the row's columns and the record's three fields. */
extern void repl_json_write_record(JsonPlan *plan, const Record *record, StringInfo out);
/* An array of the same, without the names. */
extern void repl_json_write_record_values(JsonPlan *plan, const Record *record, StringInfo out);
/* An object of the row's columns. */
extern void repl_json_write_row(JsonPlan *plan, const Row *row, StringInfo out);
/* An object of the key's columns. */
extern void repl_json_write_key(JsonPlan *plan, const Row *row, StringInfo out);

/*
 * Pieces, for other shapes.
 */

extern void repl_json_write_value(JsonPlan *plan, const Row *row, int column, StringInfo out);
/* The three fields as members, without commas or braces around them. */
extern void repl_json_write_fields(JsonPlan *plan, const Record *record, StringInfo out);
extern void repl_json_write_string(Utf8 text, StringInfo out);

#endif /* REPL_ENCODE_JSON_H */
