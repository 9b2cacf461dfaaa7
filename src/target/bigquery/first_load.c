/*
 * first_load.c
 *	  The label lists times in microseconds since 1970, the latest first, with dashes between.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "support/support.h"
#include "target/bigquery/first_load.h"
#include "target/bigquery/jobs.h"

#define TIMES_IN_LABEL 3 /* its value has at most 63 characters */

static char *
label_key(const char *family)
{
	return psprintf("%sload", family);
}

/* Others can write labels, and these go into a statement, so they are nothing but digits. */
static List *
announced_times(const BqTable *table, const char *family)
{
	char *value =
		repl_json_member_text(repl_json_member(table->resource, "labels"), label_key(family));
	List *times = NIL;
	char *rest;

	if (value == NULL || !repl_bq_consists_of(value, "0123456789-"))
		return NIL;
	for (char *time = strtok_r(value, "-", &rest); time != NULL; time = strtok_r(NULL, "-", &rest))
		times = lappend(times, time);
	return times;
}

static void
store_times(BqTable *table, const char *family, List *times)
{
	repl_bq_table_set_label(table, label_key(family), repl_text_join(times, "-", false));
}

void
repl_bq_first_load_announce(BqTable *table, const char *family, TimestampTz time)
{
	List *times = announced_times(table, family);
	char *digits = psprintf(INT64_FORMAT, time - time_t_to_timestamptz(0));

	if (times == NIL || strcmp(linitial(times), digits) != 0)
		store_times(table, family, list_truncate(lcons(digits, times), TIMES_IN_LABEL));
}

static void
delete_loads(const BqTable *table, const char *family, List *times)
{
	repl_bq_await_family(table, family);
	repl_bq_run(table, family, "delete a cut load from",
				psprintf("DELETE FROM `%s` WHERE " OPERATION_FIELD " = 'L' AND "
						 "UNIX_MICROS(" TIMESTAMP_FIELD ") IN (%s)",
						 table->destination.text, repl_text_join(times, ", ", false)));
}

void
repl_bq_first_load_discard(BqTable *table, const char *family)
{
	List *times = announced_times(table, family);

	if (times != NIL)
		delete_loads(table, family, times);
}

/* The latest time stays, since the flow may yet crash before it knows the load to be complete. */
void
repl_bq_first_load_complete(BqTable *table, const char *family)
{
	List *times = announced_times(table, family);

	if (list_length(times) <= 1)
		return;
	delete_loads(table, family, list_copy_tail(times, 1));
	store_times(table, family, list_truncate(times, 1));
}
