# shellcheck shell=bash
require_packages sqlite3
require_extension ogr_fdw ogr-fdw
