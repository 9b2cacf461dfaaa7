/*
 * sinks.c
 *	  The validators of the wrappers for outbound targets.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "fmgr.h"

#include "target/sink.h"

PG_FUNCTION_INFO_V1(repl_files_validator);
PG_FUNCTION_INFO_V1(repl_kafka_validator);
PG_FUNCTION_INFO_V1(repl_bigquery_validator);

static Datum
validate(FunctionCallInfo fcinfo, const char *wrapper)
{
	repl_sink_validate(wrapper, untransformRelOptions(PG_GETARG_DATUM(0)), PG_GETARG_OID(1));
	PG_RETURN_VOID();
}

Datum
repl_files_validator(PG_FUNCTION_ARGS)
{
	return validate(fcinfo, "replication_files");
}

Datum
repl_kafka_validator(PG_FUNCTION_ARGS)
{
	return validate(fcinfo, "replication_kafka");
}

Datum
repl_bigquery_validator(PG_FUNCTION_ARGS)
{
	return validate(fcinfo, "replication_bigquery");
}
