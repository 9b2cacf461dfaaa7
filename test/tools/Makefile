# Programs that the tests and the benchmark run.  The scripts build them into BINDIR.
PG_CONFIG ?= pg_config
LIBDIR := $(shell $(PG_CONFIG) --libdir)
LIBS = -L$(LIBDIR) -Wl,-rpath,$(LIBDIR) -lpq
LEFT_OUT := $(shell $(CC) -E -include librdkafka/rdkafka.h -x c /dev/null >/dev/null 2>&1 || echo kafka_mock.c)

all: $(patsubst %.c,$(BINDIR)/%,$(filter-out $(LEFT_OUT),$(wildcard *.c)))

$(BINDIR)/kafka_mock: LIBS = -lrdkafka
$(BINDIR)/chacha20: LIBS = -I../../src -idirafter ../../src/missing -isystem $(shell $(PG_CONFIG) --includedir-server)
$(BINDIR)/chacha20: ../../src/support/chacha20.c

$(BINDIR)/%: %.c
	$(CC) -O2 -Wall -Wextra $(WERROR) -D_GNU_SOURCE -I$(shell $(PG_CONFIG) --includedir) -o $@ $< $(LIBS)
