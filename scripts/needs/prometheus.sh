# shellcheck shell=bash
# Unpacked, since installing these packages would start their services.
export REPLICATION_PROMETHEUS=$TOOLS/prometheus/usr/bin
if [[ ! -x $REPLICATION_PROMETHEUS/prometheus-postgres-exporter ]]; then
	echo "Unpacking Prometheus in $TOOLS/prometheus" >&2
	downloads=$(mktemp -d)
	apt_get update || true
	(cd "$downloads" && apt-get -qq -o APT::Sandbox::User=root download prometheus prometheus-postgres-exporter)
	(cd "$downloads" && apt-get -qq -o APT::Sandbox::User=root download promtool 2>/dev/null) || true
	as_root mkdir -p "$TOOLS"
	for archive in "$downloads"/{promtool_,prometheus_,prometheus-}*.deb; do
		[[ ! -e $archive ]] || as_root dpkg-deb --extract "$archive" "$TOOLS/prometheus"
	done
	rm -r "$downloads"
fi
