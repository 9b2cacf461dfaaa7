mysql_HEADERS = mysql.h zlib.h
mysql_CPPFLAGS := $(patsubst -I%,-isystem %,$(shell mariadb_config --include 2>/dev/null))
# Without zstd, all works but MySQL's compressed transactions.
mysql_LIBS := $(shell mariadb_config --libs 2>/dev/null) -lz \
	$(shell $(CC) -include zstd.h -E -x c /dev/null >/dev/null 2>&1 && echo -lzstd)
mysql_PACKAGES = libmariadb-dev zlib1g-dev libzstd-dev
