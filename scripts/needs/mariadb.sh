# shellcheck shell=bash
# The "core" packages have the programs, but no system service.
require_packages mariadb-server-core mariadb-client-core postgresql-15-mysql-fdw
