/*
 * playback.c
 *	  Turns the events of a committed group into changes.
 *
 * Rows name no columns, so they are read by the feed's stored description.  That holds until DDL
 * on the table comes by.  The table is then unseen, and the flow drops its changes until it has
 * described and reconciled it past that point.  So what rows of another layout turn into is never
 * applied, and nothing here may fail on them.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "source/mysql/binlog/stream.h"

#define LAYOUT_CAUSE "the table's rows in the binary log do not fit its description"
#define IMAGE_CAUSE                                                                                \
	"the source logged only part of a row; check binlog_row_image, and leave out generated columns"
#define JSON_CAUSE "a partial update of a JSON value could not be followed"

static bool
give_up(Stream *stream, Watch *watch, const char *cause)
{
	watch->unseen = stream->playback.stamp.transaction;
	stream->event =
		(SourceEvent){EVENT_UNSEEN, watch->feed, .stamp = stream->playback.stamp, .cause = cause};
	return true;
}

static void
refuse_old_types(const Stream *stream, const Watch *watch)
{
	for (int i = 0; i < watch->nfields; i++)
		if (watch->fields[i].kind == COLUMN_UNKNOWN)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("the binary log of server \"%s\" has a column type that cannot be read",
						   stream->source->endpoint.server),
					errdetail("It is in column %d of %s.", i + 1,
							  watch->table != NULL ? repl_mysql_label_of(watch->table->name)
												   : "a table that foreign keys refer to"),
					errhint("If it is a time in the format from before MySQL 5.6, run ALTER TABLE "
							"... FORCE on the source; then stop_flow and start_flow."));
}

static void
play_map(Stream *stream, Wire body)
{
	Wire fields;
	Watch *watch = repl_binlog_map_table(stream, body, &fields);

	if (watch == NULL || (watch->fields != NULL && (size_t) watch->map.len == fields.left &&
						  memcmp(watch->map.data, fields.next, fields.left) == 0))
		return;

	MemoryContext caller = MemoryContextSwitchTo(stream->context);

	if (watch->fields != NULL)
		pfree(watch->fields);
	watch->nfields = repl_binlog_parse_fields(fields, &watch->fields);
	MemoryContextSwitchTo(caller);
	repl_binlog_require(stream, watch->nfields >= 0);
	refuse_old_types(stream, watch);
	resetStringInfo(&watch->map);
	appendBinaryStringInfo(&watch->map, fields.next, (int) fields.left);
	watch->is_checked = false;
}

static void
open_rows(Stream *stream, const Event *event)
{
	Playback *playback = &stream->playback;
	Rows *rows = &playback->rows;

	repl_binlog_require(stream, repl_binlog_parse_rows(event, rows));
	playback->watch = repl_binlog_mapped_watch(stream, rows->table);
	if (playback->watch == NULL)
		return;
	if (playback->inflated != NULL)
		pfree(playback->inflated);
	playback->inflated = NULL;
	if (rows->is_compressed)
	{
		MemoryContext caller = MemoryContextSwitchTo(stream->context);

		rows->images = repl_binlog_inflate(rows->images);
		MemoryContextSwitchTo(caller);
		repl_binlog_require(stream, !rows->images.broken);
		playback->inflated = unconstify(char *, rows->images.next);
	}
	repl_binlog_require(stream, rows->ncolumns == playback->watch->nfields);
}

/* The description may be from after columns were added. */
static bool
fits_description(const Watch *watch)
{
	for (int i = 0; i < watch->table->ncolumns; i++)
	{
		const MysqlColumn *column = &watch->table->columns[i];

		if (i >= watch->nfields ? column->not_null
								: column->kind != COLUMN_UNKNOWN &&
									  !repl_binlog_field_fits(&watch->fields[i], column))
			return false;
	}
	return true;
}

/* Returns true if there is an event about it.  More columns may be new, or hidden for good. */
static bool
check_layout(Stream *stream, Watch *watch)
{
	if (watch->nfields > watch->table->ncolumns && watch->widened_id != watch->id)
	{
		watch->widened_id = watch->id;
		stream->event = (SourceEvent){EVENT_LAYOUT, .feed = watch->feed};
		return true;
	}
	watch->is_checked = fits_description(watch);
	return !watch->is_checked && give_up(stream, watch, LAYOUT_CAUSE);
}

static bool
may_differ(LoggedValue old, LoggedValue new)
{
	return new.state != VALUE_ABSENT &&
		   (old.state != new.state || old.length != new.length ||
			(old.length > 0 && memcmp(old.data, new.data, old.length) != 0));
}

static void
mark_dependents(Stream *stream, const Watch *watch)
{
	const Playback *playback = &stream->playback;
	ChangeKind change = playback->rows.change;

	if (change == CHANGE_INSERT || !playback->rows.checks_foreign_keys)
		return;
	foreach_item (Dependent, dependent, watch->dependents)
	{
		int column = dependent->column;

		if ((change == CHANGE_DELETE) == (column == CAUSE_DELETE) &&
			(column < 0 || column >= watch->nfields ||
			 may_differ(playback->old_values[column], playback->new_values[column])))
			repl_binlog_mark_stale(stream, dependent->feed);
	}
}

static bool
changes_an_argument(const Playback *playback, const Watch *watch)
{
	for (int i = 0; i < Min(watch->table->ncolumns, watch->nfields); i++)
		if (watch->table->columns[i].is_argument &&
			may_differ(playback->old_values[i], playback->new_values[i]))
			return true;
	return false;
}

/* MariaDB logs no generated column of an update or delete, and the key finds the row without. */
static bool
can_do_without(const Playback *playback, const Watch *watch, int column)
{
	const Feed *feed = watch->feed;

	if (!feed->table->columns[column].may_be_unsent || feed->whole_old_rows ||
		feed->table->key == NIL || watch->table->columns[column].is_key)
		return false;
	if (playback->rows.change != CHANGE_UPDATE)
		return playback->rows.change == CHANGE_DELETE;
	return !watch->table->columns[column].is_argument && !changes_an_argument(playback, watch);
}

/* Returns NULL, or why the row cannot be told in full. */
static const char *
make_cells(Stream *stream, const Watch *watch, const LoggedValue *values, Cell *cells)
{
	CellState unsent = values == stream->playback.old_values ? CELL_ABSENT : CELL_UNCHANGED;

	for (int i = 0; i < watch->table->ncolumns; i++)
	{
		const MysqlColumn *column = &watch->table->columns[i];

		if (watch->feed->formats[i] == FORMAT_UNUSED)
			cells[i] = (Cell){.state = CELL_ABSENT};
		else if (i >= watch->nfields || values[i].state == VALUE_NULL)
			cells[i] = (Cell){.state = CELL_NULL};
		else if (values[i].state == VALUE_WHOLE)
			repl_binlog_require(
				stream, repl_binlog_make_cell(column, &watch->fields[i], values[i], &cells[i]));
		else if (values[i].state == VALUE_ABSENT && can_do_without(&stream->playback, watch, i))
			cells[i] = (Cell){.state = unsent};
		else if (values[i].state == VALUE_ABSENT)
			return IMAGE_CAUSE;
		else if (!repl_binlog_edit_json(column, stream->playback.old_cells[i], values[i],
										&cells[i]))
			return JSON_CAUSE;
	}
	return NULL;
}

static bool
make_change(Stream *stream, Watch *watch)
{
	Playback *playback = &stream->playback;
	ChangeKind change = playback->rows.change;
	const char *trouble = NULL;

	if (change != CHANGE_INSERT)
		trouble = make_cells(stream, watch, playback->old_values, playback->old_cells);
	if (change != CHANGE_DELETE && trouble == NULL)
		trouble = make_cells(stream, watch, playback->new_values, playback->new_cells);
	if (trouble != NULL)
		return give_up(stream, watch, trouble);
	if (watch->table->guessed_label)
		repl_binlog_mark_stale(stream, watch->feed);
	watch->table->guessed_label = false;
	stream->event =
		(SourceEvent){EVENT_CHANGE,
					  watch->feed,
					  change,
					  playback->stamp,
					  change == CHANGE_INSERT ? NULL : playback->old_cells,
					  .new_cells = change == CHANGE_DELETE ? NULL : playback->new_cells};
	return true;
}

/* Returns true if that gives an event. */
static bool
play_row(Stream *stream, Watch *watch)
{
	Playback *playback = &stream->playback;
	Rows *rows = &playback->rows;
	size_t left = rows->images.left;
	bool is_wanted = watch->feed != NULL && watch->unseen != playback->stamp.transaction;

	if (is_wanted && !watch->is_checked && check_layout(stream, watch))
		return true;
	if (rows->change != CHANGE_INSERT)
		repl_binlog_parse_image(rows, false, watch->fields, playback->old_values);
	if (rows->change != CHANGE_DELETE)
		repl_binlog_parse_image(rows, true, watch->fields, playback->new_values);
	repl_binlog_require(stream, !rows->images.broken && rows->images.left < left);
	mark_dependents(stream, watch);
	return is_wanted && make_change(stream, watch);
}

static void
play_notice(Stream *stream)
{
	Playback *playback = &stream->playback;
	Notice *notice = linitial(playback->notices);

	stream->event = (SourceEvent){notice->cause == NULL ? EVENT_CHANGE : EVENT_UNSEEN, notice->feed,
								  CHANGE_TRUNCATE, playback->stamp, .cause = notice->cause};
	playback->notices = list_delete_first(playback->notices);
	pfree(notice);
}

/* Returns false at the end of the group. */
static bool
take_event(Stream *stream)
{
	Playback *playback = &stream->playback;
	Event event;

	playback->watch = NULL;
	if (!repl_binlog_next_kept(playback->group->spool, &playback->cursor, &event))
		return false;
	if (event.type == BINLOG_TABLE_MAP)
		play_map(stream, event.body);
	else if (repl_binlog_is_rows(event.type))
		open_rows(stream, &event);
	else
		repl_binlog_notice_statement(stream, &event);
	return true;
}

bool
repl_binlog_play(Stream *stream)
{
	Playback *playback = &stream->playback;

	while (playback->notices == NIL)
	{
		CHECK_FOR_INTERRUPTS();
		if (playback->watch == NULL || playback->rows.images.left == 0)
		{
			if (!take_event(stream))
				return false;
		}
		else if (play_row(stream, playback->watch))
			return true;
	}
	play_notice(stream);
	return true;
}
