#!/usr/bin/env bash
# pgidem doctor finds each fault, and the fix that it prints does fix it.
set -euo pipefail
. test/clients/pgidem/support.sh

apply_fixes() {
	local fix fixes
	mapfile -t fixes < <(jq -r '.checks[] | select(.result == "failed") | .advice' "$work/report")
	for fix in "${fixes[@]}"; do
		case $fix in
		'Fix, in SQL: '*) sql "${fix#*: }" ;;
		*) bash -c "${fix#*: }" || true ;;
		esac
	done
}

# finds NAME CHECK SQL [OPTION...]
finds() {
	sql "$3" >/dev/null
	is "$(verdicts doctor "${@:4}")" "$2 failed, exit 1" "$1"
	apply_fixes >/dev/null
	is "$(verdicts doctor "${@:4}")" 'exit 0' '  and its fix works'
}

age_keys() {
	echo "UPDATE idempotency.idempotency_keys SET lease_until = lease_until - interval '$1',
		expires_at = expires_at - interval '$1', purge_after = purge_after - interval '$1' WHERE scope = '$2';"
}

settle_all() {
	sql "SELECT FROM idempotency.recover_next(NULL, 9) r, idempotency.complete(r.scope, r.key, r.token)"
}

is "$(verdicts doctor)" 'roles note, exit 0' 'a new installation has no role yet'
sql 'CREATE ROLE "Web App" LOGIN; CREATE ROLE keeper LOGIN'
finds 'a role that was never given its level' roles '' --role 'Web App=application'
finds 'a role that has lost a call' roles 'REVOKE EXECUTE ON FUNCTION idempotency.http_begin FROM "Web App"'
finds 'a function open to all' 'open functions' 'GRANT EXECUTE ON FUNCTION idempotency.forget TO PUBLIC'
finds 'synchronous_commit off for a role' durability 'ALTER ROLE "Web App" SET synchronous_commit = off'
finds 'or for the database' durability 'ALTER DATABASE postgres SET synchronous_commit = false'
finds 'an unlogged table' durability 'ALTER TABLE idempotency.idempotency_keys SET UNLOGGED'

sql 'ALTER SYSTEM SET fsync = off; ALTER SYSTEM SET synchronous_commit = off; SELECT FROM pg_reload_conf()'
wait_for sql_is_true "SELECT current_setting('fsync') = 'off' AND current_setting('synchronous_commit') = 'off'"
is "$(verdicts doctor)" 'durability failed, durability failed, exit 1' 'both settings off for the server'
apply_fixes >/dev/null
wait_for sql_is_true "SELECT current_setting('fsync') = 'on' AND current_setting('synchronous_commit') = 'on'"
is "$(verdicts doctor)" 'exit 0' '  and their fixes work'

finds 'purge lag' purge "SELECT idempotency.first_time('old', 'k', ttl => '1 s'); $(age_keys '1 h' old)"

# The portable edition's counters arrive a moment later.
sql "SELECT FROM idempotency.claim('late', 'k', NULL, 'pay', ttl => '1 s', lease => '1 s', takeover => true);
	$(age_keys '1 min' late) SELECT FROM idempotency.first_time('late', 'k', NULL, 'pay')"
wait_for sql_is_true 'SELECT sum(late_retries) = 1 FROM idempotency.stats'
is "$(verdicts doctor)" 'late retries failed, exit 1' 'a late retry'
apply_fixes >/dev/null
wait_for sql_is_true 'SELECT coalesce(sum(late_retries), 0) = 0 FROM idempotency.stats'
is "$(sql "SELECT expires_at - lease_until > '23 h' FROM idempotency.first_time('late', 'new', NULL, 'pay') f,
	idempotency.inspect('late', CASE WHEN f THEN 'new' END)") $(verdicts doctor)" 't exit 0' '  and its fix works'
sql 'ALTER DATABASE postgres RESET ALL'

finds 'a misspelt policy, beside one that a route has used' policies "
	INSERT INTO idempotency.policies (operation, ttl) VALUES ('POST /payments', '7 days'), ('POST /paymnt''s', '9 days');
	SELECT idempotency.http_finish('s', key, token, 'external', 201) FROM idempotency.http_begin('s', 'k', 'POST', '/payments')"
is "$(sql "SELECT operation FROM idempotency.policies WHERE operation ^@ 'POST'")" 'POST /payments' '  and spares the other'

sql "SELECT FROM idempotency.claim('gone', 'k', NULL, 'pay out', takeover => true)"
is "$(verdicts doctor)" 'exit 0' 'a takeover key may wait for its caller'
sql "$(age_keys '2 h' gone)"
is "$(verdicts doctor)" 'takeover failed, exit 1' 'but not for hours'
apply_fixes >/dev/null
put_in_doubt "'s'" "'unnamed'" "'POST'"
wait_for sql_is_true 'SELECT count(*) = 2 FROM idempotency.in_doubt'
is "$(verdicts doctor)" 'keys in doubt failed, keys in doubt failed, exit 1' 'its fix puts it in doubt'
like "$(cat "$work/report")" 'Operation ."pay out." has keys in doubt: 1.*Unnamed routes have keys in doubt: 1' \
	'keys of unnamed routes are told apart'
like "$(apply_fixes)" 'gone +k +pay out.*s +unnamed +POST' 'and the fixes list them'
settle_all

like "$(verdicts doctor -U keeper)" 'purge unknown.*exit 2' 'a role without a level learns that it cannot tell'
pgidem install --grant keeper=operator >/dev/null
is "$(verdicts doctor -U keeper)" 'takeover skipped, policies skipped, exit 0' 'an operator can make most checks'
like "$(run doctor)" $'^ok    release .*\n\nAll is well.\nexit 0$' 'the report for people'

done_testing
