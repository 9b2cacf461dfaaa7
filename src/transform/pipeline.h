/*
 * pipeline.h
 *	  The inside of a transform, shared by the files of this folder.
 *
 * Inputs are the source's columns and outputs the layout's.  An output is an input as it is, or
 * the result of a formula; either may then be cast to the type it is stored in.  Formulas see the
 * input at position i as parameter i + 1, which, unlike a Var, also works inside a subquery.
 */
#ifndef REPL_PIPELINE_H
#define REPL_PIPELINE_H

#include "nodes/execnodes.h"
#include "parser/parse_node.h"
#include "utils/plancache.h"

#include "catalog/secret.h"
#include "support/support.h"
#include "transform/decode.h"
#include "transform/transform.h"

typedef struct Pipeline Pipeline;
typedef struct Cast Cast;

typedef struct SearchPath
{
	const char *setting; /* NULL for the pinned one */
	List *left_out;		 /* of char *: schemas in which others could plant a function */
} SearchPath;

/* A text that is to be parsed, and what errors should say about it. */
typedef struct Phrase
{
	const char *text;
	const char *label;	/* what it is: "filter of source table public.orders" */
	const char *remedy; /* for a text that makes no sense */
	bool from_source;	/* the user cannot change it, so the remedy holds for any error */
	SearchPath path;
} Phrase;

/* One expression over the inputs. */
typedef struct Formula
{
	Pipeline *pipeline;
	Phrase phrase;
	const char *label; /* these two are for errors while it runs */
	const char *remedy;
	Node *expression; /* analyzed, but not folded */
	int16 typlen;
	bool typbyval;
	List *reads;			 /* of int: positions of inputs */
	bool comparable;		 /* as in LayoutColumn */
	bool self_contained;	 /* made of immutable pg_catalog functions alone */
	bool needs_path;		 /* may look up names while it runs */
	bool reads_hidden;		 /* so its errors must be concealed */
	CachedPlanSource *query; /* only if it has a subquery */
	ExprState *state;		 /* otherwise these, in the pipeline's cache, or NULL */
	ExprContext *context;
} Formula;

typedef struct Input
{
	bool needed;
	bool may_be_read; /* by a formula that is yet to be planned; set only if resolvers differ */
	bool in_formula;  /* some formula reads it */
	bool is_hidden;	  /* masked or excluded */
	LocalType type;	  /* valid if needed, like the next two */
	Decoder decoder;
	Formula *generated;
	uint64 loaded_row; /* the row whose value its parameter holds */
} Input;

typedef struct Output
{
	const char *name;
	int input; /* position of the input that it repeats, or -1 */
	Formula *formula;
	LocalType type; /* before any cast */
	Cast *cast;
} Output;

/* An output that is decoded straight into the row. */
typedef struct Copy
{
	int input;
	int output;
	Decoder *decoder;
} Copy;

/* How one RowPart is filled. */
typedef struct Steps
{
	int ncopies;
	Copy *copies;
	List *others; /* of int: positions of the outputs that take more than that */
} Steps;

struct Pipeline
{
	Transform transform; /* first, so that each converts to the other */
	MemoryContext context;
	SourceTable *table;
	const char *table_name; /* quoted and qualified */
	int encoding;
	Oid role; /* the shape's */
	Resolvers resolvers;

	Input *inputs;
	List *outputs; /* of Output, in the layout's order */
	Formula *filter;
	List *formulas;		 /* all of them, whatever they are for */
	List *shown_columns; /* private to describe.c */
	Steps steps[KEY_ONLY + 1];
	Layout basis;			 /* the inputs behind Row.basis; a source_id is the position of one */
	Row *basis_row;			 /* reused for their values */
	Secret secret;			 /* only if the transform hides values */
	const char *key_purpose; /* of the hashes that stand for a hidden key in messages */

	ParamListInfo parameters; /* one for each input, then one for the value being cast */
	bool *unchanged;
	uint64 current_row;

	/* What functions and the executor keep between rows; see refresh_cache(). */
	MemoryContext cache;
	LocalTransactionId cache_transaction;
	bool inside_row;
};

/* inputs.c */

/* The position of the input that a reference such as "orders.id" names, or -1. */
extern int repl_input_resolve(const Pipeline *pipeline, const ColumnRef *reference);
/* Is all but the last field of the reference, if anything, the name of the source table? */
extern bool repl_input_qualifier_matches(const Pipeline *pipeline, const ColumnRef *reference);
/* Finds the input's local type, and asks the source for it. */
extern Input *repl_input_need(Pipeline *pipeline, int position);
extern char *repl_input_label(const Pipeline *pipeline, int position);
extern Param *repl_input_parameter(int position, const LocalType *type);
extern _Noreturn void repl_input_refuse_unknown(const Pipeline *pipeline, const char *name);

/* search_path.c */

/* The part of a search_path setting, which may be NULL, that the current user can rely on. */
extern SearchPath repl_search_path_vet(const char *setting);
/* Puts the path in force until repl_search_path_leave() is given the result, or an abort. */
extern int repl_search_path_enter(SearchPath path);
extern void repl_search_path_leave(int level);

/* parse.c */

extern List *repl_parse_select_list(const Phrase *phrase); /* of ResTarget */
extern Node *repl_parse_expression(const Phrase *phrase);
/* The nodes of one kind in a raw tree. */
extern List *repl_parse_collect(Node *raw, NodeTag tag);
/* Analyzes a part of the phrase.  The caller goes on to repl_formula_finish(). */
extern Formula *repl_parse_formula(Pipeline *pipeline, const Phrase *phrase, Node *raw,
								   bool is_condition);
/* An error context callback, whose argument is a Phrase. */
extern void repl_parse_explain(void *arg);
/* A ParserSetupHook, for a Formula. */
extern void repl_parse_set_hooks(ParseState *state, void *formula);

/* inspect.c */

/* Sets comparable, self_contained and needs_path.  "raw" is what it was analyzed from. */
extern void repl_formula_inspect(Formula *formula, Node *raw);

/* comparisons.c */

/*
 * Raises an error if text, which stands in for a missing type, would give an operator its meaning.
 */
extern void repl_formula_check_operators(const Formula *formula, Node *raw);
/* Has it treat text in the source's locale.  Raises an error if it would order otherwise here. */
extern void repl_formula_compare_as_source(Formula *formula);

/* formula.c */

/* A formula for an expression of our own making. */
extern Formula *repl_formula_create(Pipeline *pipeline, Node *expression, const char *label,
									const char *remedy);
/* Has the formula run as a query, which one with a subquery must. */
extern void repl_formula_plan_query(Formula *formula, Node *raw);
/* Makes it ready to run, and checks that the current user may. */
extern void repl_formula_finish(Formula *formula, const char *label, const char *remedy);
/* The expression with its constants worked out. */
extern Expr *repl_formula_fold(Formula *formula);
/* Its parameters must be set.  The result is flat, and in the current memory context. */
extern Datum repl_formula_run(Formula *formula, bool *isnull);

/* generated.c */

/* Is it a generated column whose expression we may not run, by the names in it? */
extern bool repl_generated_is_foreign(const Pipeline *pipeline, int position);
extern Formula *repl_generated_plan(Pipeline *pipeline, int position);

/* projection.c */

/* Sets the outputs, and the layout's columns. */
extern Phrase repl_projection_phrase(const Pipeline *pipeline, const Shape *shape, SearchPath path);
extern void repl_projection_plan(Pipeline *pipeline, const Shape *shape, SearchPath path);
/* The position of the output that stands for an input, or -1 if none has it as it is. */
extern int repl_projection_find(const Pipeline *pipeline, int input);

/* key.c */

/* Sets the layout's key and indexes, and key_is_unique.  True if the key is just the source's. */
extern bool repl_key_plan(Pipeline *pipeline, const Shape *shape);

/* pushdown.c */

/* SQL that holds for every row that passes the filter, or NULL. */
extern char *repl_pushdown_condition(Formula *filter);

/* cast.c */

extern Datum repl_cast_run(Cast *cast, Datum value, bool *isnull);

/* conceal.c */

/* Finds the hidden inputs, and the formulas that read them. */
extern void repl_conceal_plan(Pipeline *pipeline, const Shape *shape);

/* describe.c */

extern void repl_describe_plan(Pipeline *pipeline);

/* plan.c */

/* Runs as the pipeline's role, or else the current user, until repl_role_leave(). */
extern RoleScope repl_pipeline_enter(const Pipeline *pipeline);
/* What the user wrote as that kind of setting. */
extern Phrase repl_pipeline_phrase(const Pipeline *pipeline, const char *kind, const char *text,
								   SearchPath path);

/* run.c */

/* Sorts the outputs into steps; needed again after they change. */
extern void repl_steps_plan(Pipeline *pipeline);

#endif /* REPL_PIPELINE_H */
