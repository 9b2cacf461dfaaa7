/*
 * sieve.c
 *	  An upper bound on pg_trgm's similarity, from two sketches.
 *
 * pg_trgm takes both strings apart for each pair, which costs a hundred times what the bound does.
 * Each bit that only one sketch has stands for at least one trigram that the other string lacks.
 */
#include "postgres.h"

#include "catalog/dependency.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "common/hashfn.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_func.h"
#include "port/pg_bitutils.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "support/support.h"
#include "transform/quality/rule.h"
#include "transform/quality/sieve.h"

/* pg_trgm computes in single precision. */
#define ROUNDING 1e-5

static bool
is_of_pg_trgm(Oid function, const char *name)
{
	Oid extension = get_extension_oid("pg_trgm", true);

	return OidIsValid(extension) && strcmp(get_func_name(function), name) == 0 &&
		   getExtensionOfObject(ProcedureRelationId, function) == extension;
}

static bool
reads_row_b(Node *node, void *unused)
{
	if (node != NULL && IsA(node, Param))
		return ((Param *) node)->paramid % 2 == 0;
	return expression_tree_walker(node, reads_row_b, unused);
}

/* "function" is one of pg_trgm's, whose arguments must be the same expression of either row. */
static TrigramSieve *
make_sieve(Oid function, List *arguments, double threshold)
{
	Node *of_a = reads_row_b(linitial(arguments), NULL) ? lsecond(arguments) : linitial(arguments);
	Node *of_b = of_a == linitial(arguments) ? lsecond(arguments) : linitial(arguments);

	if (reads_row_b(of_a, NULL) || !equal(repl_rule_mirror(of_a), of_b) ||
		contain_volatile_functions(of_a))
		return NULL;

	List *name = list_make2(makeString(get_namespace_name(get_func_namespace(function))),
							makeString("show_trgm"));
	Oid show = LookupFuncName(name, 1, (Oid[]){TEXTOID}, false);
	TrigramSieve *sieve = palloc(sizeof(TrigramSieve));

	*sieve = (TrigramSieve){(Expr *) makeFuncExpr(show, TEXTARRAYOID, list_make1(of_a), InvalidOid,
												  exprCollation(of_a), COERCE_EXPLICIT_CALL),
							threshold - ROUNDING};
	return sieve;
}

static TrigramSieve *
find_in_comparison(const OpExpr *comparison)
{
	const FuncExpr *call = linitial(comparison->args);
	const Const *bound = llast(comparison->args);
	Oid function = comparison->opfuncid;
	bool is_double = function == F_FLOAT48GT || function == F_FLOAT48GE;

	if ((!is_double && function != F_FLOAT4GT && function != F_FLOAT4GE) || !IsA(call, FuncExpr) ||
		!IsA(bound, Const) || bound->constisnull || !is_of_pg_trgm(call->funcid, "similarity"))
		return NULL;
	return make_sieve(call->funcid, call->args,
					  is_double ? DatumGetFloat8(bound->constvalue)
								: DatumGetFloat4(bound->constvalue));
}

TrigramSieve *
repl_trigram_sieve_find(Expr *rule)
{
	List *demands = make_ands_implicit(rule);

	foreach_item (OpExpr, demand, demands)
	{
		if (!IsA(demand, OpExpr))
			continue;

		/* The setting exists once the library is loaded, which looking the function up does. */
		if (is_of_pg_trgm(demand->opfuncid, "similarity_op"))
		{
			fmgr_info(demand->opfuncid, &(FmgrInfo){0});
			return make_sieve(
				demand->opfuncid, demand->args,
				strtod(GetConfigOption("pg_trgm.similarity_threshold", false, false), NULL));
		}

		TrigramSieve *sieve = find_in_comparison(demand);

		if (sieve != NULL)
			return sieve;
	}
	return NULL;
}

Sketch
repl_trigram_sketch(Datum trigrams, bool isnull)
{
	Sketch sketch = {0};
	Datum *elements;

	if (isnull)
		return sketch;
	deconstruct_array(DatumGetArrayTypeP(trigrams), TEXTOID, -1, false, TYPALIGN_INT, &elements,
					  NULL, &sketch.count);
	for (int i = 0; i < sketch.count; i++)
	{
		const text *trigram = DatumGetTextPP(elements[i]);
		uint32 hash = hash_bytes((const unsigned char *) VARDATA_ANY(trigram),
								 (int) VARSIZE_ANY_EXHDR(trigram));

		sketch.bits[hash / 64 % SKETCH_WORDS] |= UINT64CONST(1) << hash % 64;
	}
	return sketch;
}

bool
repl_trigram_sieve_passes(const TrigramSieve *sieve, const Sketch *a, const Sketch *b)
{
	int unshared = 0;

	for (int i = 0; i < SKETCH_WORDS; i++)
		unshared += pg_popcount64(a->bits[i] ^ b->bits[i]);

	int shared = Min((a->count + b->count - unshared) / 2, Min(a->count, b->count));

	return shared >= sieve->threshold * (a->count + b->count - shared);
}
