/*
 * passage.c
 *	  Plans how each column travels, encodes rows, and spells the casts at the other end.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "port/pg_bswap.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "target/postgres/passage.h"
#include "target/table/ddl/portable.h"

static bool
is_string(Oid type)
{
	return type == TEXTOID || type == VARCHAROID || type == BPCHAROID || type == JSONOID;
}

static bool
is_plain_datum(Oid type)
{
	switch (type)
	{
		case BOOLOID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case FLOAT4OID:
		case FLOAT8OID:
		case DATEOID:
		case TIMEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
		case OIDOID:
		case MONEYOID:
			return true;
		default:
			return false;
	}
}

/* Can the other side receive whatever we send of this type, and mean the same? */
static bool
agrees_on_binary(const PgSink *sink, Oid type)
{
	switch (type)
	{
		case BYTEAOID:
		case NUMERICOID:
		case UUIDOID:
		case TIMETZOID:
		case INETOID:
		case CIDROID:
		case MACADDROID:
		case BITOID:
		case VARBITOID:
		case POINTOID:
			return true;
		case INTERVALOID:
			return sink->same_major;
		case JSONBOID:
			return !sink->converts;
		default:
			return is_plain_datum(type) || (is_string(type) && !sink->converts);
	}
}

static void
choose_form(const PgSink *sink, Passage *passage)
{
	Oid type = passage->column->type;
	Oid element = get_element_type(type);
	bool is_array = OidIsValid(element) && get_array_type(element) == type;
	Oid function;
	bool is_varlena;

	passage->is_text = is_string(type) || !agrees_on_binary(sink, is_array ? element : type);
	if (is_string(type) || type == BYTEAOID)
		passage->form = WIRE_BYTES;
	else if (is_plain_datum(type) && passage->column->typbyval)
		passage->form = WIRE_DATUM;
	else
	{
		passage->form = passage->is_text ? WIRE_PRINTED : WIRE_SENT;
		if (passage->is_text)
			getTypeOutputInfo(type, &function, &is_varlena);
		else
			getTypeBinaryOutputInfo(type, &function, &is_varlena);
		fmgr_info(function, &passage->function);
	}
}

/* The ids of the types that users see in pg_catalog are the same everywhere. */
static void
judge_fit(Passage *passage)
{
	const RemoteColumn *remote = passage->remote;
	Oid type = passage->column->type;
	bool is_same = remote->base_id == type &&
				   (remote->base_typmod < 0 || remote->base_typmod == passage->column->typmod);
	bool is_unlimited = remote->base_id == TEXTOID && type == VARCHAROID;

	passage->is_exact = is_same || is_unlimited ||
						(remote->holds_labels && (type == TEXTOID || type == TEXTARRAYOID));
	passage->is_direct =
		passage->is_exact && !remote->is_generated &&
		(is_same ? passage->form != WIRE_PRINTED : is_unlimited || remote->is_enum);
}

/* For a type that has come to us as text. */
static bool
has_own_equality(const SourceType *type, const SourceCollation *collation)
{
	for (; type->kind == SOURCE_TYPE_DOMAIN || type->kind == SOURCE_TYPE_ARRAY; type = type->base)
		collation = collation != NULL ? collation : type->base_collation;
	return (collation != NULL && !collation->deterministic) ||
		   (type->kind != SOURCE_TYPE_BUILTIN && type->kind != SOURCE_TYPE_ENUM);
}

static void
judge_equality(Passage *passage, const SourceTable *source)
{
	const LayoutColumn *column = passage->column;
	int position = repl_description_position(source, column->source_id);
	Oid stored = passage->remote->base_id;
	bool is_bytewise =
		type_is_collatable(column->type) && (column->type != BPCHAROID || column->typmod >= 0) &&
		(position < 0 ||
		 !has_own_equality(source->columns[position].type, source->columns[position].collation));
	bool has_one_spelling =
		passage->is_exact || is_string(stored) || is_plain_datum(stored) || stored == UUIDOID;

	passage->is_respellable = passage->is_text && !is_bytewise;
	passage->is_conflated =
		is_bytewise && (!has_one_spelling || passage->remote->loose_collation != NULL);
}

Passage *
repl_passages_plan(const PgSink *sink, const SinkTable *table, const RemoteTable *remote)
{
	const Layout *layout = table->layout;
	Passage *passages = palloc(layout->ncolumns * sizeof(Passage));

	for (int i = 0; i < layout->ncolumns; i++)
	{
		const LayoutColumn *column = &layout->columns[i];

		passages[i] = (Passage){
			.column = column,
			.remote = repl_remote_find_column(remote, column->name),
			.name = repl_remote_quote(column->name),
			.type = repl_ddl_type_name(column->type, -1),
			.is_needed = layout->nkeys > 0 ? repl_layout_is_key(layout, i) : column->comparable,
		};
		choose_form(sink, &passages[i]);
		judge_fit(&passages[i]);
		judge_equality(&passages[i], table->description);
	}
	return passages;
}

/* A length of -1 makes a null. */
static pg_attribute_always_inline void
append_field(StringInfo out, const void *data, int32 length)
{
	uint32 prefix = pg_hton32((uint32) length);
	int size = Max(length, 0);

	if (unlikely(out->maxlen - out->len <= size + (int) sizeof(prefix)))
		enlargeStringInfo(out, size + (int) sizeof(prefix));
	memcpy(out->data + out->len, &prefix, sizeof(prefix));
	memcpy(out->data + out->len + sizeof(prefix), data, size);
	out->len += size + (int) sizeof(prefix);
}

static inline void
append_datum(StringInfo out, Datum value, int16 length)
{
	uint64 bytes = pg_hton64((uint64) value << (64 - 8 * length));

	if (length == sizeof(uint32))
		append_field(out, &bytes, sizeof(uint32));
	else if (length == sizeof(uint64))
		append_field(out, &bytes, sizeof(uint64));
	else
		append_field(out, &bytes, length);
}

static inline void
append_value(Passage *passage, Datum value, StringInfo out)
{
	if (passage->form == WIRE_DATUM)
		append_datum(out, value, passage->column->typlen);
	else if (passage->form == WIRE_PRINTED)
	{
		char *text = OutputFunctionCall(&passage->function, value);

		append_field(out, text, (int32) strlen(text));
		pfree(text);
	}
	else
	{
		struct varlena *bytes = passage->form == WIRE_SENT
									? SendFunctionCall(&passage->function, value)
									: (struct varlena *) DatumGetPointer(value);

		append_field(out, VARDATA_ANY(bytes), (int32) VARSIZE_ANY_EXHDR(bytes));
	}
}

void
repl_passages_encode(Passage *passages, int count, const Row *row, bool only_needed, StringInfo out)
{
	for (int i = 0; i < count; i++)
	{
		bool is_wanted = !only_needed || passages[i].is_needed;

		if (is_wanted && !row->nulls[i])
			append_value(&passages[i], row->values[i], out);
		else
		{
			append_field(out, "", -1);
			passages[i].has_nulls |= is_wanted;
		}
	}
}

/* A stage must take every row, so text that may not convert waits there as bytes. */
const char *
repl_passage_staged_type(const PgSink *sink, const Passage *passage)
{
	return !passage->is_text ? passage->type : sink->converts ? "bytea" : "text";
}

char *
repl_passage_unstage(const PgSink *sink, const Passage *passage, const char *staged)
{
	if (passage->is_text && sink->converts)
		staged = psprintf("convert_from(%s, '%s')", staged, GetDatabaseEncodingName());
	return psprintf("%s::%s", staged, passage->type);
}

/* A cast to text is not always the output function; format() is. */
char *
repl_passage_wire(const Passage *passage, const char *value)
{
	if (!passage->is_text || passage->column->type == TEXTOID)
		return pstrdup(value);
	return psprintf("CASE num_nulls(%s) WHEN 0 THEN format('%%s', %s) END", value, value);
}

char *
repl_passage_stage(const PgSink *sink, const Passage *passage, const char *value)
{
	char *wire = repl_passage_wire(passage, value);

	return passage->is_text && sink->converts
			   ? psprintf("convert_to(%s, '%s')", wire, GetDatabaseEncodingName())
			   : wire;
}

/* These two types show their modifier in their values. */
char *
repl_passage_stored(const Passage *passage)
{
	const LayoutColumn *column = passage->column;
	bool pads = !passage->is_exact && (column->type == NUMERICOID || column->type == BPCHAROID);

	return psprintf("t.%s::%s", passage->name,
					pads ? repl_ddl_type_name(column->type, column->typmod) : passage->type);
}

/* By the type's equality where it has one, so that 1.5 may be stored as 1.50. */
char *
repl_passage_misfit(const Passage *passage, const char *value)
{
	bool has_equality =
		OidIsValid(lookup_type_cache(passage->column->type, TYPECACHE_EQ_OPR)->eq_opr);
	const char *cast = has_equality ? "" : "::text";
	const char *collation = type_is_collatable(passage->column->type) ? " COLLATE \"C\"" : "";

	return psprintf("%s::%s::%s%s IS DISTINCT FROM %s%s%s", value, passage->remote->sized,
					passage->type, cast, value, cast, collation);
}

char *
repl_passages_misread(const Passage *passages, int count, bool only_needed)
{
	List *tests = NIL;

	for (const Passage *passage = passages; passage < passages + count; passage++)
		if (!passage->is_exact && !passage->remote->is_generated && passage->column->comparable &&
			(passage->is_needed || !only_needed))
			tests = lappend(tests,
							psprintf("format('%%s', %s::%s) <> format('%%s', t.%s) COLLATE \"C\"",
									 repl_passage_stored(passage), passage->remote->sized,
									 passage->name));
	return tests == NIL ? NULL : repl_text_join(tests, " OR ", false);
}

/* A domain over an enum has no equality of its own. */
char *
repl_passage_match(const Passage *passage, const char *value)
{
	const char *base = passage->remote->base;

	return psprintf("t.%s::%s %s %s::%s", passage->name, base, passage->remote->equality, value,
					base);
}

char *
repl_passage_identity(const Passage *passage)
{
	return passage->is_conflated ? psprintf("%s COLLATE \"C\"", repl_passage_stored(passage))
								 : psprintf("t.%s", passage->name);
}
