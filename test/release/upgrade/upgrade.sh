#!/usr/bin/env bash
# Records, policies and rights survive pg_upgrade, in a database of each edition,
# and in one that is still at 1.0 and is updated afterwards.
set -euo pipefail
. test/tools/checks.sh

top=$PWD
databases=(extension portable old_extension old_portable)
PGHOST=$(mktemp -d "$SANDBOX/pg.XXXXXX")
export PGHOST PGUSER=postgres PGOPTIONS='-c search_path=idempotency,public' PGDATABASE=postgres
cd "$PGHOST"
trap 'pg_ctl stop -s -D new 2>/dev/null || pg_ctl stop -s -D old 2>/dev/null' EXIT

# create_cluster BINDIR DIRECTORY
create_cluster() {
	"$1/initdb" --no-sync --auth=trust --username=postgres --encoding=UTF8 --no-locale \
		--data-checksums "$2" >/dev/null
	cat >>"$2/postgresql.conf" <<-END
		listen_addresses = ''
		unix_socket_directories = '$PGHOST'
		fsync = off
		shared_preload_libraries = 'pg_idempotency'
		idempotency.purge_interval = 0
	END
}

# Everything that must be the same afterwards.
contents() {
	sql "SELECT scope, key, md5(k::text) FROM idempotency_keys k ORDER BY 1, 2;
		TABLE policies;
		SELECT role::text, level FROM access ORDER BY 1, 2;
		SELECT oid::regprocedure::text, rolname FROM pg_proc, (SELECT rolname FROM pg_roles) r
		 WHERE pronamespace = 'idempotency'::regnamespace AND rolname !~ '^pg_'
		   AND has_function_privilege(rolname, oid, 'EXECUTE') ORDER BY 1, 2;
		SELECT table_name, grantee, privilege_type FROM information_schema.table_privileges
		 WHERE table_schema = 'idempotency' ORDER BY 1, 2, 3;
		SELECT extname, extconfig::regclass[] FROM pg_extension ORDER BY 1;
		SELECT fingerprint('{\"é\": [1e1, 0.10]}'), derive_key('shöp', 'k', 'step')"
}

# The SQLSTATE with which a role's statement fails.
error_of() {
	sql "$2" -U "$1" -v VERBOSITY=sqlstate 2>&1 | sed -n 's/.*ERROR: *//p' || true
}

check_behaviour() {
	local claim="claim('shöp', key, fingerprint('{\"amount\": 149.99}'), 'pay')"

	is "$(sql "SELECT key, outcome, attempt, status, checkpoint, c.body = r.body
		FROM tokens, response r, $claim c WHERE key <> 'expired' ORDER BY key" -U app)" \
		"$(printf '%s\n' 'completed|replay|1|201||t' 'erased|erased|1|||' 'failed|replay|1|402||' \
			'in doubt|in_doubt|1|||' 'lapsed|acquired|2||{"step": 2}|' \
			'released|acquired|2||{"step": 2}|' 'running|in_progress|1|||')" \
		"$1: each record gives its outcome"
	is "$(sql "SELECT complete('shöp', key, token) FROM tokens WHERE key = 'running';
		SELECT outcome FROM tokens, $claim WHERE key = 'running'" -U app | xargs)" replay \
		"$1: a token from before the upgrade still finishes"
	is "$(error_of app "SELECT complete('shöp', key, token) FROM tokens WHERE key = 'lapsed'")" ID001 \
		"$1: a replaced one does not"
	is "$(sql "SELECT count(*) FROM generate_series(1, 1001) i WHERE first_time('queue', i::text)" -U app)" 1 \
		"$1: only a new message is seen for the first time"
	is "$(sql "SELECT round(extract(epoch FROM expires_at - created_at) / 3600)
		FROM claim('shöp', 'new', NULL, 'pay')" -U app)" 722 "$1: the policy applies"
	is "$(sql 'SELECT outcome, checkpoint FROM (SELECT scope, key FROM in_doubt) d, recover(scope, key)' -U oncall)" \
		'acquired|{"step": 2}' "$1: the operator recovers the key in doubt"
	is "$(sql 'SELECT in_doubt FROM health' -U watcher)" 0 "$1: the monitor reads health"
	is "$(error_of watcher "SELECT first_time('queue', 'x')") $(error_of app 'TABLE idempotency_keys')" \
		'42501 42501' "$1: nobody gained rights"
}

create_cluster "$OLD_BINDIR" old
create_cluster "$NEW_BINDIR" new

"$OLD_BINDIR/pg_ctl" start -s -D old -l old.log
sql 'CREATE ROLE app LOGIN; CREATE ROLE watcher LOGIN; CREATE ROLE oncall LOGIN; CREATE ROLE owner LOGIN;
	CREATE DATABASE extension; CREATE DATABASE portable OWNER owner;
	CREATE DATABASE old_extension; CREATE DATABASE old_portable OWNER owner'
sql 'CREATE EXTENSION pg_idempotency' -d extension
psql -Xq -v ON_ERROR_STOP=1 -U owner -d portable -f "$top/sql/portable.sql"
sql "CREATE EXTENSION pg_idempotency VERSION '1.0'" -d old_extension
psql -Xq -v ON_ERROR_STOP=1 -U owner -d old_portable -f "$top/sql/released/portable--1.0.sql"
for PGDATABASE in "${databases[@]}"; do
	psql -Xq -v ON_ERROR_STOP=1 -f "$top/test/release/upgrade/fill.sql" >/dev/null
	contents >"$PGDATABASE.before"
done
"$OLD_BINDIR/pg_ctl" stop -s -D old

# Version 14 always syncs.
read -ra no_sync <<<"$(pg_upgrade --help | grep -o -e --no-sync)"

# An eager worker must stay away while pg_upgrade runs the servers.
succeeds pg_upgrade env -u PGOPTIONS "$NEW_BINDIR/pg_upgrade" -b "$OLD_BINDIR" -B "$NEW_BINDIR" \
	-d old -D new "${no_sync[@]}" -{o,O}'-c idempotency.purge_interval=1s'
[ -f delete_old_cluster.sh ] || exit 1

pg_ctl start -s -D new -l new.log
for PGDATABASE in "${databases[@]}"; do
	succeeds "$PGDATABASE: records, policies and rights are unchanged" diff "$PGDATABASE.before" <(contents)
	case $PGDATABASE in
	old_extension) succeeds "$PGDATABASE: it updates" sql 'ALTER EXTENSION pg_idempotency UPDATE' ;;
	old_portable) succeeds "$PGDATABASE: it updates" sql "$(<"$top/sql/portable.sql")" -U owner ;;
	esac
	check_behaviour "$PGDATABASE"
done

is "$(sql 'SELECT purge()' -U oncall -d portable)" 1 'portable: purge() deletes the expired record'
PGDATABASE=extension
sql "ALTER SYSTEM SET idempotency.purge_interval = '1s'; SELECT pg_reload_conf()" >/dev/null
wait_for sql_is_true 'SELECT purged > 0 FROM health'
is "$(sql 'SELECT key FROM tokens EXCEPT SELECT key FROM idempotency_keys')" expired \
	'extension: the worker deletes the expired record'

done_testing
