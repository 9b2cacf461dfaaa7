/*
 * chacha20.h
 *	  The ChaCha20 stream cipher of RFC 8439.
 */
#ifndef REPL_CHACHA20_H
#define REPL_CHACHA20_H

typedef struct ChachaKey
{
	uint32 words[8];
} ChachaKey;

/*
 * Enciphers or deciphers in place the bytes at "offset" of a stream, which is the last eight bytes
 * of the nonce.  The block counter runs over into the first four.
 */
extern void repl_chacha20(const ChachaKey *key, uint64 stream, uint64 offset, char *data,
						  size_t length);

#endif /* REPL_CHACHA20_H */
