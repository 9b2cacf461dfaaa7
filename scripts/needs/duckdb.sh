# shellcheck shell=bash
# Debian has no DuckDB.  Its makers publish the C library in a package for Node.js.
# shellcheck source=scripts/needs/npm.sh
source "${checkout:?}/scripts/needs/npm.sh"
duckdb_package=@duckdb/node-bindings-linux-$(uname -m | sed 's/x86_64/x64/; s/aarch64/arm64/')
if [[ -z ${REPLICATION_DUCKDB:-} ]] && require_npm duckdb-1.5 "$duckdb_package@1.5.6-r.1"; then
	export REPLICATION_DUCKDB=$TOOLS/duckdb-1.5/node_modules/$duckdb_package/libduckdb.so
fi
