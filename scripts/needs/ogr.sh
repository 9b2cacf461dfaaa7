# shellcheck shell=bash
require_packages postgresql-15-ogr-fdw sqlite3
