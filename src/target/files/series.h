/*
 * series.h
 *	  Writes one parcel as a series of files.
 */
#ifndef REPL_FILES_SERIES_H
#define REPL_FILES_SERIES_H

#include "target/files/store.h"

typedef struct Series Series;

/*
 * It lives in the current memory context.  If "may_repeat", what the store has of the parcel is
 * left out.
 */
extern Series *repl_series_begin(Store *store, const char *flow_key, const Parcel *parcel,
								 bool may_repeat);
extern void repl_series_put(Series *series, const Record *record);
/* All records are durable on return.  Tells whether the store may also have later parcels. */
extern bool repl_series_end(Series *series);

#endif /* REPL_FILES_SERIES_H */
