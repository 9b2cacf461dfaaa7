/*
 * follow.c
 *	  Alters a table from the layout it was fed with to the one it will be fed with.
 *
 * No value is lost: columns are added, renamed and cast, never dropped.  The table's columns are
 * tracked by number, since their names change on the way.  With nothing to alter, no lock is taken
 * that a reader or writer would notice.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "parser/parse_coerce.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "derive/streams/flows.h"
#include "derive/tables/derived.h"
#include "target/table/ddl/ddl.h"

/* A column of the new layout. */
typedef struct Succession
{
	const LayoutColumn *column;
	const LayoutColumn *former; /* the same column in the old layout, or NULL */
	AttrNumber stored;			/* where its values are; InvalidAttrNumber if nowhere yet */
} Succession;

typedef struct Migration
{
	const Target *target;
	const Layout *before;
	const char *table;
	Succession *columns;
	List *fed_before; /* of int: per column of "before" its number, or InvalidAttrNumber */
	bool asked;
	bool reconcile;
} Migration;

typedef struct Retyping
{
	const Migration *migration;
	const Succession *next;
	bool is_harmless; /* it alters no value that the source cannot give again */
} Retyping;

static void
match_columns(Migration *migration)
{
	const int *formers = repl_ddl_match_columns(migration->before, migration->target->layout);

	for (int i = 0; i < migration->target->layout->ncolumns; i++)
	{
		if (formers[i] < 0)
			continue;
		migration->columns[i].former = &migration->before->columns[formers[i]];
		migration->columns[i].stored =
			repl_ddl_find_column(migration->target->relation, migration->columns[i].former->name);
	}
}

static bool
is_fed(const Migration *migration, AttrNumber column)
{
	for (int i = 0; i < migration->target->layout->ncolumns; i++)
		if (migration->columns[i].stored == column)
			return true;
	return false;
}

static char *
name_of(const Migration *migration, AttrNumber column)
{
	return get_attname(migration->target->relation, column, false);
}

static void
refuse_if_shared(const Migration *migration, const char *action, const char *remedy)
{
	if (migration->target->origin != NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot %s of shared table %s", action, migration->table),
				errdetail("That would alter the rows of other origins."), errhint("%s", remedy));
}

/* A derived table or a window would go on reading a column that no longer follows the source. */
static void
refuse_if_derived_from(const Migration *migration, AttrNumber column, const char *action)
{
	const char *refused =
		psprintf("%s column \"%s\" of %s", action, name_of(migration, column), migration->table);

	repl_derived_protect(migration->target->relation, column, refused);
	repl_streams_protect(migration->target->relation, column, refused);
}

static void
rename_column(const Migration *migration, AttrNumber column, const char *name)
{
	repl_sql_run("ALTER TABLE %s RENAME COLUMN %s TO %s", migration->table,
				 quote_identifier(name_of(migration, column)), repl_ddl_quote(name));
}

static void
set_column_aside(Migration *migration, AttrNumber column)
{
	const char *name = name_of(migration, column);
	const char *aside = makeObjectName(name, NULL, "old");

	refuse_if_shared(migration, psprintf("replace column \"%s\"", name),
					 "Give the new column another name in a projection, or rename the old one.");
	refuse_if_derived_from(migration, column, "replace");
	for (int n = 2; get_attnum(migration->target->relation, aside) != InvalidAttrNumber ||
					repl_layout_find(migration->target->layout, aside) >= 0;
		 n++)
		aside = makeObjectName(name, NULL, psprintf("old%d", n));

	rename_column(migration, column, aside);
	repl_ddl_tell(migration->target,
				  psprintf("Renamed column \"%s\" of %s to \"%s\", to keep its values.", name,
						   migration->table, aside));
}

/* Counts the different values in the flow's rows, up to "most". */
static int
count_values(const Migration *migration, AttrNumber column, int most)
{
	const char *name = quote_identifier(name_of(migration, column));

	return (int) repl_sql_run(
		"SELECT %s format('%%s', %s) FROM %s AND num_nonnulls(%s) > 0 LIMIT %d",
		most > 1 ? "DISTINCT" : "", name, repl_ddl_own_rows(migration->target), name, most);
}

/* One that was added ahead of the source's migration holds nothing, or just its default. */
static bool
holds_data(const Migration *migration, AttrNumber column)
{
	HeapTuple tuple = SearchSysCacheCopyAttNum(migration->target->relation, column);
	int telling = ((Form_pg_attribute) GETSTRUCT(tuple))->atthasdef ? 2 : 1;

	return count_values(migration, column, telling) == telling;
}

static bool
may_take_over(const Migration *migration, const Succession *next, AttrNumber column)
{
	const Target *target = migration->target;
	bool renamed_by_user = next->former != NULL && next->stored == InvalidAttrNumber;

	if (list_member_int(migration->fed_before, column))
		return false;
	if (renamed_by_user)
		return true;
	if (target->created && target->origin == NULL)
		return false;
	return migration->asked || !holds_data(migration, column);
}

/* Values that the column holds already are not the source's, and a renamed one's are elsewhere. */
static void
take_over_column(Migration *migration, Succession *next, AttrNumber column)
{
	const char *name = next->column->name;

	if (next->stored != InvalidAttrNumber || count_values(migration, column, 1) > 0)
		migration->reconcile = true;
	next->stored = column;
	next->former = NULL;
	repl_ddl_tell(migration->target, psprintf("Now feeding the existing column \"%s\" of %s.", name,
											  migration->table));
}

/* Deals with each column that is not fed, and bears a name that the layout needs. */
static void
claim_names(Migration *migration)
{
	const Target *target = migration->target;

	for (int i = 0; i < target->layout->ncolumns; i++)
	{
		Succession *next = &migration->columns[i];
		AttrNumber holder = repl_ddl_find_column(target->relation, next->column->name);

		if (holder == InvalidAttrNumber || is_fed(migration, holder))
			continue;
		if (!may_take_over(migration, next, holder))
			set_column_aside(migration, holder);
		else
		{
			/* That may leave another column unfed, whose name an earlier one needs. */
			take_over_column(migration, next, holder);
			i = -1;
		}
	}
}

static void
rename_columns(const Migration *migration)
{
	List *renamed = NIL;

	for (int i = 0; i < migration->target->layout->ncolumns; i++)
	{
		Succession *next = &migration->columns[i];

		if (next->stored == InvalidAttrNumber ||
			strcmp(name_of(migration, next->stored), next->column->name) == 0)
			continue;
		refuse_if_shared(migration, psprintf("rename column \"%s\"", next->former->name),
						 psprintf("Keep its name with a projection, or add a column \"%s\".",
								  next->column->name));
		rename_column(migration, next->stored, psprintf(PASSING_NAME, i));
		renamed = lappend(renamed, next);
	}
	foreach_item (Succession, next, renamed)
	{
		rename_column(migration, next->stored, next->column->name);
		repl_ddl_tell(migration->target,
					  psprintf("Renamed column \"%s\" of %s to \"%s\".", next->former->name,
							   migration->table, next->column->name));
	}
}

/* Another flow may be adding the same column to a shared table. */
static void
add_column(const Migration *migration, Succession *next)
{
	const LayoutColumn *column = next->column;

	repl_sql_run("ALTER TABLE %s ADD COLUMN IF NOT EXISTS %s %s", migration->table,
				 repl_ddl_quote(column->name), repl_ddl_column_type(column));
	next->stored = repl_ddl_find_column(migration->target->relation, column->name);
	repl_ddl_tell(migration->target,
				  psprintf("Added column \"%s\" to %s.", column->name, migration->table));
}

/* A fed column is gone.  In a table of their own the user may have renamed it, and must say. */
static void
restore_column(Migration *migration, int position)
{
	if (!migration->target->created)
		repl_ddl_fed_column(migration->target, position);
	add_column(migration, &migration->columns[position]);
	migration->reconcile = true;
}

static bool
same_type(const LayoutColumn *a, const LayoutColumn *b)
{
	return a->type == b->type && a->typmod == b->typmod && a->collation == b->collation;
}

/* A type other than the one we last fed is the user's choice, and stays. */
static bool
needs_new_type(const Migration *migration, const Succession *next)
{
	LayoutColumn stored = {0};

	if (next->former == NULL || same_type(next->former, next->column))
		return false;
	get_atttypetypmodcoll(migration->target->relation, next->stored, &stored.type, &stored.typmod,
						  &stored.collation);
	return stored.type == next->former->type && stored.typmod == next->former->typmod;
}

/* The cast leaves the modifier to the assignment after it, which refuses to cut a string. */
static char *
cast_text(const char *value, Oid from, Oid type)
{
	Oid to = getBaseType(type);
	bool has_cast = can_coerce_type(1, &from, &to, COERCION_EXPLICIT);

	return psprintf("%s%s::%s", value, has_cast ? "" : "::text", repl_ddl_type_name(to, -1));
}

/* Spelling does not count: 1.5 may become 1.50, and a text that is parsed is printed anew. */
static const char *
cast_for_comparison(Oid former, Oid type)
{
	Oid base = getBaseType(type);
	bool is_text = TypeCategory(former) == TYPCATEGORY_STRING || getBaseType(former) == JSONOID;

	if (TypeCategory(former) == TYPCATEGORY_NUMERIC)
		return "";
	if (!is_text || TypeCategory(base) == TYPCATEGORY_STRING)
		return "::text";
	if (TypeCategory(base) == TYPCATEGORY_NUMERIC)
		return "::text::numeric";
	if (base == DATEOID || base == TIMESTAMPOID)
		base = TIMESTAMPTZOID;
	return psprintf("::text::%s::text", repl_ddl_type_name(base, -1));
}

/* Does each value come back from the new type? */
static void
try_round_trip(void *arg)
{
	Retyping *retyping = arg;
	const LayoutColumn *column = retyping->next->column;
	const char *name = quote_identifier(column->name);
	Oid former = retyping->next->former->type;
	char *stored = psprintf("%s::%s", cast_text(name, former, column->type),
							repl_ddl_type_name(column->type, column->typmod));
	char *back = cast_text(stored, column->type, former);
	const char *as = cast_for_comparison(former, column->type);

	retyping->is_harmless =
		repl_sql_run("SELECT FROM %s AND %s%s <> %s%s LIMIT 1",
					 repl_ddl_own_rows(retyping->migration->target), back, as, name, as) == 0;
}

/* It is tried even if it must be undone, since its error tells what depends on the column. */
static void
alter_type(void *arg)
{
	const Retyping *retyping = arg;
	const LayoutColumn *column = retyping->next->column;
	const char *name = quote_identifier(column->name);

	repl_sql_run("ALTER TABLE %s ALTER COLUMN %s TYPE %s USING %s", retyping->migration->table,
				 name, repl_ddl_column_type(column),
				 cast_text(name, retyping->next->former->type, column->type));
	if (!retyping->is_harmless)
		ereport(ERROR, errcode(ERRCODE_ERROR_IN_ASSIGNMENT),
				errmsg("the new type would round or cut a value"));
}

/* A view or a partition key would go on using a column that was set aside. */
static void
refuse_if_in_use(const Migration *migration, const Succession *next, const ErrorData *error)
{
	if (error->sqlerrcode == ERRCODE_FEATURE_NOT_SUPPORTED ||
		error->sqlerrcode == ERRCODE_INVALID_TABLE_DEFINITION)
		ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot change column \"%s\" of %s to type %s: %s", next->column->name,
					   migration->table, repl_ddl_column_type(next->column), error->message),
				error->detail != NULL ? errdetail_internal("%s", error->detail) : 0,
				errhint("Drop what depends on the column, or keep its type with a cast in a "
						"projection."));
}

static void
retype_column(Migration *migration, Succession *next)
{
	const char *name = next->column->name;

	refuse_if_shared(migration, psprintf("change the type of column \"%s\"", name),
					 "Keep its type with a cast in a projection, or alter the column yourself.");
	refuse_if_derived_from(migration, next->stored, "change the type of");

	Retyping retyping = {migration, next, .is_harmless = !migration->target->is_archive};

	if (migration->target->is_archive)
		repl_attempt(try_round_trip, &retyping);

	ErrorData *error = repl_attempt(alter_type, &retyping);

	migration->reconcile = true;
	if (error == NULL)
	{
		repl_ddl_tell(migration->target,
					  psprintf("Changed column \"%s\" of %s to type %s.", name, migration->table,
							   repl_ddl_column_type(next->column)));
		return;
	}
	refuse_if_in_use(migration, next, error);
	set_column_aside(migration, next->stored);
	add_column(migration, next);
}

/* An identity fills itself, and cannot lose its NOT NULL. */
static void
allow_nulls(const Migration *migration, AttrNumber column)
{
	HeapTuple tuple = SearchSysCacheCopyAttNum(migration->target->relation, column);

	if (tuple == NULL)
		return;

	Form_pg_attribute form = (Form_pg_attribute) GETSTRUCT(tuple);

	if (form->attnotnull && !form->attidentity)
		repl_ddl_run(psprintf("ALTER TABLE %s ALTER COLUMN %s DROP NOT NULL", migration->table,
							  quote_identifier(NameStr(form->attname))),
					 ERRCODE_INVALID_TABLE_DEFINITION,
					 psprintf("The source no longer gives this column. Change the key of %s.",
							  migration->table));
}

static void
follow_key(Migration *migration)
{
	const Target *target = migration->target;
	List *old_key = NIL;
	List *new_key = NIL;

	for (int i = 0; i < migration->before->nkeys; i++)
		old_key =
			lappend_int(old_key, list_nth_int(migration->fed_before, migration->before->keys[i]));
	for (int i = 0; i < target->layout->nkeys; i++)
		new_key = lappend_int(new_key, migration->columns[target->layout->keys[i]].stored);
	if (repl_ddl_same_columns(old_key, new_key) &&
		(old_key == NIL || migration->before->key_may_be_null == target->layout->key_may_be_null))
		return;

	refuse_if_shared(migration, "change the key",
					 "Name the former key with alter_table, or move to another target_table.");
	migration->reconcile = true;
	repl_ddl_tell(target, psprintf("The key of %s has changed.", migration->table));
	if (!target->created)
		return;

	repl_ddl_check_key(target);
	repl_ddl_drop_key(target, old_key);
	for (int i = 0; i < list_length(old_key); i++)
		allow_nulls(migration, (AttrNumber) list_nth_int(old_key, i));
}

static void
release_columns(const Migration *migration)
{
	for (int i = 0; i < migration->before->ncolumns; i++)
	{
		AttrNumber column = (AttrNumber) list_nth_int(migration->fed_before, i);

		if (column == InvalidAttrNumber || is_fed(migration, column))
			continue;
		refuse_if_derived_from(migration, column, "stop feeding");
		allow_nulls(migration, column);
		repl_ddl_tell(migration->target,
					  psprintf("Column \"%s\" of %s stays, and is no longer fed.",
							   name_of(migration, column), migration->table));
	}
}

static Migration
plan_migration(const Target *target, const Layout *before)
{
	Migration migration = {.target = target,
						   .before = before,
						   .table = repl_ddl_table_name(target->relation),
						   .columns = palloc0(target->layout->ncolumns * sizeof(Succession))};

	for (int i = 0; i < before->ncolumns; i++)
		migration.fed_before = lappend_int(
			migration.fed_before, repl_ddl_find_column(target->relation, before->columns[i].name));
	for (int i = 0; i < target->layout->ncolumns; i++)
		migration.columns[i].column = &target->layout->columns[i];
	match_columns(&migration);
	return migration;
}

bool
repl_target_follow(const Target *target, const Layout *before, bool asked)
{
	LockRelationOid(target->relation, AccessShareLock);

	Migration migration = plan_migration(target, before);

	migration.asked = asked;
	claim_names(&migration);
	rename_columns(&migration);
	for (int i = 0; i < target->layout->ncolumns; i++)
	{
		Succession *next = &migration.columns[i];

		if (next->stored == InvalidAttrNumber && next->former != NULL)
			restore_column(&migration, i);
		else if (next->stored == InvalidAttrNumber)
			add_column(&migration, next);
		else if (needs_new_type(&migration, next))
			retype_column(&migration, next);
	}
	follow_key(&migration);
	release_columns(&migration);
	return migration.reconcile;
}
