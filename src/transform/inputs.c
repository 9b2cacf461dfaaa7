/*
 * inputs.c
 *	  The source's columns: finding them by name, and asking for those that are used.
 */
#include "postgres.h"

#include "transform/pipeline.h"

bool
repl_input_qualifier_matches(const Pipeline *pipeline, const ColumnRef *reference)
{
	const List *fields = reference->fields;

	switch (list_length(fields))
	{
		case 1:
			return true;
		case 2:
			return strcmp(strVal(linitial(fields)), pipeline->table->name) == 0;
		case 3:
			return strcmp(strVal(linitial(fields)), pipeline->table->schema) == 0 &&
				   strcmp(strVal(lsecond(fields)), pipeline->table->name) == 0;
		default:
			return false;
	}
}

int
repl_input_resolve(const Pipeline *pipeline, const ColumnRef *reference)
{
	Node *last = llast(reference->fields);

	if (!IsA(last, String) || !repl_input_qualifier_matches(pipeline, reference))
		return -1;
	return repl_description_find(pipeline->table, strVal(last));
}

void
repl_input_refuse_unknown(const Pipeline *pipeline, const char *name)
{
	List *names = NIL;

	for (int i = 0; i < pipeline->table->ncolumns; i++)
		names = lappend(names, unconstify(char *, pipeline->table->columns[i].name));
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
			errmsg("column \"%s\" does not exist in source table %s", name, pipeline->table_name),
			names == NIL
				? errhint("The table has no columns.")
				: errhint("Use one of its columns: %s.", repl_text_join(names, ", ", true)));
}

char *
repl_input_label(const Pipeline *pipeline, int position)
{
	return psprintf("column \"%s\" of source table %s", pipeline->table->columns[position].name,
					pipeline->table_name);
}

/* The resolver may run SQL, which must not see the path of the expression being parsed. */
static LocalType
resolve_type(Pipeline *pipeline, const SourceColumn *column, bool may_be_read)
{
	const Resolvers *resolvers = &pipeline->resolvers;
	TypeResolver resolve =
		resolvers->copied == NULL || may_be_read ? resolvers->usual : resolvers->copied;
	int level = repl_search_path_enter((SearchPath){0});
	LocalType type = resolve(column, resolvers->arg);

	repl_search_path_leave(level);
	return type;
}

Input *
repl_input_need(Pipeline *pipeline, int position)
{
	const SourceColumn *column = &pipeline->table->columns[position];
	Input *input = &pipeline->inputs[position];

	if (input->needed)
		return input;

	input->needed = true;
	input->type = resolve_type(pipeline, column, input->may_be_read);
	pipeline->parameters->params[position].ptype = input->type.type;
	if (column->generated != NULL)
		return input;

	repl_decoder_init(&input->decoder, &input->type, pipeline->encoding,
					  repl_input_label(pipeline, position));
	input->decoder.remedy = column->remedy;
	pipeline->transform.feed.formats[position] =
		OidIsValid(input->decoder.receive) ? FORMAT_ANY : FORMAT_TEXT;
	return input;
}

Param *
repl_input_parameter(int position, const LocalType *type)
{
	Param *parameter = makeNode(Param);

	parameter->paramkind = PARAM_EXTERN;
	parameter->paramid = position + 1;
	parameter->paramtype = type->type;
	parameter->paramtypmod = type->typmod;
	parameter->paramcollid = type->collation;
	parameter->location = -1;
	return parameter;
}
