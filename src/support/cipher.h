/*
 * cipher.h
 *	  Makes temporary files unreadable that hold a source's rows before they are masked.
 */
#ifndef REPL_CIPHER_H
#define REPL_CIPHER_H

/* The stream that leaves bytes as they are. */
#define CIPHER_NONE 0

/* A number that this process never gave before. */
extern uint64 repl_cipher_new_stream(void);
/* One that follows from the data, so that equal data is enciphered alike. */
extern uint64 repl_cipher_stream_for(const char *data, int length);

/*
 * Enciphers or deciphers in place the bytes at "offset" of a stream.  The key is random, and lives
 * only in the memory of this process.
 */
extern void repl_cipher_apply(uint64 stream, uint64 offset, char *data, size_t length);

#endif /* REPL_CIPHER_H */
