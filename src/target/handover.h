/*
 * handover.h
 *	  Readies target tables for the application that used their sources.
 *
 * Calls are made as those of target.h are.
 */
#ifndef REPL_TARGET_HANDOVER_H
#define REPL_TARGET_HANDOVER_H

#include "source/handover.h"
#include "target/target.h"

/* A target, and the source table whose place it takes. */
typedef struct Heir
{
	const Target *target;
	const SourceTable *source;
} Heir;

/* Puts them in the order that the calls below need. */
extern void repl_heirs_sort(List *heirs);
/* Does it hold its source's rows and no others, here, so that the source's rules suit it? */
extern bool repl_target_is_replica(const Target *target);

/*
 * Moves what stands for the sequence here past it, never back: the sequences of the columns that
 * use it, and one of its name in "schema" that no column owns.  Created targets, and added columns,
 * get one if they lack it; with "always", it is created though no column needs it.
 */
extern void repl_target_inherit_sequence(List *heirs, const SourceSequence *sequence,
										 const char *schema, bool always);

/* False if the rule names a table or column that no heir has, or has under another name. */
extern bool repl_target_rule_fits(List *heirs, const SourceRule *rule);
/* The statement for a rule that fits, or NULL if the target has it already. */
extern char *repl_target_rule_sql(List *heirs, const SourceRule *rule);

#endif /* REPL_TARGET_HANDOVER_H */
