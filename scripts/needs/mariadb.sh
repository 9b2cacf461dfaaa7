# shellcheck shell=bash
# The "core" packages have the programs, but no system service.
require_packages mariadb-server-core mariadb-client-core
require_extension mysql_fdw mysql-fdw
