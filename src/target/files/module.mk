# DuckDB, which only Parquet needs, is looked for at run time.
files_HEADERS = curl/curl.h
files_LIBS = -lcurl
files_SHARES = src/transport
files_PACKAGES = libcurl4-openssl-dev
