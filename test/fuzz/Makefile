# One libFuzzer program for each C file, built into BINDIR.  "scripts/test fuzz" runs them.
#
# Each includes the source that it tests, and stands in for the few server functions that it reaches.
# The linker drops all that it does not reach.
PG_CONFIG ?= pg_config
CLANG ?= clang

all: $(patsubst %.c,$(BINDIR)/fuzz_%,$(wildcard *.c))

$(BINDIR)/fuzz_%: %.c
	$(CLANG) -g -O1 -Wall -Wextra -Wno-unused-parameter -Wno-ignored-attributes $(WERROR) -D_GNU_SOURCE -I../../src \
		-idirafter ../../src/missing \
		-isystem $(shell $(PG_CONFIG) --includedir-server) -isystem $(shell $(PG_CONFIG) --includedir) \
		-fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
		-ffunction-sections -Wl,--gc-sections,-z,start-stop-gc \
		-o $@ $< -L$(shell $(PG_CONFIG) --pkglibdir) -L$(shell $(PG_CONFIG) --libdir) -lpgcommon -lpgport -lz -lm
