# shellcheck shell=bash
# A Python that has pyarrow, with Parquet and the clients for S3 and Azure.
if [[ -z ${REPLICATION_PYARROW:-} ]] && require_conda pyarrow pyarrow-core libparquet; then
	export REPLICATION_PYARROW=$TOOLS/pyarrow/bin/python
fi
