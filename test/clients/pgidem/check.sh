#!/usr/bin/env bash
# pgidem check, on the routes of routes.c.
set -euo pipefail
. test/clients/pgidem/support.sh

sql "CREATE TABLE effects (id serial); CREATE TABLE own_keys (key text PRIMARY KEY, body text);
	CREATE TABLE \"Other Table\" (); CREATE ROLE service LOGIN; CREATE ROLE tester LOGIN;
	GRANT ALL ON effects, effects_id_seq, own_keys TO service;
	SELECT FROM idempotency.grant_access('service', 'application')"
PGUSER=service routes >"$work/url" &
server=$!
trap 'kill "$server"' EXIT
wait_for test -s "$work/url"
url=$(cat "$work/url")
options=(--table effects --data '{"amount": 5}' --yes)

# gives PATH VERDICTS [OPTION...]
gives() {
	local got
	got=$(verdicts check "$url$1" "${options[@]}" "${@:3}")
	is "$got" "$2" "$1 ${*:3}"
	[ "$got" = "$2" ] || cat "$work/report" >&2
}

effects() {
	sql 'SELECT count(*) FROM effects'
}

test_routes() {
	local key
	gives /transaction 'exit 0'
	like "$(cat "$work/report")" 'mode transaction.*kept for 24 hours' '  its mode and its expiry'
	gives /external/takeover 'exit 0'
	gives /external 'left in doubt note, exit 0'
	key=$(sql "UPDATE idempotency.idempotency_keys SET lease_until = now()
		WHERE scope = 'shop' AND state = 'processing' AND operation = 'POST' RETURNING key")
	is "$(bash -c "$(jq -r '.checks[-1].advice | sub("^[^:]*: "; "")' "$work/report") --yes")" \
		"Key \"$key\" is completed." '  it prints the command that closes its key'

	gives /unprotected 'lost response failed, other payload failed, missing key failed, key and write skipped, two at once failed, timeout failed, crash failed, expiry skipped, exit 1'
	like "$(verdicts check "$url/look-then-insert" "${options[@]}" --timeout 60)" \
		'^key and write unknown, two at once failed, .*exit 1' /look-then-insert
	gives /second-pool 'key and write failed, exit 1'
	like "$(cat "$work/report")" 'Likely cause: the handler uses a second pool' '  with its cause'
}

# These do not depend on the edition.
test_more_routes() {
	gives /waits 'exit 0' --timeout 12
	gives /transaction 'exit 0' -X put --key-header X-Request-Key --other-data 'not JSON'
	is "$(verdicts check "$url/transaction" --table effects --data 'card=HIDDEN' --yes)" 'other payload unknown, exit 2' \
		'a body that is not JSON'
	is "$(grep -c HIDDEN "$PGDATA/server.log")" 0 "  is not quoted in the server's log"
	gives /unique 'two at once unknown, exit 2'
	is "$(verdicts check "$url/unique" --table effects --data '{"order": "{{key}}"}' --yes)" 'exit 0' '  until it has {{key}}'
	gives /own-table 'expiry skipped, exit 0'
	gives /own-table/second-pool 'key and write skipped, crash failed, expiry skipped, exit 1'
	gives /own-table/second-transaction 'key and write unknown, expiry skipped, exit 2' --timeout 12
	gives /look-then-insert/in-turn 'key and write unknown, exit 2' --timeout 12
	gives /no-fingerprint 'other payload failed, exit 1'
	gives /optional-key 'missing key failed, exit 1'
	like "$(verdicts check "$url/no-replay" "${options[@]}")" '^lost response failed, .*exit 1' /no-replay
	gives /external/releases 'crash failed, exit 1'
	gives /external/hides-errors 'crash failed, exit 1'
}

terminations() {
	grep -c 'terminating connection due to administrator' "$PGDATA/server.log" || true
}

test_care() {
	local before checker
	before=$(terminations)
	gives /stranger 'crash unknown, exit 2'
	gives /stranger/in-the-way 'crash unknown, exit 2'
	is "$(terminations)" "$before" "  a stranger's connection is not ended"

	before=$(effects)
	fails 'no redirect is followed' 2 'answered 307.*follows no redirect' check "$url/redirect" "${options[@]}"
	fails 'it asks first, and shows no secret' 2 "to POST $url/transaction, locks public.effects.*Add --yes" \
		check "${url/:\/\//://me:s3cret@}/transaction?token=s3cret" --table effects --data '{}'
	fails 'a route that never answers' 2 'no answer \(waited 3 s\)' check "$url/hangs" "${options[@]}" --timeout 3
	fails 'only HTTP' 2 'the URL must be' check "file://$work/url" "${options[@]}"
	fails 'a key of your own' 2 'makes its own keys' check "$url" "${options[@]}" -H 'idempotency-key: k'
	fails 'a header of two lines' 2 'one line' check "$url" "${options[@]}" -H $'A: b\r\nC: d'
	fails 'no data' 2 'needs --table' check "$url" --table effects
	fails 'no such table' 2 '--table must name a table' check "$url" --table 'effects; SELECT' --data '{}' --yes
	fails 'no right to lock' 2 'may not count and lock' check "$url" "${options[@]}" -U tester
	sql 'GRANT SELECT, UPDATE ON effects TO tester'
	fails 'no right to see keys' 2 'may not read idempotency' check "$url" "${options[@]}" -U tester
	hold 'INSERT INTO effects DEFAULT VALUES'
	fails 'a lock that never comes' 2 'cannot lock' check "$url/transaction" "${options[@]}" --timeout 2
	let_go
	is "$(effects)" "$before" 'none of which made a row'

	fails 'the wrong table' 2 'added no row to public."Other Table"' \
		check "${url#http://}/transaction" --table '"Other Table"' --data '{}' --yes
	sql 'GRANT pg_read_all_data TO tester'
	# As a proxy, this server would be asked for a path that it does not know, and would pass.
	no_proxy='' NO_PROXY='' http_proxy=$url gives /optional-key 'missing key failed, crash unknown, exit 1' -U tester

	# On this route it holds the lock for a quarter of its timeout.
	pgidem check "$url/waits" "${options[@]}" --timeout 600 >/dev/null &
	checker=$!
	wait_for_waiters 1
	kill -KILL "$checker"
	wait "$checker" 2>/dev/null || true
	succeeds 'its lock goes when it is killed' wait_for_waiters 0
}

test_routes
if [ "$EDITION" = extension ]; then
	test_more_routes
	test_care
fi

done_testing
