# shellcheck shell=bash
require_packages sysbench pgloader
