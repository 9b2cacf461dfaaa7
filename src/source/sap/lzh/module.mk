lzh_HEADERS = zlib.h
lzh_LIBS = -lz
lzh_PACKAGES = zlib1g-dev
