/*
 * settings.c
 *	  Reads the settings that users gave, and refuses those that are not valid.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

#include "catalog/query.h"

/* In the order of their enums. */
const char *const repl_capture_names[] = {"auto",	   "log",		   "trigger", "compare",
										  "watermark", "change_table", NULL};
const char *const repl_load_type_names[] = {"initial_and_delta", "initial_only", "delta_only",
											NULL};
const char *const repl_write_mode_names[] = {"mirror", "soft_delete", "append", "history", NULL};
const char *const repl_phase_names[] = {"pending", "syncing",	"joining", "replicating",
										"held",	   "completed", "gone",	   NULL};

Jsonb *
repl_settings_parse(const char *settings)
{
	return DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(settings)));
}

char *
repl_setting_text(Jsonb *settings, const char *name)
{
	JsonbValue value;

	if (getKeyJsonValueFromContainer(&settings->root, name, (int) strlen(name), &value) == NULL)
		return NULL;
	return pnstrdup(value.val.string.val, value.val.string.len);
}

List *
repl_setting_list(Jsonb *settings, const char *name)
{
	char *text = repl_setting_text(settings, name);

	if (text == NULL)
		return NIL;
	return repl_text_elements(OidInputFunctionCall(F_ARRAY_IN, text, TEXTOID, -1), name);
}

int64
repl_setting_number(Jsonb *settings, const char *name, int64 most)
{
	char *text = repl_setting_text(settings, name);
	int64 number = repl_to_number(text);

	if (text != NULL && (number < 1 || number > most))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s is out of range for %s", text, name),
				errhint("Give a number from 1 to " INT64_FORMAT ", or leave it out.", most));
	return number;
}

int
repl_setting_choice(Jsonb *settings, const char *name, const char *const *choices, int fallback)
{
	char *value = repl_setting_text(settings, name);

	return value == NULL ? fallback : repl_choice(name, value, choices);
}
