/*
 * tree.h
 *	  A query as a tree of the operators whose changes we can compute.
 *
 * Each operator is run as SQL.  Its rows have a sign "n", which is -1 for a row that goes away, and
 * columns "c1", "c2"... that are numbered throughout the tree.  A user's expression is never turned
 * back into text: the SQL says "$7", and the parser is handed the expression in its place.
 */
#ifndef REPL_TREE_H
#define REPL_TREE_H

#include "parser/parse_node.h"

#include "derive/tables/store.h"
#include "support/support.h"

/* A table that the query reads, however often. */
typedef struct InputTable
{
	Oid relation;
	List *attributes; /* of int: the columns that matter */
} InputTable;

typedef enum OperatorKind
{
	OPERATOR_ONE_ROW, /* what a SELECT without FROM reads */
	OPERATOR_TABLE,
	OPERATOR_SELECT,
	OPERATOR_JOIN,
	OPERATOR_UNION,
	OPERATOR_GROUP
} OperatorKind;

/* A column of a group's state.  All are SQL. */
typedef struct Measure
{
	int column;
	char *whole;   /* aggregates the group's rows */
	char *partial; /* aggregates signed rows */
	char *merged;  /* aggregates a state and a partial */
} Measure;

typedef struct Grouping
{
	List *keys;		/* of int: the operator's first columns */
	List *measures; /* of Measure */
	char *rows;		/* the column that counts them */
	List *results;	/* of char *: per column of the operator, its value from the state */
	List *doubts;	/* of char *: a merged state for which one holds must be aggregated anew */
	bool rereads;	/* and that is to be expected */
	Store *state;	/* NULL until the table is there */
} Grouping;

typedef struct Operator
{
	OperatorKind kind;
	int number;
	List *children;
	List *columns; /* of int; a join's are those of its children */

	int input;		   /* table: its position in the tree's inputs */
	List *attributes;  /* table: per column; 0 is a constant that stands for the row */
	List *expressions; /* select: per column; group: per key */
	Node *condition;   /* select, join and group */
	bool keeps[2];	   /* join: that side's rows appear without a match too */
	Grouping *grouping;
} Operator;

typedef struct Tree
{
	Operator *root;
	List *operators;
	List *groups;	/* of Operator, each after those beneath it */
	List *inputs;	/* of InputTable */
	List *views;	/* of Oid: those that were looked into */
	List *columns;	/* of Var, whose varattno is the column's number */
	List *embedded; /* of Node */
} Tree;

static inline Operator *
repl_child(const Operator *op, int position)
{
	return list_nth(op->children, position);
}

/* analyze.c */

/* Runs no user's code.  Refuses with ERRCODE_FEATURE_NOT_SUPPORTED, and the reason as detail. */
extern Tree *repl_tree_build(Query *query);

/* tree.c */

extern _Noreturn void repl_tree_refuse(const char *reason);
extern Operator *repl_tree_add_operator(Tree *tree, OperatorKind kind, List *children);
/* Gives the operator one more column, of the expression's type, and returns a reference to it. */
extern Var *repl_tree_add_column(Tree *tree, Operator *op, const Node *like);
extern Var *repl_tree_column(const Tree *tree, int column);
extern List *repl_operator_columns(const Operator *op);
/* The columns that an expression reads, each once. */
extern List *repl_expression_columns(Node *expression);
/* The column that the expression merely repeats, or 0. */
extern int repl_expression_as_column(Node *expression);
/* ", c1, c2", with "prefix" in place of "c". */
extern char *repl_columns_sql(const List *columns, const char *prefix);
/* The SQL that stands for the expression; "true" for none. */
extern char *repl_tree_embed(Tree *tree, Node *expression);
/* A ParserSetupHook for such SQL. */
extern void repl_tree_parser_setup(ParseState *parser, void *tree);
/* Positions of the result's columns that tell its rows apart, if the query makes that plain. */
extern List *repl_tree_key(const Tree *tree);

/* joins.c */

/* Joins the operators under these conditions, and leaves in the list those that it did not use. */
extern Operator *repl_joins_arrange(Tree *tree, List *operators, List **conditions);

/* aggregates.c */

/* Groups the child's rows that meet the condition by "keys", a List of expressions. */
extern Operator *repl_group_create(Tree *tree, Operator *child, Node *condition, List *keys);
extern Var *repl_group_add_aggregate(Tree *tree, Operator *group, Aggref *aggregate);

/* indexes.c */

/* Indexes the inputs and states for the lookups that changes need.  Returns the inputs' by name. */
extern List *repl_tree_index(const Tree *tree, int id);
/* Drops such an index, from whichever of the relations has it. */
extern void repl_index_release(const char *name, const List *relations);

#endif /* REPL_TREE_H */
