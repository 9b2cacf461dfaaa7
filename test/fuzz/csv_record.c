/*
 * csv_record.c
 *	  Fuzzes the splitting of CSV files.  An input is a separator, a quote, an escape, and the file.
 */
#include "source/fdw/csv/records.c" /* NOLINT(bugprone-suspicious-include) */

#include "fuzz.h"

#define OPTION_BYTES 3

volatile sig_atomic_t InterruptPending;

/* The whole file is at hand, so there is neither a wait nor a failure to read. */
void
ProcessInterrupts(void)
{
	abort();
}

bool
errstart_cold(int elevel, const char *domain)
{
	abort();
}

bool errstart(int elevel, const char *domain) __attribute__((alias("errstart_cold")));

char *
pg_any_to_server(const char *s, int len, int encoding)
{
	return (char *) s;
}

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	if (size < OPTION_BYTES)
		return 0;

	int length = (int) size - OPTION_BYTES;
	CsvFile file = {.encoding = PG_UTF8,
					.separator = (char) data[0],
					.quote = (char) data[1],
					.escape = (char) data[2],
					.is_padded = size % 2,
					.bytes = {palloc0(length + 1), .len = length},
					.is_drained = true,
					.text = {palloc(1), .maxlen = 1},
					.fields = palloc(sizeof(CsvField)),
					.room = 1};

	memcpy(file.bytes.data, data + OPTION_BYTES, length);
	for (repl_csv_rewind(&file); repl_csv_next_record(&file);)
	{
		require(repl_csv_count_filled(&file, file.nfields) <= file.nfields);
		require(file.fields[file.nfields - 1].offset <= file.text.len);
	}
	require(file.bytes.cursor == length);
	pfree(file.bytes.data);
	pfree(file.text.data);
	pfree(file.fields);
	return 0;
}
