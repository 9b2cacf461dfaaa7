/*
 * handover.c
 *	  Gives targets their sources' sequences, and spells the defaults and constraints they lack.
 *
 * Of a source's sequence only names and numbers reach a statement that we run.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "target/handover.h"
#include "target/table/ddl/ddl.h"

/* Where a source column's values are stored as they are. */
typedef struct Place
{
	const Heir *heir; /* NULL if nowhere */
	const char *table;
	const char *column; /* quoted */
	bool is_renamed;
	FormData_pg_attribute attribute;
} Place;

static int
compare_heirs(const ListCell *a, const ListCell *b)
{
	return strcmp(((Heir *) lfirst(a))->source->id, ((Heir *) lfirst(b))->source->id);
}

void
repl_heirs_sort(List *heirs)
{
	list_sort(heirs, compare_heirs);
}

static int
compare_with_heir(const void *table, const void *cell)
{
	return strcmp(table, ((Heir *) lfirst((const ListCell *) cell))->source->id);
}

static const Heir *
heir_of(List *heirs, const char *table)
{
	if (heirs == NIL || table == NULL)
		return NULL;

	const ListCell *cell =
		bsearch(table, list_head(heirs), list_length(heirs), sizeof(ListCell), compare_with_heir);

	return cell == NULL ? NULL : lfirst(cell);
}

/* A projection may hold a column twice, and then the one of the same name counts. */
static int
position_of(const Layout *layout, const SourceColumn *column)
{
	int found = repl_layout_find(layout, column->name);

	if (found >= 0 && layout->columns[found].source_id == column->id)
		return found;
	for (int i = 0; i < layout->ncolumns; i++)
		if (layout->columns[i].source_id == column->id)
			return i;
	return -1;
}

static Place
place_of(List *heirs, ColumnId reference)
{
	const Heir *heir = heir_of(heirs, reference.table);
	int there = heir == NULL ? -1 : repl_description_position(heir->source, reference.column);
	int here = there < 0 ? -1 : position_of(heir->target->layout, &heir->source->columns[there]);

	if (here < 0)
		return (Place){0};

	const Target *target = heir->target;
	const char *name = target->layout->columns[here].name;
	HeapTuple tuple = SearchSysCacheCopyAttNum(target->relation, repl_ddl_fed_column(target, here));
	Place place = {heir, repl_ddl_table_name(target->relation), quote_identifier(name),
				   .is_renamed = strcmp(name, heir->source->columns[there].name) != 0};

	memcpy(&place.attribute, GETSTRUCT(tuple), ATTRIBUTE_FIXED_PART_SIZE);
	return place;
}

bool
repl_target_is_replica(const Target *target)
{
	return target->mode == WRITE_MIRROR && target->origin == NULL && !target->is_foreign;
}

static bool
fills_itself(const Place *place)
{
	return place->attribute.atthasdef || place->attribute.attidentity;
}

char *
repl_ddl_sequences_sql(const char *table, const char *column)
{
	return psprintf(
		"SELECT seqrelid::regclass FROM pg_sequence WHERE seqrelid = ANY (ARRAY("
		" SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refclassid = classid"
		"   AND refobjid = %s AND refobjsubid = %s"
		" UNION ALL SELECT d.refobjid FROM pg_attrdef f JOIN pg_depend d ON d.objid = f.oid"
		"   AND (d.classid, d.refclassid) = ('pg_attrdef'::regclass, 'pg_class'::regclass)"
		" WHERE f.adrelid = %s AND f.adnum = %s))",
		table, column, table, column);
}

/* Their quoted names. */
static List *
sequences_of(const Place *place)
{
	return repl_sql_texts("%s", repl_ddl_sequences_sql(psprintf("%u", place->attribute.attrelid),
													   psprintf("%d", place->attribute.attnum)));
}

char *
repl_ddl_advance_sql(const char *name, const SourceSequence *sequence, bool is_new)
{
	const char *called = sequence->is_called ? "true" : "false";
	const char *theirs = quote_qualified_identifier(sequence->name.schema, sequence->name.name);

	if (!sequence->is_readable)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("cannot read the position of sequence %s on the source", theirs),
				errhint("There, GRANT SELECT ON SEQUENCE %s to the user of the mapping.", theirs));
	return psprintf("SELECT setval(%s, '" INT64_FORMAT "', %s) FROM %s WHERE %s"
					" OR (sign(" INT64_FORMAT "::numeric - last_value) * %d, %s) > (0, is_called)",
					quote_literal_cstr(name), sequence->last_value, called, name,
					is_new ? "true" : "false", sequence->last_value,
					sequence->increment < 0 ? -1 : 1, called);
}

/* A new sequence takes the source's position even if that lies before its start. */
static void
advance(const char *local, const SourceSequence *sequence, bool is_new)
{
	repl_ddl_run(repl_ddl_advance_sql(local, sequence, is_new), 0,
				 psprintf("The flow's owner must be able to set %s past the source's %s.", local,
						  quote_qualified_identifier(sequence->name.schema, sequence->name.name)));
}

static char *
options_of(const SourceSequence *sequence)
{
	return psprintf("INCREMENT " INT64_FORMAT " MINVALUE " INT64_FORMAT " MAXVALUE " INT64_FORMAT
					" START " INT64_FORMAT " CACHE " INT64_FORMAT " %s",
					sequence->increment, sequence->least, sequence->most, sequence->start,
					sequence->cache, sequence->cycles ? "CYCLE" : "NO CYCLE");
}

static void
add_identity(const Place *place, const SourceSequence *sequence, char identity)
{
	repl_sql_run("ALTER TABLE %s ALTER %s SET NOT NULL", place->table, place->column);
	repl_sql_run("ALTER TABLE %s ALTER %s ADD GENERATED %s AS IDENTITY (%s)", place->table,
				 place->column, identity == ATTRIBUTE_IDENTITY_ALWAYS ? "ALWAYS" : "BY DEFAULT",
				 options_of(sequence));
	advance(linitial(sequences_of(place)), sequence, true);
}

static char *
create_sequence(const SourceSequence *sequence, const char *schema)
{
	Oid home = repl_ddl_prepare_schema(schema);
	const char *name = sequence->name.name;

	if (OidIsValid(get_relname_relid(name, home)))
		name = ChooseRelationName(name, NULL, "seq", home, false);

	char *local = repl_ddl_qualify(schema, name);

	repl_sql_run("CREATE SEQUENCE %s AS int%d %s", local, sequence->bytes, options_of(sequence));
	advance(local, sequence, true);
	return local;
}

static char *
create_owned_sequence(const SourceSequence *sequence, const Place *place)
{
	Oid table = place->attribute.attrelid;
	char *local = create_sequence(sequence, get_namespace_name(get_rel_namespace(table)));
	List *owner = repl_sql_texts("SELECT relowner::regrole FROM pg_class WHERE oid = %u", table);

	repl_sql_run("ALTER SEQUENCE %s OWNER TO %s", local, (char *) linitial(owner));
	repl_sql_run("ALTER SEQUENCE %s OWNED BY %s.%s", local, place->table, place->column);
	return local;
}

/* NULL unless the schema has a sequence of that name which no column owns. */
static char *
find_namesake(const SourceSequence *sequence, const char *schema)
{
	Oid home = get_namespace_oid(schema, true);
	Oid found = OidIsValid(home) ? get_relname_relid(sequence->name.name, home) : InvalidOid;
	Oid table;
	int32 column;

	if (get_rel_relkind(found) != RELKIND_SEQUENCE ||
		sequenceIsOwned(found, DEPENDENCY_AUTO, &table, &column) ||
		sequenceIsOwned(found, DEPENDENCY_INTERNAL, &table, &column))
		return NULL;
	return repl_ddl_table_name(found);
}

/* In a table of the user's own, only a column as bare as those that following DDL adds. */
static bool
needs_sequence(const Place *place)
{
	const Target *target = place->heir->target;
	Oid type = place->attribute.atttypid;

	if (fills_itself(place))
		return false;
	return target->created || (repl_target_is_replica(target) && !place->attribute.attnotnull &&
							   (type == INT2OID || type == INT4OID || type == INT8OID));
}

/* "local" is the sequence that stands for the source's so far, or NULL; so is the result. */
static char *
inherit_use(const Place *place, const SequenceUse *use, const SourceSequence *sequence,
			const char *schema, char *local)
{
	List *present = sequences_of(place);

	foreach_item (char, name, present)
		advance(name, sequence, false);
	if (present != NIL || !needs_sequence(place))
		return local != NULL || present == NIL ? local : linitial(present);
	if (use->identity)
	{
		add_identity(place, sequence, use->identity);
		return linitial(sequences_of(place));
	}
	if (local == NULL)
		local =
			use->owns ? create_owned_sequence(sequence, place) : create_sequence(sequence, schema);
	if (use->is_default)
		repl_sql_run("ALTER TABLE %s ALTER %s SET DEFAULT nextval(%s)", place->table, place->column,
					 quote_literal_cstr(local));
	return local;
}

void
repl_target_inherit_sequence(List *heirs, const SourceSequence *sequence, const char *schema,
							 bool always)
{
	char *local = find_namesake(sequence, schema);

	if (local != NULL)
		advance(local, sequence, false);
	foreach_item (SequenceUse, use, sequence->uses)
	{
		Place place = place_of(heirs, use->by);

		if (place.heir != NULL)
			local = inherit_use(&place, use, sequence, schema, local);
	}
	if (local == NULL && always)
		create_sequence(sequence, schema);
}

bool
repl_target_rule_fits(List *heirs, const SourceRule *rule)
{
	for (int i = 0; i < RULE_TABLES; i++)
		if (rule->tables[i] != NULL && heir_of(heirs, rule->tables[i]) == NULL)
			return false;
	foreach_item (ColumnId, column, rule->columns)
	{
		Place place = place_of(heirs, *column);

		if (place.heir == NULL || place.is_renamed)
			return false;
	}
	return true;
}

static bool
has_unique_index(List *heirs, Oid table, List *references)
{
	List *indexes = repl_ddl_indexes(table);
	List *columns = NIL;

	foreach_item (ColumnId, reference, references)
		columns = lappend_int(columns, place_of(heirs, *reference).attribute.attnum);
	foreach_item (TableIndex, index, indexes)
		if (index->unique && repl_ddl_same_columns(index->columns, columns))
			return true;
	return false;
}

/* A rule is surely missing if no constraint or index at all names one of its columns. */
static bool
all_are_constrained(List *heirs, List *references)
{
	foreach_item (ColumnId, reference, references)
	{
		Place place = place_of(heirs, *reference);

		if (repl_sql_run("SELECT FROM pg_depend WHERE refclassid = 'pg_class'::regclass"
						 " AND refobjid = %u AND refobjsubid = %d"
						 " AND classid IN (refclassid, 'pg_constraint'::regclass)",
						 place.attribute.attrelid, place.attribute.attnum) == 0)
			return false;
	}
	return true;
}

static bool
has_rule(List *heirs, const SourceRule *rule)
{
	if (rule->columns == NIL)
		return false;

	Place first = place_of(heirs, *(ColumnId *) linitial(rule->columns));

	switch (rule->kind)
	{
		case RULE_DEFAULT:
			return fills_itself(&first);
		case RULE_NOT_NULL:
			return first.attribute.attnotnull;
		case RULE_UNIQUE:
			return has_unique_index(heirs, first.attribute.attrelid, rule->columns);
		default:
			return !heir_of(heirs, rule->tables[0])->target->created &&
				   all_are_constrained(heirs, rule->columns);
	}
}

static const char *
make_room(const SourceRule *rule, Oid table)
{
	TableIndex *key = rule->kind == RULE_DEFERRABLE_KEY ? repl_ddl_primary_key(table) : NULL;

	return key == NULL
			   ? ""
			   : psprintf(" DROP CONSTRAINT %s,", quote_identifier(get_rel_name(key->index)));
}

char *
repl_target_rule_sql(List *heirs, const SourceRule *rule)
{
	const char *sql = rule->texts[0];

	if (has_rule(heirs, rule))
		return NULL;
	for (int i = 0; i < RULE_TABLES && rule->tables[i] != NULL; i++)
	{
		Oid table = heir_of(heirs, rule->tables[i])->target->relation;

		sql = psprintf("%s%s%s%s", sql, repl_ddl_table_name(table), make_room(rule, table),
					   rule->texts[i + 1]);
	}
	return psprintf("%s;", sql);
}
