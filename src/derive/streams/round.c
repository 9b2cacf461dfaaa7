/*
 * round.c
 *	  Runs the statements of one round, and passes rows from one to the next.
 *
 * They share one snapshot, which is taken anew whatever the isolation level: the rows that one
 * statement finds fresh must be the rows that the next one settles.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/tstoreReceiver.h"
#include "miscadmin.h"
#include "utils/plancache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"
#include "utils/tuplestore.h"

#include "derive/streams/recipe.h"

Round *
repl_round_begin(Recipe *recipe, TimestampTz horizon)
{
	SPI_connect();

	Round *round = palloc0(sizeof(Round));

	round->recipe = recipe;
	round->horizon = horizon;
	PushCopiedSnapshot(GetLatestSnapshot());

	if (recipe == NULL)
		return round;

	/* State comes and goes too fast for its statistics to mean anything. */
	repl_setting_override("enable_seqscan", "off");
	/* Only a plain index scan marks the entries of dead rows, so that the next passes over them. */
	repl_setting_override("enable_bitmapscan", "off");
	return round;
}

void
repl_round_end(Round *round)
{
	foreach_item (EphemeralNamedRelationData, kept, round->kept)
		tuplestore_end(kept->reldata);
	PopActiveSnapshot();
	SPI_finish();
	CommandCounterIncrement();
}

static SPIPlanPtr
prepare(const char *sql)
{
	CommandCounterIncrement();
	UpdateActiveSnapshotCommandId();

	SPIPlanPtr plan = SPI_prepare(sql, 0, NULL);

	if (plan == NULL)
		elog(ERROR, "could not prepare \"%s\": %s", sql, SPI_result_code_string(SPI_result));
	return plan;
}

static uint64
finish(SPIPlanPtr plan, int result)
{
	if (result < 0)
		elog(ERROR, "could not run a statement: %s", SPI_result_code_string(result));
	SPI_freeplan(plan);
	return SPI_processed;
}

uint64
repl_round_run(const char *sql)
{
	SPIPlanPtr plan = prepare(sql);

	return finish(plan, SPI_execute_snapshot(plan, NULL, NULL, GetActiveSnapshot(), InvalidSnapshot,
											 false, true, 0));
}

uint64
repl_round_read(const char *sql)
{
	SPIPlanPtr plan = prepare(sql);

	return finish(plan, SPI_execute_plan(plan, NULL, NULL, true, 0));
}

uint64
repl_round_keep(Round *round, const char *name, const char *sql)
{
	SPIPlanPtr plan = prepare(sql);
	const CachedPlanSource *source = linitial(SPI_plan_get_plan_sources(plan));
	EphemeralNamedRelation kept = palloc0(sizeof(EphemeralNamedRelationData));
	SPIExecuteOptions options = {.read_only = true, .dest = CreateDestReceiver(DestTuplestore)};

	kept->md.name = pstrdup(name);
	kept->md.enrtype = ENR_NAMED_TUPLESTORE;
	kept->md.tupdesc = CreateTupleDescCopy(source->resultDesc);
	kept->reldata = tuplestore_begin_heap(false, false, work_mem);
	round->kept = lappend(round->kept, kept);
	SetTuplestoreDestReceiverParams(options.dest, kept->reldata, CurrentMemoryContext, false, NULL,
									NULL);

	uint64 rows = finish(plan, SPI_execute_plan_extended(plan, &options));

	kept->md.enrtuples = (double) rows;
	SPI_register_relation(kept);
	return rows;
}

TimestampTz
repl_round_time(const char *sql)
{
	bool isnull = repl_round_read(sql) == 0;
	Datum time =
		isnull ? 0 : SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &isnull);

	return isnull ? DT_NOEND : DatumGetTimestampTz(time);
}
