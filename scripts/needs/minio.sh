# shellcheck shell=bash
if [[ -z ${REPLICATION_MINIO:-} ]] && require_conda minio minio-server; then
	export REPLICATION_MINIO=$TOOLS/minio/bin/minio
fi
