bigquery_HEADERS = curl/curl.h openssl/evp.h
bigquery_LIBS = -lcurl -lcrypto
bigquery_SHARES = src/transport
bigquery_PACKAGES = libcurl4-openssl-dev libssl-dev
