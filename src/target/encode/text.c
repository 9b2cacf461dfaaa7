/*
 * text.c
 *	  Prints values as their output functions do under the pinned settings.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "common/shortest_dec.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "target/encode/text.h"

void
repl_printer_init(Printer *printer, Oid type)
{
	Oid function;
	bool is_varlena;

	printer->type = type;
	getTypeOutputInfo(type, &function, &is_varlena);
	fmgr_info(function, &printer->output);
}

Utf8
repl_utf8(const char *text, int length)
{
	if (likely(GetDatabaseEncoding() == PG_UTF8))
		return (Utf8){text, length};

	const char *converted = pg_server_to_any(text, length, PG_UTF8);

	return (Utf8){converted, converted == text ? length : (int) strlen(converted)};
}

Utf8
repl_print(Printer *printer, Datum value)
{
	char *scratch = printer->scratch;

	switch (printer->type)
	{
		case BOOLOID:
			return (Utf8){DatumGetBool(value) ? "t" : "f", 1};
		case INT2OID:
			return (Utf8){scratch, pg_itoa(DatumGetInt16(value), scratch)};
		case INT4OID:
			return (Utf8){scratch, pg_ltoa(DatumGetInt32(value), scratch)};
		case INT8OID:
			return (Utf8){scratch, pg_lltoa(DatumGetInt64(value), scratch)};
		case FLOAT4OID:
			return (Utf8){scratch, float_to_shortest_decimal_bufn(DatumGetFloat4(value), scratch)};
		case FLOAT8OID:
			return (Utf8){scratch, double_to_shortest_decimal_bufn(DatumGetFloat8(value), scratch)};
		case TEXTOID:
		case VARCHAROID:
		case BPCHAROID:
		case JSONOID:
			return repl_utf8(VARDATA_ANY(DatumGetPointer(value)),
							 (int) VARSIZE_ANY_EXHDR(DatumGetPointer(value)));
		default:
			scratch = OutputFunctionCall(&printer->output, value);
			return repl_utf8(scratch, (int) strlen(scratch));
	}
}
