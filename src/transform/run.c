/*
 * run.c
 *	  Takes one row through a transform.
 *
 * Outputs that only repeat a cell are decoded straight into the row, in one loop.  Inputs that
 * formulas read are decoded into their parameters on first use, so at most once a row.
 */
#include "postgres.h"

#include "storage/proc.h"
#include "utils/memutils.h"

#include "compat.h"
#include "transform/masking/keyed.h"
#include "transform/pipeline.h"

static Datum evaluate(Pipeline *pipeline, Formula *formula, const Cell *cells, bool *isnull);

static bool
is_in_part(const Layout *layout, int column, RowPart part)
{
	return part == WHOLE_ROW || repl_layout_identifies(layout, column);
}

static Steps
plan_part(Pipeline *pipeline, RowPart part)
{
	Steps steps = {.copies = palloc(list_length(pipeline->outputs) * sizeof(Copy))};

	foreach_item (Output, output, pipeline->outputs)
	{
		Input *input = output->input >= 0 ? &pipeline->inputs[output->input] : NULL;

		if (!is_in_part(&pipeline->transform.layout, output_index, part))
			continue;
		if (input == NULL || input->generated != NULL || input->in_formula || output->cast != NULL)
			steps.others = lappend_int(steps.others, output_index);
		else
			steps.copies[steps.ncopies++] = (Copy){output->input, output_index, &input->decoder};
	}
	return steps;
}

/* Does an incomparable output read this input, while no output repeats it? */
static bool
is_in_basis(const Pipeline *pipeline, int input)
{
	foreach_item (Output, output, pipeline->outputs)
		if (output->formula != NULL && !output->formula->comparable &&
			list_member_int(output->formula->reads, input))
			return repl_projection_find(pipeline, input) < 0;
	return false;
}

static void
plan_basis(Pipeline *pipeline)
{
	Layout *basis = &pipeline->basis;

	*basis = (Layout){0};
	for (int i = 0; i < pipeline->table->ncolumns; i++)
	{
		if (!is_in_basis(pipeline, i))
			continue;
		if (basis->columns == NULL)
			basis->columns = palloc(pipeline->table->ncolumns * sizeof(LayoutColumn));

		LayoutColumn *column = &basis->columns[basis->ncolumns++];

		*column = (LayoutColumn){.source_id = i, .comparable = true};
		repl_layout_set_type(column, pipeline->inputs[i].type.type, -1, InvalidOid);
	}
	pipeline->basis_row = repl_row_create(basis);
}

void
repl_steps_plan(Pipeline *pipeline)
{
	for (int i = 0; i < pipeline->table->ncolumns; i++)
		if (!pipeline->inputs[i].in_formula)
			pipeline->inputs[i].decoder.column = pipeline->table->columns[i].name;
	plan_basis(pipeline);
	pipeline->steps[WHOLE_ROW] = plan_part(pipeline, WHOLE_ROW);
	pipeline->steps[KEY_ONLY] = plan_part(pipeline, KEY_ONLY);
}

/*
 * Compiled expressions and what functions cache are good for one transaction, since they hold
 * rights, constraints and inlined bodies.  An error in mid-row may also leave them broken.
 */
static void
refresh_cache(Pipeline *pipeline)
{
	foreach_item (Formula, formula, pipeline->formulas)
		formula->state = NULL;
	for (int i = 0; i < pipeline->table->ncolumns; i++)
		repl_decoder_forget(&pipeline->inputs[i].decoder);
	MemoryContextReset(pipeline->cache);
	pipeline->cache_transaction = repl_local_transaction_id();
}

static void
mark_unchanged(Pipeline *pipeline, Row *row, int output)
{
	if (row->unchanged == NULL)
		row->unchanged = memset(pipeline->unchanged, false, list_length(pipeline->outputs));
	row->unchanged[output] = true;
	row->values[output] = (Datum) 0;
	row->nulls[output] = true;
}

static pg_attribute_always_inline Datum
decode(Pipeline *pipeline, Decoder *decoder, const Cell *cell, bool *isnull)
{
	Datum value;

	*isnull = cell->state != CELL_BINARY && cell->state != CELL_TEXT;
	if (*isnull)
	{
		*isnull = cell->state != CELL_DATUM;
		return *isnull ? (Datum) 0 : PointerGetDatum(cell->data);
	}
	if (likely(repl_decode_quickly(decoder, cell, &value)))
		return value;
	return repl_decode_slowly(decoder, cell, pipeline->cache);
}

/* We asked for whole old rows, so someone has changed what the source captures. */
static void
report_unsent(const Input *input)
{
	ereport(ERROR, errcode(ERRCODE_REPL_GAP),
			errmsg("source did not send the value of %s", input->decoder.label),
			errdetail("The projection, the filter or a generated column needs it."),
			errhint("Leave the table's replica identity as the flow has set it."));
}

static const ParamExternData *
load_input(Pipeline *pipeline, int position, const Cell *cells)
{
	Input *input = &pipeline->inputs[position];
	ParamExternData *parameter = &pipeline->parameters->params[position];

	if (input->loaded_row == pipeline->current_row)
		return parameter;

	if (input->generated != NULL)
		parameter->value = evaluate(pipeline, input->generated, cells, &parameter->isnull);
	else if (cells[position].state == CELL_UNCHANGED)
		report_unsent(input);
	else
		parameter->value = decode(pipeline, &input->decoder, &cells[position], &parameter->isnull);
	input->loaded_row = pipeline->current_row;
	return parameter;
}

static Datum
evaluate(Pipeline *pipeline, Formula *formula, const Cell *cells, bool *isnull)
{
	for (int i = 0; i < list_length(formula->reads); i++)
		load_input(pipeline, list_nth_int(formula->reads, i), cells);
	return repl_formula_run(formula, isnull);
}

static bool
passes_filter(Pipeline *pipeline, const Cell *cells)
{
	bool isnull;
	Datum verdict = evaluate(pipeline, pipeline->filter, cells, &isnull);

	return !isnull && DatumGetBool(verdict);
}

static void
fill_output(Pipeline *pipeline, int position, const Cell *cells, Row *row)
{
	const Output *output = list_nth(pipeline->outputs, position);
	Datum *value = &row->values[position];
	bool *isnull = &row->nulls[position];

	if (output->formula != NULL)
		*value = evaluate(pipeline, output->formula, cells, isnull);
	else if (cells[output->input].state == CELL_UNCHANGED &&
			 pipeline->inputs[output->input].generated == NULL)
	{
		mark_unchanged(pipeline, row, position);
		return;
	}
	else
	{
		const ParamExternData *parameter = load_input(pipeline, output->input, cells);

		*value = parameter->value;
		*isnull = parameter->isnull;
	}
	if (output->cast != NULL)
		*value = repl_cast_run(output->cast, *value, isnull);
}

static inline void
fill_row(Pipeline *pipeline, const Steps *steps, const Cell *cells, Row *row)
{
	const Copy *end = steps->copies + steps->ncopies;
	Datum *values = row->values;
	bool *nulls = row->nulls;

	row->unchanged = NULL;
	for (const Copy *copy = steps->copies; copy < end; copy++)
	{
		const Cell *cell = &cells[copy->input];

		if (unlikely(cell->state == CELL_UNCHANGED))
			mark_unchanged(pipeline, row, copy->output);
		else
			values[copy->output] = decode(pipeline, copy->decoder, cell, &nulls[copy->output]);
	}
	for (int i = 0; i < list_length(steps->others); i++)
		fill_output(pipeline, list_nth_int(steps->others, i), cells, row);
}

/* Without it, a change to these inputs alone would look like no change.  They must be loaded. */
static uint64
hash_basis(const Pipeline *pipeline)
{
	Row *row = pipeline->basis_row;

	for (int i = 0; i < pipeline->basis.ncolumns; i++)
	{
		const ParamExternData *parameter =
			&pipeline->parameters->params[pipeline->basis.columns[i].source_id];

		row->values[i] = parameter->value;
		row->nulls[i] = parameter->isnull;
	}

	uint64 hash = repl_row_hash_image(&pipeline->basis, row);

	/* It is queued, and a short value could be guessed from a plain hash. */
	return pipeline->transform.feed.hides_values
			   ? repl_keyed_hash(&pipeline->secret, "basis", &hash, sizeof(hash)).word
			   : hash;
}

bool
repl_transform_row(Transform *transform, const Cell *cells, RowPart part, Row *row)
{
	Pipeline *pipeline = (Pipeline *) transform;
	RoleScope scope = {0};

	if (unlikely(OidIsValid(pipeline->role)))
		scope = repl_pipeline_enter(pipeline);
	if (unlikely(pipeline->inside_row ||
				 pipeline->cache_transaction != repl_local_transaction_id()))
		refresh_cache(pipeline);
	pipeline->inside_row = true;
	pipeline->current_row++;

	bool passes =
		pipeline->filter == NULL || part == UNFILTERED_KEY || passes_filter(pipeline, cells);

	if (passes)
	{
		if (part != WHOLE_ROW)
			memset(row->nulls, true, list_length(pipeline->outputs));
		fill_row(pipeline, &pipeline->steps[Min(part, KEY_ONLY)], cells, row);
		row->basis = part == WHOLE_ROW && pipeline->basis.ncolumns > 0 ? hash_basis(pipeline) : 0;
	}
	pipeline->inside_row = false;
	if (unlikely(OidIsValid(pipeline->role)))
		repl_role_leave(scope);
	return passes;
}
