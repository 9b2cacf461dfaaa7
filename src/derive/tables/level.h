/*
 * level.h
 *	  One level of a query, while it is turned into operators.
 */
#ifndef REPL_LEVEL_H
#define REPL_LEVEL_H

#include "derive/tables/tree.h"

typedef struct Level
{
	Tree *tree;
	Query *query;
	struct Level *outer;
	Operator **sources; /* per entry of the range table */
	Operator *group;	/* once the level is grouped */
	List *aggregates;	/* of Aggref, which the group has a column for after its keys */
} Level;

/* The same expression over the tree's columns; refused if its value may change by itself. */
extern Node *repl_level_adopt(Level *level, void *expression);
/* Adds to a group's keys the columns that these adopted expressions read outside aggregates. */
extern List *repl_level_complete_keys(List *keys, List *expressions);
/* Adopted expressions over the columns of the level's group, which gains their aggregates. */
extern List *repl_level_over_group(Level *level, List *expressions);

#endif /* REPL_LEVEL_H */
