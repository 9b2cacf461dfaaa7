/*
 * chacha20.c
 *	  Enciphers its input with our ChaCha20, under the key whose bytes count from 0 to 31.
 *
 * Usage: chacha20 STREAM OFFSET PIECE, where PIECE is the number of bytes for each call.
 */
#include "support/chacha20.c" /* NOLINT(bugprone-suspicious-include) */

int
main(int argc, char **argv)
{
	ChachaKey key;
	char piece[4096];
	size_t length;

	if (argc != 4)
		return EXIT_FAILURE;

	uint64 stream = strtoull(argv[1], NULL, 0);
	uint64 offset = strtoull(argv[2], NULL, 0);
	size_t size = strtoul(argv[3], NULL, 0);

	for (uint32 i = 0; i < lengthof(key.words); i++)
		key.words[i] = 0x03020100 + i * 0x04040404;
	for (; (length = fread(piece, 1, Min(size, sizeof(piece)), stdin)) > 0; offset += length)
	{
		repl_chacha20(&key, stream, offset, piece, length);
		fwrite(piece, 1, length, stdout);
	}
	return EXIT_SUCCESS;
}
