/*
 * succession.c
 *	  Tells which column of a new layout continues which of the old one.
 */
#include "postgres.h"

#include "target/table/ddl/portable.h"

typedef bool (*Matcher)(const LayoutColumn *former, const LayoutColumn *column);

/* A projection may hold one source column twice, so an unchanged name is looked for first. */
static bool
same_source_and_name(const LayoutColumn *former, const LayoutColumn *column)
{
	return former->source_id == column->source_id && strcmp(former->name, column->name) == 0;
}

static bool
same_source(const LayoutColumn *former, const LayoutColumn *column)
{
	return former->source_id != 0 && former->source_id == column->source_id;
}

static bool
same_name_and_computed(const LayoutColumn *former, const LayoutColumn *column)
{
	return (former->source_id == 0 || column->source_id == 0) &&
		   strcmp(former->name, column->name) == 0;
}

int *
repl_ddl_match_columns(const Layout *before, const Layout *after)
{
	static const Matcher matchers[] = {same_source_and_name, same_source, same_name_and_computed};
	bool *taken = palloc0(before->ncolumns * sizeof(bool));
	int *formers = palloc(after->ncolumns * sizeof(int));

	for (int i = 0; i < after->ncolumns; i++)
		formers[i] = -1;
	for (size_t pass = 0; pass < lengthof(matchers); pass++)
		for (int i = 0; i < after->ncolumns; i++)
			for (int j = 0; formers[i] < 0 && j < before->ncolumns; j++)
				if (!taken[j] && matchers[pass](&before->columns[j], &after->columns[i]))
				{
					taken[j] = true;
					formers[i] = j;
				}
	return formers;
}
