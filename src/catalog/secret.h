/*
 * secret.h
 *	  The database's masking secret.
 */
#ifndef REPL_CATALOG_SECRET_H
#define REPL_CATALOG_SECRET_H

#define SECRET_BYTES 32

typedef struct Secret
{
	uint8 bytes[SECRET_BYTES];
} Secret;

/* Checks no rights.  Also works in a parallel query and on a standby. */
extern Secret repl_secret_read(void);
extern void repl_secret_store(const Secret *secret);
/* The name of a flow whose target may hold values that are keyed with it, or NULL. */
extern char *repl_secret_find_user(void);

#endif /* REPL_CATALOG_SECRET_H */
