# shellcheck shell=bash
require_extension wal2json wal2json
