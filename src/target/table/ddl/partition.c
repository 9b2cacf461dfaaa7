/*
 * partition.c
 *	  Adds partitions to a created table as its rows need them.
 *
 * A partition is created on its own and then attached, which locks the parent against other
 * attachers only.  We take that lock before anything else, so loaders wait for each other's commit
 * in turn.  Attaching also needs the default partition to itself; whoever writes there therefore
 * keeps the same lock, and is never waited for by a process that it may come to wait for.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "partitioning/partbounds.h"
#include "partitioning/partdesc.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datetime.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
#include "utils/partcache.h"
#include "utils/rel.h"

#include "support/support.h"
#include "target/table/ddl/ddl.h"
#include "target/table/ddl/partition.h"

#define LABEL_BYTES 24

/* Weeks start on a Monday, as 2000-01-03 was. */
#define WEEK_ORIGIN (2 * USECS_PER_DAY)

/* The parent, and what it has for one value. */
typedef struct Parent
{
	Oid owner;
	char strategy;
	Oid type; /* of the partition column, under any domains */
	int32 typmod;
	bool has_default;
	bool has_partition;
} Parent;

typedef struct Partition
{
	const char *label; /* the end of its name */
	const char *bound; /* NULL for the default partition */
} Partition;

static const Partition default_partition = {"default", NULL};

static bool
has_partition(PartitionKey key, PartitionBoundInfo bounds, Datum value, bool isnull)
{
	bool equal = false;

	if (isnull)
		return partition_bound_accepts_nulls(bounds);
	if (key->strategy == PARTITION_STRATEGY_LIST)
	{
		partition_list_bsearch(key->partsupfunc, key->partcollation, bounds, value, &equal);
		return equal;
	}

	int below = partition_range_datum_bsearch(key->partsupfunc, key->partcollation, bounds, 1,
											  &value, &equal);

	return bounds->indexes[below + 1] >= 0;
}

static Parent
read_parent(Oid relation, Datum value, bool isnull)
{
	Relation table = relation_open(relation, NoLock);
	PartitionKey key = RelationGetPartitionKey(table);
	PartitionBoundInfo bounds = RelationGetPartitionDesc(table, true)->boundinfo;
	Parent parent = {
		.owner = table->rd_rel->relowner, .strategy = key->strategy, .typmod = key->parttypmod[0]};

	parent.type = getBaseTypeAndTypmod(key->parttypid[0], &parent.typmod);
	parent.has_default = bounds != NULL && partition_bound_has_default(bounds);
	/* Hash partitions are all made with the table. */
	parent.has_partition = key->strategy == PARTITION_STRATEGY_HASH ||
						   (bounds != NULL && has_partition(key, bounds, value, isnull));
	relation_close(table, NoLock);
	return parent;
}

/* The start of a value, in a form that mostly needs no quotes. */
static char *
as_label(const char *text)
{
	char *label = pnstrdup(text, pg_mbcliplen(text, (int) strlen(text), LABEL_BYTES));

	for (char *c = label; *c != '\0'; c++)
		if (!IS_HIGHBIT_SET(*c))
			*c = (char) (isalnum((unsigned char) *c) ? pg_ascii_tolower(*c) : '_');
	if (text[0] == '-')
		return psprintf("minus%s", label);
	return label[0] != '\0' ? label : "empty";
}

static Partition
list_partition(const Parent *parent, Datum value, bool isnull)
{
	if (isnull)
		return (Partition){"null", "IN (NULL)"};

	const char *text = repl_value_text(parent->type, value);

	return (Partition){as_label(text), psprintf("IN (%s)", quote_literal_cstr(text))};
}

static int64
round_down(int64 number, int64 step)
{
	int64 rest = number % step;

	return number - (rest < 0 ? rest + step : rest);
}

/* Months count from January of the year 0. */
static Timestamp
start_of_month(int64 months)
{
	int64 january = round_down(months, MONTHS_PER_YEAR);
	int day = date2j((int) (january / MONTHS_PER_YEAR), (int) (months - january) + 1, 1);

	return (day - POSTGRES_EPOCH_JDATE) * USECS_PER_DAY;
}

static struct pg_tm
split_time(Timestamp time)
{
	struct pg_tm fields;
	fsec_t fraction;

	timestamp2tm(time, NULL, &fields, &fraction, NULL, NULL);
	return fields;
}

static char *
time_label(Timestamp start, PartitionStep step)
{
	struct pg_tm at = split_time(start);

	if (step.months > 0)
		return step.months % MONTHS_PER_YEAR == 0 ? psprintf("%04d", at.tm_year)
												  : psprintf("%04d_%02d", at.tm_year, at.tm_mon);
	if (step.microseconds % USECS_PER_DAY == 0)
		return psprintf("%04d_%02d_%02d", at.tm_year, at.tm_mon, at.tm_mday);
	return psprintf("%04d_%02d_%02d_%02d%02d", at.tm_year, at.tm_mon, at.tm_mday, at.tm_hour,
					at.tm_min);
}

/* In UTC; false outside the years 1 to 9999, beyond which a bound might overflow. */
static bool
as_ordinary_time(Oid type, Datum value, Timestamp *time)
{
	int overflow;

	*time = type == DATEOID ? date2timestamp_opt_overflow(DatumGetDateADT(value), &overflow)
							: DatumGetTimestamp(value);
	return *time >= start_of_month(MONTHS_PER_YEAR) &&
		   *time < start_of_month(INT64CONST(10000) * MONTHS_PER_YEAR);
}

/* Dates and plain timestamps ignore the offset in a bound. */
static Partition
time_partition(Timestamp time, PartitionStep step)
{
	Timestamp start;
	Timestamp end;

	if (step.months > 0)
	{
		struct pg_tm at = split_time(time);
		int64 first = round_down(at.tm_year * MONTHS_PER_YEAR + at.tm_mon - 1, step.months);

		start = start_of_month(first);
		end = start_of_month(first + step.months);
	}
	else
	{
		start = WEEK_ORIGIN + round_down(time - WEEK_ORIGIN, step.microseconds);
		end = start + step.microseconds;
	}
	return (Partition){time_label(start, step),
					   psprintf("FROM ('%s') TO ('%s')",
								repl_value_text(TIMESTAMPTZOID, TimestampTzGetDatum(start)),
								repl_value_text(TIMESTAMPTZOID, TimestampTzGetDatum(end)))};
}

/* "otherwise" stands for a bound that the column's type cannot hold. */
static const char *
number_bound(const Parent *parent, const char *number, const char *otherwise)
{
	char *cast =
		psprintf("SELECT '%s'::%s", number, repl_ddl_type_name(parent->type, parent->typmod));

	return repl_ddl_try(cast) == NULL ? psprintf("'%s'", number) : otherwise;
}

static Partition
number_partition(const Parent *parent, Datum value, int64 width)
{
	List *bounds = repl_sql_texts("SELECT trim_scale(v - (v %% w + w) %% w + w * n) "
								  "FROM (VALUES ('%s'::numeric, " INT64_FORMAT
								  ")) AS given (v, w), generate_series(0, 1) n "
								  "ORDER BY n",
								  repl_value_text(parent->type, value), width);
	/* NaN sorts after every number, and belongs in the default partition. */
	const char *highest = parent->type == NUMERICOID ? "'NaN'" : "MAXVALUE";

	return (Partition){as_label(linitial(bounds)),
					   psprintf("FROM (%s) TO (%s)",
								number_bound(parent, linitial(bounds), "MINVALUE"),
								number_bound(parent, lsecond(bounds), highest))};
}

static PartitionStep
range_step(const Target *target, const Parent *parent)
{
	PartitionScheme scheme = repl_ddl_parse_scheme(target->partition_by);

	if (scheme.strategy != PARTITION_STRATEGY_RANGE)
		ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
				errmsg("table %s is not partitioned as partition_by says",
					   repl_ddl_table_name(target->relation)),
				errhint("Change partition_by to match the table."));
	return repl_ddl_partition_step(&scheme, parent->type);
}

static Partition
range_partition(const Target *target, const Parent *parent, Datum value, bool isnull)
{
	Timestamp time;

	if (isnull || (parent->type == NUMERICOID && (numeric_is_nan(DatumGetNumeric(value)) ||
												  numeric_is_inf(DatumGetNumeric(value)))))
		return default_partition;

	PartitionStep step = range_step(target, parent);

	if (step.number > 0)
		return number_partition(parent, value, step.number);
	return as_ordinary_time(parent->type, value, &time) ? time_partition(time, step)
														: default_partition;
}

static void
attach(Oid parent, Partition partition)
{
	Oid schema = get_rel_namespace(parent);
	const char *table = repl_ddl_table_name(parent);
	const char *name = repl_ddl_qualify(get_namespace_name(schema),
										repl_ddl_reserve_name(parent, NULL, partition.label));

	repl_ddl_require_on_schema(schema, "CREATE");
	repl_sql_run("CREATE TABLE %s (LIKE %s INCLUDING ALL EXCLUDING INDEXES EXCLUDING IDENTITY)",
				 name, table);
	repl_ddl_run(
		psprintf("ALTER TABLE %s ATTACH PARTITION %s %s", table, name,
				 partition.bound == NULL ? "DEFAULT" : psprintf("FOR VALUES %s", partition.bound)),
		0, "Create a partition for the row yourself, or change partition_by.");
}

void
repl_ddl_add_hash_partitions(Oid parent, int modulus)
{
	for (int i = 0; i < modulus; i++)
		attach(parent, (Partition){psprintf("%d", i),
								   psprintf("WITH (MODULUS %d, REMAINDER %d)", modulus, i)});
}

bool
repl_partition_add(const Target *target, Datum value, bool isnull)
{
	if (target->partition_by == NULL ||
		get_rel_relkind(target->relation) != RELKIND_PARTITIONED_TABLE)
		return false;

	LockRelationOid(target->relation, ShareUpdateExclusiveLock);

	Parent parent = read_parent(target->relation, value, isnull);

	if (parent.has_partition)
	{
		UnlockRelationOid(target->relation, ShareUpdateExclusiveLock);
		return true;
	}

	Partition partition = parent.strategy == PARTITION_STRATEGY_LIST
							  ? list_partition(&parent, value, isnull)
							  : range_partition(target, &parent, value, isnull);

	if (partition.bound != NULL || !parent.has_default)
	{
		RoleScope scope = repl_role_enter(parent.owner);

		attach(target->relation, partition);
		repl_role_leave(scope);
	}
	return true;
}
