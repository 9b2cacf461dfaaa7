/*
 * feeds.c
 *	  Works out what to ask of the wrapped source, and converts the rows of transparent tables.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "source/sap/sap.h"
#include "support/support.h"

/* One column in text would make a whole stream text, so we take each binary form that we know. */
static void
ask_for(Feed *feed, int column, bool can_be_binary)
{
	feed->formats[column] = can_be_binary ? FORMAT_ANY : FORMAT_TEXT;
}

static void
ask_for_number(Feed *feed, int column)
{
	const SourceColumn *number = &feed->table->columns[column];

	ask_for(feed, column,
			repl_sap_is_builtin(number, "int2") || repl_sap_is_builtin(number, "int4"));
}

/* Pages make sense only with the others of their transaction, so a poll must read them all. */
static void
ask_for_pages(Feed *feed, const Container *container)
{
	for (int i = 0; i < container->nkeys; i++)
		ask_for(feed, container->keys[i],
				repl_sap_is_string(&feed->table->columns[container->keys[i]]));
	if (container->page >= 0)
		ask_for_number(feed, container->page);
	ask_for_number(feed, container->length);
	ask_for(feed, container->data, true);
	feed->whole_old_rows = feed->every_version = feed->needs_backlog = true;
}

/* A condition is about the dictionary's types, so the source cannot test a converted column. */
static void
ask_for_columns(Feed *feed, const Feed *logical, SapField **conversions)
{
	const CellFormat *formats = logical->formats;

	feed->key = NIL;
	foreach_item (SourceColumn, column, logical->key)
		feed->key = lappend(feed->key, &feed->table->columns[column - logical->table->columns]);
	for (int i = 0; i < feed->table->ncolumns; i++)
	{
		const SourceColumn *column = &feed->table->columns[i];

		feed->formats[i] = formats[i];
		if (conversions == NULL || conversions[i] == NULL)
			continue;
		if (formats[i] != FORMAT_UNUSED)
			ask_for(feed, i, repl_sap_is_string(column));
		if (feed->condition != NULL &&
			(strstr(feed->condition, column->name) != NULL || strchr(column->name, '"') != NULL))
			feed->condition = NULL;
	}
}

Feed *
repl_sap_physical_feed(const Feed *logical)
{
	const SapTable *table = repl_sap_table(logical->table);
	Feed *feed = palloc(sizeof(Feed));

	*feed = repl_sap_is_packed(table->class) ? (Feed){0} : *logical;
	feed->table = table->physical;
	feed->hides_values = logical->hides_values;
	feed->hides_key = logical->hides_key;
	feed->formats = palloc0(feed->table->ncolumns * sizeof(CellFormat));
	feed->owner = list_make1(unconstify(Feed *, logical));
	if (repl_sap_is_packed(table->class))
		ask_for_pages(feed, &table->container);
	else
		ask_for_columns(feed, logical, table->conversions);
	return feed;
}

static Feed *
find_feed(List *feeds, const SourceTable *table)
{
	foreach_item (Feed, feed, feeds)
		if (strcmp(feed->table->id, table->id) == 0)
			return feed;
	return NULL;
}

static void
refuse_container(const Feed *feed, List *containers)
{
	if (find_feed(containers, feed->table) != NULL)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("source table %s is in the flow both as it is and through its logical tables",
				   quote_qualified_identifier(feed->table->schema, feed->table->name)),
			errhint("Take it out with remove_table, and copy it in another flow if need be."));
}

List *
repl_sap_physical_feeds(List *logical)
{
	List *containers = NIL;
	List *others = NIL;

	foreach_item (Feed, feed, logical)
	{
		const SapTable *table = repl_sap_table(feed->table);
		Feed *shared = find_feed(containers, table->physical);

		if (!repl_sap_is_packed(table->class))
			others = lappend(others, repl_sap_physical_feed(feed));
		else if (shared == NULL)
			containers = lappend(containers, repl_sap_physical_feed(feed));
		else
		{
			shared->owner = lappend(shared->owner, feed);
			shared->hides_values |= feed->hides_values;
			shared->hides_key |= feed->hides_key;
		}
	}
	foreach_item (Feed, feed, others)
		refuse_container(feed, containers);
	return list_concat(containers, others);
}

const Cell *
repl_sap_convert_row(const Source *source, SourceTable *table, const Cell *cells)
{
	SapField **conversions = repl_sap_table(table)->conversions;

	if (conversions == NULL || cells == NULL)
		return cells;

	Cell *converted = palloc(table->ncolumns * sizeof(Cell));

	for (int i = 0; i < table->ncolumns; i++)
		converted[i] = conversions[i] == NULL ? cells[i]
											  : repl_sap_convert(conversions[i], cells[i],
																 source->config.converts_values);
	return converted;
}
