#!/usr/bin/env bash
# pgidem install, in both editions.
set -euo pipefail
. test/clients/pgidem/support.sh

version=$(pgidem --version | cut -d ' ' -f 2)
summary='"\(.action) \(.edition) \(.version)"'
sql 'CREATE ROLE shop LOGIN; CREATE ROLE "Web App" LOGIN'

new_database() {
	sql "CREATE DATABASE $1 OWNER shop" -d postgres -U postgres
	export PGDATABASE=$1
}

may_begin() {
	sql "SELECT outcome FROM idempotency.http_begin('s', 'k', 'POST', '/')" -U 'Web App' 2>&1
}

for edition in extension portable; do
	[ "$edition" = extension ] || export PGUSER=shop

	new_database "fresh_$edition"
	fails "$edition: an unknown role" 2 'role "absent" does not exist' install --grant absent=monitor
	is "$(sql "SELECT to_regnamespace('idempotency')")" '' 'leaves nothing installed'
	is "$(json "$summary" install --grant 'Web App = Application')" "installed $edition $version" 'it installs'
	is "$(may_begin)" acquired 'and grants'
	is "$(json "$summary" install)" "none $edition $version" 'a second time, nothing is due'
	PGUSER='Web App' fails 'only the owner may grant' 2 'permission denied' install --grant 'Web App=operator'

	# Both wait for the lock, so the second must look again once it has it.
	new_database "race_$edition"
	hold 'SELECT pg_advisory_xact_lock(7594306396727371124)'
	json .action install >"$work/a" &
	racers=($!)
	json .action install >"$work/b" &
	racers+=($!)
	wait_for_waiters 2
	let_go
	wait "${racers[@]}"
	is "$(sort "$work"/{a,b} | xargs)" 'installed none' 'of two at once, one installs'

	for old in 1.0 1.1; do
		new_database "from_${old/./_}_$edition"
		if [ "$edition" = extension ]; then
			sql "CREATE EXTENSION pg_idempotency VERSION '$old'"
		else
			psql -Xq -v ON_ERROR_STOP=1 -f "sql/released/portable--$old.sql"
		fi
		sql "SELECT FROM idempotency.grant_access('\"Web App\"', 'application'), idempotency.first_time('s', 'kept')"
		fails "$old is not updated unasked" 1 "$old.*Run: pgidem install --update" install
		fails 'and other commands refuse it' 2 'Run: pgidem install --update' keys s
		is "$(verdicts doctor)" 'release failed, exit 1' 'doctor finds it'
		is "$(json "$summary" install --update 2>/dev/null)" "updated $edition $version" 'it updates'
		is "$(may_begin) $(json .state inspect s kept)" 'acquired completed' 'with its roles and its keys'
	done
done

new_database restored
pg_dump --no-acl --no-owner fresh_portable | psql -Xq -v ON_ERROR_STOP=1 >/dev/null
like "$(run doctor)" $'FAIL  open functions[^\n]*\n *Fix: pgidem install\n.*exit 1' 'a restore without rights leaves functions open'
like "$(run install)" 'repaired the rights.*give them their levels.*exit 0' 'install says that roles need their levels again'
is "$(verdicts doctor)" 'roles note, exit 0' 'and install closes them'

done_testing
