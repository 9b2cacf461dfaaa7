# shellcheck shell=bash
# Without it, only the tests that need it fail.
require_major 18 || true
