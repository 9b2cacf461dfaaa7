# shellcheck shell=bash
# Microsoft's emulator of Azure Storage.
# shellcheck source=scripts/needs/npm.sh
source "${checkout:?}/scripts/needs/npm.sh"
if [[ -z ${REPLICATION_AZURITE:-} ]] && require_npm azurite azurite@3.35.0; then
	export REPLICATION_AZURITE=$TOOLS/azurite/node_modules/.bin/azurite-blob
fi
