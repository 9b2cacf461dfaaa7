/*
 * encoder.h
 *	  Turns records into one file of some format.
 *
 * An encoder lives in the memory context that was current when it was made.
 */
#ifndef REPL_FILES_ENCODER_H
#define REPL_FILES_ENCODER_H

#include "nodes/bitmapset.h"

#include "transport/draft.h"
#include "target/files/options.h"

#define RECORD_TAKEN (-1)

typedef struct Encoder Encoder;

struct Encoder
{
	/* Returns RECORD_TAKEN, or else a column whose type in the file cannot hold its value. */
	int (*put)(Encoder *encoder, const Record *record);
	/* Completes the draft, which has a record at least. */
	void (*finish)(Encoder *encoder);

	int64 size; /* so far, before any compression */
};

extern Encoder *repl_csv_encoder(const FilesOptions *options, const Layout *layout, Draft *draft);
extern Encoder *repl_json_encoder(const FilesOptions *options, const Layout *layout, Draft *draft);
/* The columns in "as_text" are written as text, whatever their types. */
extern Encoder *repl_parquet_encoder(const FilesOptions *options, const Layout *layout,
									 const Bitmapset *as_text, Draft *draft);
/* Raises an error if no Parquet file of this layout can be written. */
extern void repl_parquet_check(const Layout *layout);
/* NULL if Parquet's types hold every value of this layout. */
extern Vetter *repl_parquet_vetter(const Layout *layout);

#endif /* REPL_FILES_ENCODER_H */
