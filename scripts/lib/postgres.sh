# shellcheck shell=bash
# Finds or installs PostgreSQL: the major that the system packages, or any other from conda-forge.

readonly MAJORS=(18 17 16 15)

offered_major() {
	local major
	for major in "${MAJORS[@]}"; do
		! is_offered "postgresql-$major" || { echo "$major" && return; }
	done
	return 1
}

# Prints the major whose packages we use: PG_CONFIG's if that is one of them, or else the newest that
# is installed, or else the newest that this release of Debian or Ubuntu offers.
packaged_major() {
	local major
	for major in "${MAJORS[@]}"; do
		[[ ${PG_CONFIG:-} != /usr/lib/postgresql/$major/* ]] || { echo "$major" && return; }
	done
	for major in "${MAJORS[@]}"; do
		[[ ! -x /usr/lib/postgresql/$major/bin/postgres ]] || { echo "$major" && return; }
	done
	command -v apt-cache >/dev/null || return 0
	offered_major || { apt_get update && offered_major; } || true
}

# require_major MAJOR installs it if need be, and exports its folder as REPLICATION_POSTGRESQL_MAJOR.
require_major() {
	local variable=REPLICATION_POSTGRESQL_$1 prefix=/usr/lib/postgresql/$1
	[[ -z ${!variable:-} ]] || return 0
	if [[ $1 == "$(packaged_major)" || -x $prefix/bin/postgres ]]; then
		require_packages "postgresql-$1" "postgresql-server-dev-$1" libpq-dev
	else
		prefix=$TOOLS/postgresql-$1
		require_conda "postgresql-$1" "postgresql=$1" || return
	fi
	export "$variable=$prefix"
}

# Makes MAJOR the PostgreSQL to build for and run.
choose_major() {
	local variable=REPLICATION_POSTGRESQL_$1
	[[ " ${MAJORS[*]} " == *" $1 "* ]] || die "\"$1\" is none of the supported majors, ${MAJORS[*]}"
	require_major "$1" || die "could not install PostgreSQL $1; set PG_CONFIG to one of your own"
	PG_CONFIG=${!variable}/bin/pg_config
}

# Sets PG_CONFIG, unless the user has, and $packaged_major.  Also installs the arguments, in which
# MAJOR stands for that number.
require_postgres() {
	packaged_major=$(packaged_major)
	if [[ -z ${PG_CONFIG:-} && -n $packaged_major ]]; then choose_major "$packaged_major"; fi
	PG_CONFIG=$(command -v "${PG_CONFIG:-pg_config}") ||
		die "found no PostgreSQL ${MAJORS[-1]} to ${MAJORS[0]}; add apt.postgresql.org to apt, or set PG_CONFIG"
	PG_CONFIG=$(realpath --no-symlinks "$PG_CONFIG")
	require_packages make gcc libc6-dev rsync "${@//MAJOR/$packaged_major}"
}

is_packaged_postgres() {
	[[ $("$PG_CONFIG" --bindir) == "/usr/lib/postgresql/$packaged_major/bin" ]]
}

# For scripts/needs: require_extension NAME PACKAGE provides a third party's extension.  Only the
# system's PostgreSQL has packages of those; with another, this says in $absent what is missing.
require_extension() {
	if is_packaged_postgres; then
		require_packages "postgresql-$packaged_major-$2"
	elif [[ ! -e $("$PG_CONFIG" --sharedir)/extension/$1.control ]]; then
		# shellcheck disable=SC2034
		absent[${need:?}]="this PostgreSQL has no $1"
	fi
}
