# shellcheck shell=bash
command -v npm >/dev/null || require_packages nodejs npm

# require_npm NAME PACKAGE installs into $TOOLS/NAME, and runs none of the package's scripts.
require_npm() {
	local prefix=$TOOLS/$1
	[[ ! -e $prefix/.complete ]] || return 0
	echo "Installing $2 in $prefix" >&2
	(umask 022 && as_root "$(command -v npm)" install --prefix "$prefix" --silent --ignore-scripts \
		--no-audit --no-fund "$2" >&2) && as_root touch "$prefix/.complete"
}
