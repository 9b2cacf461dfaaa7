/*
 * handover.h
 *	  What an application relies on beside its rows, as a source describes it for a cut-over.
 */
#ifndef REPL_SOURCE_HANDOVER_H
#define REPL_SOURCE_HANDOVER_H

#include "source/source.h"

typedef struct ColumnId
{
	const char *table; /* SourceTable.id */
	int column;		   /* SourceColumn.id */
} ColumnId;

/* A column that takes its values from a sequence. */
typedef struct SequenceUse
{
	ColumnId by;
	char identity;	 /* as in pg_attribute */
	bool is_default; /* its default is the next value, and nothing more */
	bool owns;
} SequenceUse;

typedef struct SourceSequence
{
	TableName name;
	int bytes; /* of its type */
	int64 start;
	int64 increment;
	int64 least;
	int64 most;
	int64 cache;
	bool cycles;
	bool is_readable; /* else the next two are not known */
	int64 last_value;
	bool is_called;
	List *uses; /* of SequenceUse, the owner's first */
} SourceSequence;

/* Tells whether a target has the rule already. */
typedef enum RuleKind
{
	RULE_DEFAULT,  /* or generation expression, of the first column */
	RULE_NOT_NULL, /* of the first column */
	RULE_UNIQUE,   /* over just its columns */
	RULE_OTHER,
	RULE_DEFERRABLE_KEY /* takes the place of the target's primary key */
} RuleKind;

#define RULE_TABLES 2

/* A default or a constraint.  Its SQL is for people to read, and is never run. */
typedef struct SourceRule
{
	RuleKind kind;
	const char *label;
	const char *texts[RULE_TABLES + 1]; /* the statement, around the names of its tables */
	const char *tables[RULE_TABLES];	/* SourceTable.id, or NULL */
	List *columns;						/* of ColumnId: all that it names */
} SourceRule;

#endif /* REPL_SOURCE_HANDOVER_H */
