/*
 * passage.h
 *	  How the values of one column travel to the other side and back.
 *
 * Rows always go as binary COPY.  A value whose binary form the two sides may not agree on goes as
 * text inside it, and is cast there.
 */
#ifndef REPL_PASSAGE_H
#define REPL_PASSAGE_H

#include "fmgr.h"

#include "target/postgres/remote.h"

/* What we send as the value. */
typedef enum WireForm
{
	WIRE_DATUM,	 /* the datum's own bytes, in network order */
	WIRE_BYTES,	 /* what the varlena holds */
	WIRE_SENT,	 /* what the type's send function gives */
	WIRE_PRINTED /* what its output function gives */
} WireForm;

typedef struct Passage
{
	const LayoutColumn *column;
	const RemoteColumn *remote;
	const char *name; /* quoted */
	const char *type; /* ours, without its modifier */
	WireForm form;
	FmgrInfo function;
	bool is_text;
	bool is_exact;		 /* the other side's column holds every value as it is */
	bool is_direct;		 /* and takes it from the wire */
	bool is_needed;		 /* to find a row */
	bool is_respellable; /* it goes as text, and the source takes some unequal texts for equal */
	bool is_conflated;	 /* the source does not, but the other side's column may */
	bool has_nulls;		 /* among the staged values */
} Passage;

/* One for each column of the layout, all of which the table must have. */
extern Passage *repl_passages_plan(const PgSink *sink, const SinkTable *table,
								   const RemoteTable *remote);
/* Appends a row's fields.  With "only_needed", the others are null. */
extern void repl_passages_encode(Passage *passages, int count, const Row *row, bool only_needed,
								 StringInfo out);

/* The type of the column's place in a stage. */
extern const char *repl_passage_staged_type(const PgSink *sink, const Passage *passage);
/* SQL for a value of our type, from a staged one; and the other way round. */
extern char *repl_passage_unstage(const PgSink *sink, const Passage *passage, const char *staged);
extern char *repl_passage_stage(const PgSink *sink, const Passage *passage, const char *value);
/* SQL for a value of our type as it goes on the wire, but for a change of encoding. */
extern char *repl_passage_wire(const Passage *passage, const char *value);
/* SQL for the value that the table "t" holds, in our type. */
extern char *repl_passage_stored(const Passage *passage);
/* A condition: the value, which is of our type, would not survive being stored. */
extern char *repl_passage_misfit(const Passage *passage, const char *value);
/* A condition: "t" holds a value that our type does not.  NULL if no such column can. */
extern char *repl_passages_misread(const Passage *passages, int count, bool only_needed);
/* A condition: the table "t" holds what its column takes for this value of ours. */
extern char *repl_passage_match(const Passage *passage, const char *value);
/* SQL for what "t" holds, by whose equality the source tells its rows apart. */
extern char *repl_passage_identity(const Passage *passage);

/* scan.c */

/* A condition: the row of "t" has the key of one of those Rows.  For NIL, it always holds. */
extern const char *repl_remote_keys_condition(const Layout *layout, const Passage *passages,
											  const List *keys);
/* Runs a query whose columns are as repl_passage_wire() gives them, and one that marks strays. */
extern void repl_remote_read(Connection *connection, const Layout *layout, const Passage *passages,
							 const char *query, RowCallback callback, void *arg);

#endif /* REPL_PASSAGE_H */
