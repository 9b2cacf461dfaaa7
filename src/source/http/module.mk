http_HEADERS = curl/curl.h libxml/parser.h
http_CPPFLAGS := $(patsubst -I%,-isystem %,$(shell xml2-config --cflags 2>/dev/null))
http_LIBS = -lcurl -lxml2
http_SHARES = src/transport
http_PACKAGES = libcurl4-openssl-dev libxml2-dev
