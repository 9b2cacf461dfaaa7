# shellcheck shell=bash
# A folder outside the checkout in which a script builds, installs and runs:
#
#   tree/    a copy of the checkout, which the servers' user can read, and the objects
#   stage/   a private PostgreSQL installation that has the extension
#   run/     data directories and logs of this run
#
# The folder is temporary, unless REPLICATION_BUILD_DIR names one to keep between runs.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

# shellcheck source=scripts/lib/packages.sh
source "$checkout/scripts/lib/packages.sh"
# shellcheck source=scripts/lib/postgres.sh
source "$checkout/scripts/lib/postgres.sh"
# shellcheck source=scripts/lib/servers.sh
source "$checkout/scripts/lib/servers.sh"

open_workspace() {
	umask 022
	workspace=$(realpath -m "${REPLICATION_BUILD_DIR:-$(mktemp -d -t replication.XXXXXX)}")
	tree=$workspace/tree stage=$workspace/stage run=$workspace/run
	mkdir -p "$workspace"
	if [[ ! -e $workspace/.workspace && -n $(ls -A "$workspace") ]]; then
		die "$workspace holds other files; set REPLICATION_BUILD_DIR to a new folder"
	fi
	touch "$workspace/.workspace"
	chmod 755 "$workspace"

	stop_servers
	rm -rf "$run"
	mkdir -p "$run/log"
	((EUID != 0)) || chown -R "$(server_user)" "$run"
	trap close_workspace EXIT
	trap 'exit 130' INT TERM HUP

	# By checksum and without times, so that make rebuilds exactly what has changed.
	rsync --recursive --links --perms --chmod=a+rX --checksum --delete \
		--exclude=.git --exclude='*.o' --exclude='*.so' "$checkout/" "$tree"
	cd "$tree" || exit
	as_server_user test -w "$run" || die "user $(server_user) cannot reach $workspace"
}

close_workspace() {
	local status=$?
	stop_servers
	if ((status != 0)); then
		find "$run" -name PG_VERSION -execdir rm -rf base pg_wal \; 2>/dev/null || true
	elif [[ -z ${REPLICATION_BUILD_DIR:-} ]]; then
		rm -rf "$workspace"
	fi
}

# conda's programs do not look relative to themselves.  Its installer writes their paths into them,
# and leaves room for longer ones, so we can do the same.
move_fixed_paths() {
	STAGE=$stage SHARE=$("$PG_CONFIG" --sharedir) LIB=$("$PG_CONFIG" --pkglibdir) perl -0777 -pi -e '
		my $room = "\0" x length $ENV{STAGE};
		s/(?<=\0)(\Q$ENV{SHARE}\E|\Q$ENV{LIB}\E)$room(?=\0)/$ENV{STAGE}$1/g' "$1"
}

# PostgreSQL looks for extensions relative to its executable, so a copy of that among links to
# the rest is an installation of our own, whatever the version or packaging.
stage_postgres() {
	local option directory bindir
	bindir=$("$PG_CONFIG" --bindir)
	for option in --bindir --sharedir --pkglibdir; do
		directory=$("$PG_CONFIG" "$option")
		mkdir -p "$stage$directory"
		cp --recursive --symbolic-link --no-clobber "$directory"/* "$stage$directory" || true
	done
	cp --remove-destination "$bindir"/{postgres,initdb,pg_ctl,pg_config} "$stage$bindir"
	[[ $("$stage$bindir/pg_config" --pkglibdir) == "$stage"/* ]] || move_fixed_paths "$stage$bindir/postgres"
	mkdir -p "$stage/tools"
	export PATH=$stage$bindir:$stage/tools:$PATH
}

# pgTAP is plain SQL, so the system's serves any PostgreSQL.
stage_pgtap() {
	local extensions
	extensions=$stage$("$PG_CONFIG" --sharedir)/extension
	[[ -e $extensions/pgtap.control ]] || cp "/usr/share/postgresql/$packaged_major"/extension/pgtap* "$extensions"
}

# Arguments go to make, which would not notice that objects were compiled with other ones.
build_extension() {
	local recipe=$workspace/.recipe
	[[ ! -e $recipe || $(<"$recipe") == "$PG_CONFIG $*" ]] || find src -name '*.o' -delete
	echo "$PG_CONFIG $*" >"$recipe"
	make --silent --keep-going --jobs "$(nproc)" PG_CONFIG="$PG_CONFIG" "$@" &&
		make --silent PG_CONFIG="$PG_CONFIG" DESTDIR="$stage" install
}

build_tools() {
	make --silent --directory test/tools PG_CONFIG="$PG_CONFIG" BINDIR="$stage/tools" "$@"
}

# Sets what the modules in test/lib need.  Debian's Perl modules also drive other builds.
prepare_perl() {
	local pgxs
	pgxs=$(dirname "$("$PG_CONFIG" --pgxs)")/..
	export PERL5LIB=$tree/test/lib:$pgxs/test/perl:/usr/lib/postgresql/$packaged_major/lib/pgxs/src/test/perl
	export PG_REGRESS=$pgxs/test/regress/pg_regress TESTDIR=$run
	export TESTDATADIR=$run/tmp_check TESTLOGDIR=$run/tmp_check/log
}
