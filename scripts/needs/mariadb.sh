# shellcheck shell=bash
# The "core" packages have the programs, but no system service.
require_packages mariadb-server-core mariadb-client-core
# Our own source reads only the wrapper's settings.  Where it is packaged, we test with the real one.
! is_packaged_postgres || require_extension mysql_fdw mysql-fdw
