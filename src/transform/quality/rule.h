/*
 * rule.h
 *	  The conditions by which match_groups() links two rows, "a" and "b".
 */
#ifndef REPL_RULE_H
#define REPL_RULE_H

#include "access/tupdesc.h"
#include "nodes/pg_list.h"

typedef struct Rules Rules;

/* A row as the rules see it. */
typedef struct Candidate Candidate;

/* "texts" are of char *, and "columns" the source's. */
extern Rules *repl_rules_compile(List *texts, TupleDesc columns);
/* The names (char *) of the columns that they read. */
extern List *repl_rules_columns(const Rules *rules);
/* Takes the values of those columns, and copies them into the current memory context. */
extern Candidate *repl_rules_candidate(Rules *rules, const Datum *values, const bool *nulls);
/* Does any rule hold for them, either way round? */
extern bool repl_rules_match(Rules *rules, const Candidate *a, const Candidate *b);

/* An expression with the two rows swapped. */
extern Node *repl_rule_mirror(Node *expression);

#endif /* REPL_RULE_H */
