/*
 * spelling.h
 *	  The text of a function's argument, whatever its type.
 */
#ifndef REPL_SPELLING_H
#define REPL_SPELLING_H

#include "fmgr.h"

/* The same under any settings, and for equal numbers of any type or scale.  NULL for a null. */
extern char *repl_spell_argument(FunctionCallInfo fcinfo, int position);

#endif /* REPL_SPELLING_H */
