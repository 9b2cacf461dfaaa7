# shellcheck shell=bash
require_extension mysql_fdw mysql-fdw
