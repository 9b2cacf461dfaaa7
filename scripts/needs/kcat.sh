# shellcheck shell=bash
require_packages kcat
