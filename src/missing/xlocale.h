/*
 * xlocale.h
 *	  Stands in for a header that glibc 2.26 removed.  A PostgreSQL built on an older one needs it.
 */
#include <locale.h>
