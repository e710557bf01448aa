#!/usr/bin/env bash
# dpkg upgrades the packages of 1.0 to those in the folder PACKAGES, in a private
# root, under a running server.  Then the steps of docs/install.md are taken.
#
# The packages of 1.0 are made here from its frozen SQL and libpgidem.  Its
# server library is today's code behind that release's symbols.  To start from
# the real ones, name their folder in OLD_PACKAGES.
set -euo pipefail
. test/tools/checks.sh

top=$PWD
work=$(mktemp -d)
root=$work/root
pg_config=/usr/bin/pg_config
extension=postgresql-$(basename "$(dirname "$("$pg_config" --bindir)")")-idempotency
share=$("$pg_config" --sharedir)/extension
lib=/usr/lib/$(dpkg-architecture -q DEB_HOST_MULTIARCH)

# pack NAME: makes a package of the folder NAME.
pack() {
	mkdir "$1/DEBIAN"
	printf '%s\n' "Package: $1" 'Version: 1.0.0-1' "Architecture: $(dpkg --print-architecture)" \
		'Maintainer: test <test@localhost>' 'Description: release 1.0' >"$1/DEBIAN/control"
	dpkg-deb --root-owner-group -Znone --build "$1" . >/dev/null
}

make_old_packages() {
	local script=$top/sql/released/pg_idempotency--1.0.sql client=$top/test/release/1.0/libpgidem pkglib libpq
	pkglib=$("$pg_config" --pkglibdir)
	read -ra libpq < <(pkg-config --cflags --libs libpq)
	mkdir -p "$extension$share" "$extension$pkglib" "libpgidem1$lib"

	cp "$script" "$extension$share"
	sed "s/^default_version = .*/default_version = '1.0'/" "$top/extension/pg_idempotency.control" \
		>"$extension$share/pg_idempotency.control"
	{
		echo '{ global: Pg_magic_func; _PG_init; pg_finfo_*; *_main;'
		grep -oP "'MODULE_PATHNAME', '\K\w+" "$script" | sed 's/$/;/'
		echo 'local: *; };'
	} >symbols
	cc -shared -Wl,--version-script=symbols -o "$extension$pkglib/pg_idempotency.so" "$top"/extension/{.,*}/*.o
	pack "$extension"

	cc -shared -fPIC -std=c99 -D_DEFAULT_SOURCE -DPGIDEM_VERSION='"1.0"' -o "libpgidem1$lib/libpgidem.so.1.0" \
		-Wl,-soname,libpgidem.so.1,--version-script="$client/exports.map" "$client"/*.c "${libpq[@]}"
	ln -s libpgidem.so.1.0 "libpgidem1$lib/libpgidem.so.1"
	pack libpgidem1
}

# install_packages FOLDER: what they depend on is outside the root.
install_packages() {
	PATH=$PATH:/usr/sbin:/sbin dpkg --root="$root" --log=/dev/null --force-not-root --force-depends \
		--install "$1/$extension"_*.deb "$1"/libpgidem1_*.deb
}

records() {
	sql 'SELECT ctid, xmin, md5(k::text) FROM idempotency.idempotency_keys k ORDER BY scope, key;
		TABLE idempotency.policies; SELECT role::text, level FROM idempotency.access ORDER BY 1, 2'
}

cd "$work"
[ -n "${OLD_PACKAGES-}" ] || make_old_packages
PATH=$("$top/test/tools/copy-postgres" "$pg_config" "$root"):$PATH
mkdir -p "$root"/var/lib/dpkg/{info,updates}
succeeds 'the packages of 1.0 install' install_packages "${OLD_PACKAGES:-$work}"

PGHOST=$(mktemp -d "$SANDBOX/pg.XXXXXX")
export PGHOST PGDATA=$PGHOST/data PGUSER=postgres PGDATABASE=postgres
initdb --no-sync --auth=trust --username=postgres --encoding=UTF8 --no-locale >/dev/null
trap 'pg_ctl stop -s -m immediate' EXIT
pg_ctl start -s -l server.log -o "-h '' -k '$PGHOST' -c fsync=off \
	-c shared_preload_libraries=pg_idempotency -c idempotency.purge_interval=0"

version="SELECT extversion FROM pg_extension WHERE extname = 'pg_idempotency'"
is "$(sql "CREATE EXTENSION pg_idempotency; $version")" 1.0 'and give that release'
sql 'CREATE ROLE app LOGIN; CREATE ROLE watcher; CREATE ROLE oncall LOGIN'
sql "$(<"$top/test/release/upgrade/fill.sql")" >/dev/null
before=$(records)
cc -I"$top/test/release/1.0/libpgidem" -I"$("$pg_config" --includedir)" -o old_program \
	"$top/test/release/compatibility/old_program.c" "$root$lib/libpgidem.so.1" -lpq

succeeds 'dpkg upgrades them' install_packages "$PACKAGES"
release=$(sed -n "s/^default_version = '\(.*\)'/\1/p" "$root$share/pg_idempotency.control")
is "$(cd "$root$share" && echo pg_idempotency--*)" \
	"pg_idempotency--1.0--$release.sql pg_idempotency--1.0.sql pg_idempotency--$release.sql" \
	'the package has both releases, and the update'

update=$("$top"/test/tools/doc-block docs/install.md 'ALTER EXTENSION')
like "$(sql "$update" 2>&1 || true)" "older than $release.*Restart the server" 'an update before the restart says what is missing'

replays="SELECT outcome, status FROM idempotency.claim('shöp', 'completed', idempotency.fingerprint('{\"amount\": 149.99}'), 'pay')"
is "$(sql "$version; $replays")" $'1.0\nreplay|201' 'and the server goes on'
pg_ctl restart -s -l server.log
is "$(sql "$version; $replays")" $'1.0\nreplay|201' 'after the restart, the new library serves 1.0'

succeeds 'the extension updates' sql "$update"
is "$(sql "$version; SELECT idempotency.api_version()" | uniq)" "$release" 'to the new release'
is "$(records)" "$before" 'records, policies and levels are untouched'
is "$(sql "SELECT idempotency.complete('shöp', key, token) FROM tokens WHERE key = 'running'; $replays;
	SELECT key FROM idempotency.first_time_batch('queue', '{1000,1001}')" -U app | xargs)" 'replay|201 1001' \
	'the application finishes its lease, gets its replays and has the new calls'

sql 'SELECT idempotency.purge()' >/dev/null
is "$(LD_LIBRARY_PATH=$root$lib ./old_program '' shop)" \
	"version $release"$'\n'"$(<"$top/test/release/compatibility/old_program.out")" \
	'a program that was linked before the upgrade runs on the new libpgidem'

done_testing
