#!/usr/bin/env bash
# dpkg upgrades the packages of 1.1, which old-packages left in OLD_RELEASE, to
# those in the folder PACKAGES.  It does so in a private root, under a running
# server.  Then the steps of docs/install.md are taken.
set -euo pipefail
. test/tools/checks.sh

top=$PWD
work=$(mktemp -d)
root=$work/root
pg_config=/usr/bin/pg_config
extension=postgresql-$(basename "$(dirname "$("$pg_config" --bindir)")")-idempotency
share=$("$pg_config" --sharedir)/extension
lib=/usr/lib/$(dpkg-architecture -q DEB_HOST_MULTIARCH)

# install_packages FOLDER [PACKAGE...]: what they depend on is outside the root.
install_packages() {
	PATH=$PATH:/usr/sbin:/sbin dpkg --root="$root" --log=/dev/null --force-not-root --force-depends \
		--install "$1"/{"$extension",libpgidem1,libpgidem-dev}_*.deb "${@:2}"
}

records() {
	sql 'SELECT ctid, xmin, md5(k::text) FROM idempotency.idempotency_keys k ORDER BY scope, key;
		TABLE idempotency.policies; SELECT role::text, level FROM idempotency.access ORDER BY 1, 2'
}

cd "$work"
PATH=$("$top/test/tools/copy-postgres" "$pg_config" "$root"):$PATH
mkdir -p "$root"/var/lib/dpkg/{info,updates}
succeeds 'the packages of 1.1 install' install_packages "$OLD_RELEASE/build"

PGHOST=$(mktemp -d "$SANDBOX/pg.XXXXXX")
export PGHOST PGDATA=$PGHOST/data PGUSER=postgres PGDATABASE=postgres
initdb --no-sync --auth=trust --username=postgres --encoding=UTF8 --no-locale >/dev/null
trap 'pg_ctl stop -s -m immediate' EXIT
pg_ctl start -s -l server.log -o "-h '' -k '$PGHOST' -c fsync=off \
	-c shared_preload_libraries=pg_idempotency -c idempotency.purge_interval=0"

version="SELECT extversion FROM pg_extension WHERE extname = 'pg_idempotency'"
is "$(sql "CREATE EXTENSION pg_idempotency; $version")" 1.1 'and give that release'
sql 'CREATE ROLE app LOGIN; CREATE ROLE watcher; CREATE ROLE oncall LOGIN'
sql "$(<"$top/test/release/upgrade/fill.sql")" >/dev/null
before=$(records)
cc -I"$root/usr/include" -I"$("$pg_config" --includedir)" -o old_program \
	"$OLD_RELEASE/client/c/examples/checkout.c" "$root$lib/libpgidem.so.1" -lpq

succeeds 'dpkg upgrades them' install_packages "$PACKAGES" "$PACKAGES"/pgidem_*.deb
release=$(sed -n "s/^default_version = '\(.*\)'/\1/p" "$root$share/pg_idempotency.control")
is "$(sql "SELECT source FROM pg_extension_update_paths('pg_idempotency')
	WHERE target = '$release' AND path IS NOT NULL ORDER BY 1" | xargs)" '1.0 1.1' 'the package can update each earlier release'

update=$("$top"/test/tools/doc-block docs/install.md 'ALTER EXTENSION')
like "$(sql "$update" 2>&1 || true)" "older than $release.*Restart the server" 'an update before the restart says what is missing'

replays="SELECT outcome, status FROM idempotency.claim('shöp', 'completed', idempotency.fingerprint('{\"amount\": 149.99}'), 'pay')"
is "$(sql "$version; $replays")" $'1.1\nreplay|201' 'and the server goes on'
pg_ctl restart -s -l server.log
is "$(sql "$version; $replays")" $'1.1\nreplay|201' 'after the restart, the new library serves 1.1'

succeeds 'the extension updates' sql "$update"
is "$(sql "$version; SELECT idempotency.api_version()" | uniq)" "$release" 'to the new release'
is "$(records)" "$before" 'records, policies and levels are untouched'
is "$(sql "SELECT idempotency.complete('shöp', key, token) FROM tokens WHERE key = 'running'; $replays;
	SELECT outcome FROM idempotency.http_begin('shöp', 'new', 'POST', '/orders')" -U app | xargs)" 'replay|201 acquired' \
	'the application finishes its lease, gets its replays and has the new calls'
like "$("$root/usr/bin/pgidem" inspect shöp failed)" 402 'pgidem shows a record that 1.1 stored'

is "$(LD_LIBRARY_PATH=$root$lib "$top/test/tools/with-server" -c idempotency.purge_interval=1s ./old_program 2>&1)" \
	"$(<"$OLD_RELEASE/test/clients/examples/demo.out")" 'a program that was linked before the upgrade runs on the new libpgidem'

done_testing
