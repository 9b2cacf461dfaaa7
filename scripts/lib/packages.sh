# shellcheck shell=bash
# Installs the Debian packages that a script needs, without asking questions.

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

as_root() {
	if ((EUID == 0)); then "$@"; else sudo --non-interactive "$@"; fi
}

apt_get() {
	as_root env DEBIAN_FRONTEND=noninteractive \
		apt-get -qq -o DPkg::Lock::Timeout=300 "$@" </dev/null >/dev/null
}

is_offered() {
	[[ $(LC_ALL=C apt-cache policy "$1" 2>/dev/null) == *'Candidate: '[0-9]* ]]
}

# Where there is no dpkg, it is up to the user to provide the programs.
require_packages() {
	local package missing=()
	command -v dpkg-query >/dev/null || return 0
	for package; do
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
			missing+=("$package")
	done
	((${#missing[@]} > 0)) || return 0

	echo "Installing ${missing[*]}" >&2
	apt_get update || echo "Could not refresh the package lists; trying the old ones." >&2
	apt_get install --yes --no-install-recommends "${missing[@]}" ||
		die "could not install packages; as root, run: apt-get install ${missing[*]}"
}

# Programs that Debian does not have are kept here between runs.
readonly TOOLS=/opt/replication-test

# require_conda NAME PACKAGE... installs from conda-forge into $TOOLS/NAME.
require_conda() {
	local prefix=$TOOLS/$1 micromamba
	[[ ! -e $prefix/.complete ]] || return 0
	echo "Installing ${*:2} in $prefix" >&2
	if micromamba=$(command -v micromamba) && (umask 022 && as_root "$micromamba" create --yes --quiet \
		--prefix "$prefix" --override-channels --channel conda-forge "${@:2}" >&2); then
		as_root touch "$prefix/.complete"
	else
		echo "Could not install ${*:2}, which takes micromamba." >&2
		return 1
	fi
}

# What each module.mk names as NAME_PACKAGES.
require_connector_packages() {
	local packages
	mapfile -t packages < <(find "${checkout:?}/src" -name module.mk -exec sed -n 's/^[a-z0-9_]*_PACKAGES = //p' {} + | tr ' ' '\n' | sort -u)
	require_packages "${packages[@]}"
}

# A file says "# Needs: NAME..." for the programs that scripts/needs/NAME.sh provides.
needs_of() {
	sed -n 's/^# Needs: //p' "$@" </dev/null | tr ' ' '\n' | sort -u
}

# By need, why it cannot be met with this PostgreSQL.
# shellcheck disable=SC2034
declare -A absent=()

require_needs_of() {
	local need
	for need in $(needs_of "$@"); do
		# shellcheck source=/dev/null
		source "${checkout:?}/scripts/needs/$need.sh"
	done
}
