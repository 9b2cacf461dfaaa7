/*
 * json_edits.c
 *	  Makes the new value of a JSON column from the old one and the edits of a partial update.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"

#include "source/mysql/binlog/stream.h"

/* NULL if jsonb cannot hold it. */
static Jsonb *
parse_json(const MysqlColumn *column, const char *text)
{
	Cell cell = repl_mysql_string_cell(column, repl_text_cell(text));
	char *json = pnstrdup(cell.data, cell.length);

	if ((!column->converts && strstr(json, "\\u0000") != NULL) ||
		!pg_verify_mbstr(PG_UTF8, json, cell.length, true))
		return NULL;
	return DatumGetJsonbP(
		DirectFunctionCall1(jsonb_in, CStringGetDatum(repl_mysql_to_local(json))));
}

static bool
is_key(const char *step)
{
	return step[0] == '"';
}

/* Of text; NULL if jsonb cannot hold one of the keys. */
static Datum *
path_of(const MysqlColumn *column, const JsonEdit *edit)
{
	Datum *path = palloc(edit->nsteps * sizeof(Datum));

	for (int i = 0; i < edit->nsteps; i++)
	{
		Jsonb *key = is_key(edit->steps[i]) ? parse_json(column, edit->steps[i]) : NULL;
		JsonbValue value;

		if (!is_key(edit->steps[i]))
			path[i] = CStringGetTextDatum(edit->steps[i]);
		else if (key != NULL && JsonbExtractScalar(&key->root, &value))
			path[i] = PointerGetDatum(
				cstring_to_text_with_len(value.val.string.val, value.val.string.len));
		else
			return NULL;
	}
	return path;
}

/* The source also lets an index stand for a value that is no array, which jsonb does not. */
static bool
has_place(Jsonb *document, const JsonEdit *edit, Datum *path)
{
	bool is_missing;
	Datum found = jsonb_get_element(document, path, edit->nsteps - 1, &is_missing, false);

	if (is_missing)
		return false;

	Jsonb *parent = DatumGetJsonbP(found);

	if (JB_ROOT_IS_SCALAR(parent) ||
		JB_ROOT_IS_OBJECT(parent) != is_key(edit->steps[edit->nsteps - 1]))
		return false;
	jsonb_get_element(document, path, edit->nsteps, &is_missing, false);
	return edit->operation == JSON_INSERT ? is_missing || JB_ROOT_IS_ARRAY(parent) : !is_missing;
}

static Jsonb *
apply_edit(const MysqlColumn *column, Jsonb *document, const JsonEdit *edit)
{
	Jsonb *value = edit->operation == JSON_REMOVE ? document : parse_json(column, edit->value);
	Datum *steps = path_of(column, edit);

	if (value == NULL || steps == NULL || edit->nsteps == 0 || !has_place(document, edit, steps))
		return NULL;

	Datum path = PointerGetDatum(construct_array(steps, edit->nsteps, TEXTOID, -1, false, 'i'));

	if (edit->operation == JSON_REMOVE)
		return DatumGetJsonbP(
			DirectFunctionCall2(jsonb_delete_path, JsonbPGetDatum(document), path));
	return DatumGetJsonbP(DirectFunctionCall4(
		edit->operation == JSON_INSERT ? jsonb_insert : jsonb_set, JsonbPGetDatum(document), path,
		JsonbPGetDatum(value), BoolGetDatum(false)));
}

bool
repl_binlog_edit_json(const MysqlColumn *column, Cell old, LoggedValue logged, Cell *cell)
{
	Wire edits = wire_open(logged.data, logged.length);
	Jsonb *document =
		old.state == CELL_TEXT ? parse_json(column, pnstrdup(old.data, old.length)) : NULL;
	JsonEdit edit;

	while (document != NULL && edits.left > 0)
		document =
			repl_binlog_parse_json_edit(&edits, &edit) ? apply_edit(column, document, &edit) : NULL;
	if (document == NULL)
		return false;

	char *text = repl_mysql_from_local(JsonbToCString(NULL, &document->root, VARSIZE(document)));

	*cell = repl_text_cell(text);
	return true;
}
