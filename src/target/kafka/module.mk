kafka_HEADERS = librdkafka/rdkafka.h
kafka_CPPFLAGS =
kafka_LIBS = -lrdkafka -pthread
kafka_PACKAGES = librdkafka-dev
kafka_SHARES = src/source/kafka
