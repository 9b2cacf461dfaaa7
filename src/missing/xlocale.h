/*
 * xlocale.h
 *	  Stands in for a header that glibc 2.26 removed, and a PostgreSQL built on an older one
 *includes.
 */
#include <locale.h>
