/*
 * vetter.c
 *	  Finds the values that fit their column but not its type in Parquet.
 *
 * A file in which the column had another type would break those who read the folder as a whole.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "support/support.h"
#include "target/files/encoder.h"
#include "target/files/parquet/vector.h"

typedef struct Trial
{
	int position;
	Vector vector;
} Trial;

typedef struct ParquetVetter
{
	Vetter vetter;
	const Layout *layout;
	List *trials;
} ParquetVetter;

static _Noreturn void
refuse(const LayoutColumn *column, const Vector *vector)
{
	ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg("a value of column \"%s\" does not fit Parquet's counterpart of %s",
				   column->name, format_type_with_typemod(column->type, column->typmod)),
			errdetail("That cannot hold %s.", repl_vector_misfits(vector)),
			errhint("Convert the value, or cast the column to text, in the table's projection; or "
					"give the server the option misfits 'text'; or set on_error => 'quarantine'."));
}

static void
vet(Vetter *vetter, const Row *row)
{
	ParquetVetter *self = (ParquetVetter *) vetter;

	foreach_item (Trial, trial, self->trials)
		if (!row->nulls[trial->position] &&
			!repl_vector_can_hold(&trial->vector, row->values[trial->position]))
			refuse(&self->layout->columns[trial->position], &trial->vector);
}

Vetter *
repl_parquet_vetter(const Layout *layout)
{
	ParquetVetter *self = palloc(sizeof(ParquetVetter));

	*self = (ParquetVetter){{vet}, layout, NIL};
	for (int i = 0; i < layout->ncolumns; i++)
	{
		Trial *trial = palloc(sizeof(Trial));

		trial->position = i;
		repl_vector_init(&trial->vector, layout->columns[i].type, layout->columns[i].typmod, false,
						 1);
		if (repl_vector_misfits(&trial->vector) != NULL)
			self->trials = lappend(self->trials, trial);
	}
	return self->trials == NIL ? NULL : &self->vetter;
}
