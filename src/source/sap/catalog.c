/*
 * catalog.c
 *	  Answers for logical tables from the dictionary and the wrapped source's catalog.
 *
 * A table that the dictionary does not know passes through as it is.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "source/common.h"
#include "source/sap/sap.h"
#include "support/support.h"

static const char *const class_kinds[] = {[SAP_TRANSPARENT] = "transparent table",
										  [SAP_POOLED] = "pooled table",
										  [SAP_CLUSTERED] = "cluster table"};

static int
compare_names(TableName a, TableName b)
{
	int order = strcmp(a.schema, b.schema);

	return order != 0 ? order : strcmp(a.name, b.name);
}

static TableName *
name_of(const SourceTable *table)
{
	TableName *name = palloc(sizeof(TableName));

	*name = (TableName){table->schema, table->name};
	return name;
}

/* For Sightings and SourceListings, which both begin with their name. */
static void *
find_named(List *items, TableName name)
{
	foreach_item (TableName, item, items)
		if (compare_names(*item, name) == 0)
			return item;
	return NULL;
}

List *
repl_sap_storage_names(HTAB *entries, List *names)
{
	List *storage = NIL;

	foreach_item (TableName, name, names)
	{
		SapEntry *entry = repl_sap_entry(entries, *name);

		storage = lappend(storage, entry != NULL ? &entry->storage : name);
	}
	return storage;
}

List *
repl_sap_describe(Source *source, List *names)
{
	Source *inner = repl_sap_inner(source);
	HTAB *entries = repl_sap_look_up((SapSource *) source, names);
	List *tables = inner->methods->describe(inner, repl_sap_storage_names(entries, names));

	foreach_item (TableName, name, names)
	{
		const SapEntry *entry = repl_sap_entry(entries, *name);
		ListCell *cell = list_nth_cell(tables, name_index);

		if (lfirst(cell) == NULL)
			continue;
		lfirst(cell) = entry != NULL
						   ? repl_sap_describe_table(entry, lfirst(cell))
						   : repl_description_parse(((SourceTable *) lfirst(cell))->document);

		/* A definition is to fail now if the table cannot be unpacked. */
		repl_sap_table(lfirst(cell));
	}
	return tables;
}

/* Feeds for the tables that the dictionary has moved rows to, as when one becomes transparent. */
static List *
new_storage_feeds(Source *inner, HTAB *entries, List *feeds)
{
	List *added = NIL;

	foreach_item (Feed, feed, feeds)
	{
		SapEntry *entry = repl_sap_entry(entries, *name_of(feed->table));

		if (entry == NULL ||
			compare_names(entry->storage, *name_of(repl_sap_table(feed->table)->physical)) == 0)
			continue;

		SourceTable *table = repl_source_describe(inner, entry->storage);

		if (table == NULL)
			continue;

		Feed *storage = palloc(sizeof(Feed));

		*storage = (Feed){.table = table, .formats = palloc0(table->ncolumns * sizeof(CellFormat))};
		added = lappend(added, storage);
	}
	return added;
}

/* A schema's tables are its logical ones, so add_schema passes over containers. */
static List *
sight_packed(List *sightings, List *physical, const SapEntry *entry)
{
	Sighting *container = find_named(physical, entry->storage);

	if (container == NULL)
		return sightings;
	container->standalone = false;

	Sighting *sighting = palloc(sizeof(Sighting));

	*sighting = *container;
	sighting->table = entry->table;
	sighting->id = repl_sap_id(entry, container->id);
	sighting->fingerprint = repl_sap_fingerprint(entry, container->fingerprint);
	sighting->standalone = true;
	return lappend(sightings, sighting);
}

/* Only the feeds' tables are read with their fields, since no other fingerprint is compared. */
List *
repl_sap_survey(Source *source, List *schemas, List *feeds)
{
	Source *inner = repl_sap_inner(source);
	List *names = NIL;
	List *sightings = NIL;

	foreach_item (Feed, feed, feeds)
		names = lappend(names, name_of(feed->table));

	HTAB *fed = repl_sap_look_up((SapSource *) source, names);
	List *packed = repl_sap_packed_entries(fed);
	List *listed = repl_sap_packed_entries(repl_sap_list((SapSource *) source, schemas, true));
	List *physical = inner->methods->survey(
		inner, schemas,
		list_concat(repl_sap_physical_feeds(feeds), new_storage_feeds(inner, fed, feeds)));

	foreach_item (SapEntry, entry, listed)
		if (repl_sap_entry(fed, entry->table) == NULL)
			packed = lappend(packed, entry);
	foreach_item (SapEntry, entry, packed)
		sightings = sight_packed(sightings, physical, entry);
	foreach_item (Sighting, sighting, physical)
	{
		const SapEntry *entry = repl_sap_entry(fed, sighting->table);

		if (entry != NULL && repl_sap_is_packed(entry->class))
			continue;
		if (entry != NULL)
			sighting->fingerprint = repl_sap_fingerprint(entry, sighting->fingerprint);
		sightings = lappend(sightings, sighting);
	}
	return sightings;
}

Drift
repl_sap_drift(Source *source, SourceTable *before, SourceTable *after)
{
	Source *inner = repl_sap_inner(source);
	const SapTable *old = repl_sap_table(before);
	const SapTable *new = repl_sap_table(after);

	if (!repl_text_equal(old->mark, new->mark))
		return DRIFT_ROWS;
	return inner->methods->drift(inner, old->physical, new->physical);
}

static List *
list_packed(List *listings, List *physical, const SapEntry *entry)
{
	SourceListing *container = find_named(physical, entry->storage);
	List *key = NIL;

	if (container == NULL)
		return listings;
	container->kind = entry->class == SAP_POOLED ? "table pool" : "table cluster";
	foreach_item (SapField, field, entry->fields)
		if (field->is_key)
			key = lappend(key, unconstify(char *, field->name));

	SourceListing *listing = palloc(sizeof(SourceListing));

	*listing = (SourceListing){entry->table, class_kinds[entry->class], -1, container->bytes,
							   key == NIL ? NULL : repl_text_join(key, ", ", true)};
	return lappend(listings, listing);
}

static int
compare_listings(const ListCell *a, const ListCell *b)
{
	return compare_names(((SourceListing *) lfirst(a))->table,
						 ((SourceListing *) lfirst(b))->table);
}

static List *
with_fields(SapSource *source, List *entries)
{
	List *names = NIL;

	foreach_item (SapEntry, entry, entries)
		names = lappend(names, &entry->table);
	return repl_sap_packed_entries(repl_sap_look_up(source, names));
}

List *
repl_sap_browse(Source *source)
{
	Source *inner = repl_sap_inner(source);
	List *physical = inner->methods->browse(inner);
	List *schemas = NIL;
	List *listings = list_copy(physical);

	foreach_item (SourceListing, listing, physical)
		if (pg_strcasecmp(listing->table.name, TABLE_LIST_NAME) == 0)
			schemas = lappend(schemas, pstrdup(listing->table.schema));

	HTAB *entries = repl_sap_list((SapSource *) source, schemas, false);
	List *packed = with_fields((SapSource *) source, repl_sap_packed_entries(entries));

	foreach_item (SourceListing, listing, physical)
	{
		const SapEntry *entry = repl_sap_entry(entries, listing->table);

		if (entry != NULL && entry->class == SAP_TRANSPARENT)
			listing->kind = class_kinds[SAP_TRANSPARENT];
	}
	foreach_item (SapEntry, entry, packed)
		listings = list_packed(listings, physical, entry);
	list_sort(listings, compare_listings);
	return listings;
}

List *
repl_sap_check(Source *source, List *feeds)
{
	Source *inner = repl_sap_inner(source);
	List *findings = inner->methods->check(inner, repl_sap_physical_feeds(feeds));

	foreach_item (Feed, feed, feeds)
	{
		SapClass class = repl_sap_table(feed->table)->class;
		const char *name = quote_qualified_identifier(feed->table->schema, feed->table->name);

		if (repl_sap_is_packed(class) &&
			(feed->watermark != NULL || feed->change_table.name != NULL))
			findings = repl_source_add_finding(
				findings, SEVERITY_WARNING, name,
				psprintf("a %s is compared whole at each poll", class_kinds[class]),
				"Leave out watermark and change_table for this table.");
		if (repl_sap_is_packed(class))
			findings = repl_source_add_finding(
				findings, SEVERITY_WARNING, name,
				psprintf("decoding a %s is experimental: SAP has not published the layout of its "
						 "records, and ours was tried on generated data only",
						 class_kinds[class]),
				"Compare the target's rows with what SAP shows before you rely on them.");
		else if (class == SAP_UNKNOWN)
			findings = repl_source_add_finding(
				findings, SEVERITY_INFO, name,
				"the table is not in SAP's dictionary, and is copied as it is",
				"If it should be, see that DD02L and DD03L are in its schema.");
	}
	return findings;
}
