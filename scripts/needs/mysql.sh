# shellcheck shell=bash
# Debian has no MySQL.  Without one, only the tests that need it fail.
if [[ -z ${REPLICATION_MYSQLD:-} ]] && require_conda mysql-8 mysql-server=8; then
	export REPLICATION_MYSQLD=$TOOLS/mysql-8/bin/mysqld
fi
