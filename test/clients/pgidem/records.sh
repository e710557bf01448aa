#!/usr/bin/env bash
# The commands that show and change records.
set -euo pipefail
. test/clients/pgidem/support.sh

begin() {
	sql "SELECT concat_ws(' ', outcome, status, headers, convert_from(body, 'UTF8'))
		FROM idempotency.http_begin('$1', '$2', 'POST', '/', lease => '1 microsecond')"
}

test_showing() {
	sql "SELECT FROM generate_series(1, 3) n, concat('k', n) k,
		idempotency.claim('shop', k, NULL, 'pay', subject => 'user-' || n % 2) c,
		idempotency.complete('shop', k, c.token, '{\"id\": 9007199254740993.10}', 201, CASE n WHEN 1 THEN bytea 'café' ELSE '\\xff00' END)"
	is "$(json '[.state, .status, .subject, .body]' inspect shop k1)" '["completed",201,"user-1","café"]' 'inspect'
	is "$(json '.expires_at | fromdate' inspect shop k1)" \
		"$(sql "SELECT floor(extract(epoch FROM expires_at)) FROM idempotency.inspect('shop', 'k1')")" 'its times are right'
	like "$(run inspect shop k1 --json)" '9007199254740993.10' 'no number is rounded'
	like "$(run inspect shop k2)" $'\nbody_hex +ff00\n' 'a body that is not text'
	fails 'an absent key' 1 'has no key "k9"' inspect shop k9

	is "$(json '[.keys[].key, .more]' keys shop --limit 2)" '["k1","k2",true]' 'keys stops at its limit'
	like "$(run keys shop --limit 2)" $'^key +operation.*\nk1 +pay +user-1 +completed +201 .*--after k2\nexit 0' 'and says how to go on'
	is "$(json '[.keys[].key, .more]' keys shop --after k1 --subject user-1)" '["k3",false]' 'it takes a start and a subject'
	is "$(run keys nobody)" $'There are no such keys.\nexit 0' 'an empty scope'
	fails 'a bad limit' 2 '--limit must be a whole number from 1 to 10000' keys shop --limit 1k
	fails 'a scope past its limit' 2 'scope is too long' keys "$(printf 's%.0s' {1..256})"

	wait_for counts_claims
	like "$(run stats)" $'table_size .*\noperation +acquired +replayed.*exit 0' 'stats'
}

counts_claims() {
	[ "$(json '([.counters[].acquired] | add) >= 3 and .health.table_size > 0' stats)" = true ]
}

test_escapes() {
	local key=$'-\e]0;it\'s\a\r\n\u009b\u202e\\é' text="E'-\\x1b]0;it''s\\x07\\r\\n\\u009b\\u202e\\\\é'" arguments
	put_in_doubt "'odd'" "$text" "$text"
	sql "SELECT FROM idempotency.import_key('odd', 'z', NULL, result => to_jsonb($text::text), body => convert_to($text, 'UTF8'))"
	for arguments in 'keys odd' 'keys odd --limit 1' 'inspect odd z' doubts doctor stats; do
		# shellcheck disable=SC2086 # several words
		is "$({ run $arguments && run $arguments --json; } | grep -cP '[\x00-\x1f\x{9b}\x{202e}]')" 0 "no control code from $arguments"
	done
	is "$(json .body inspect odd z) $(json .result inspect odd z)" "$key $key" 'JSON still has the exact text'
	is "$(bash -c "pgidem keys odd --json $(pgidem keys odd --limit 1 | grep -o -- '--after.*')" | jq -c '[.keys[].key]')" '["z"]' \
		'and so has a word to paste'
	is "$(run settle --done --yes -- odd "$key")" 'Key "-\x1b]0;it'\''s\x07\x0d\n\xc2\x9b\xe2\x80\xae\é" is completed.'$'\nexit 0' \
		'such a key can be settled'
}

test_settling() {
	local settler
	is "$(run doubts)" $'No key is in doubt.\nexit 0' 'no doubts'
	begin pay a >/dev/null
	begin pay b >/dev/null
	put_in_doubt "'pay'" "'c'"
	like "$(run doubts)" $'\npay +a +POST +1 .*\npay +b .*\npay +c .*exit 1' 'doubts are a finding'
	is "$(json '[.keys[].key]' doubts --operation pay)" '["c"]' 'those of one operation'

	fails 'settle needs an outcome' 2 'say --done' settle pay a --yes
	fails 'only one' 2 'say --done' settle pay a --yes --done --not-done
	fails 'a free key has no response' 2 'stores no response' settle pay a --yes --not-done --data '{}'
	fails 'a cookie is not stored' 2 'never replayed' settle pay a --yes --done -H 'Set-Cookie: a=1'
	fails 'bad JSON' 2 'json' settle pay c --yes --done --result '{HIDDEN'
	fails 'a body that is not JSON' 2 'is not JSON' settle pay a --yes --done --data '{HIDDEN: 7}'
	is "$(grep -c HIDDEN "$PGDATA/server.log")" 0 "the server's log quotes neither"
	fails 'a body need not suit jsonb' 2 'Add --yes' settle pay a --done --data '["\u0000\ud83d", "\\u0000"]'
	fails 'unless it has another type' 2 'Add --yes' settle pay a --done --data paid -H 'Content-Type: text/plain'
	fails 'off a terminal it needs --yes' 2 'Add --yes' settle pay a --done
	like "$(on_terminal no settle pay a --done)" 'nothing was changed.*exit 1' 'on one, it asks'
	is "$(json '[.keys[].attempt]' doubts)" '[1,1,1]' 'none of which touched a key'

	printf '{"id": 7}' >"$work/body"
	like "$(on_terminal ' Y' settle pay a --done --status 201 --data "@$work/body" -H 'Link: <a>' -H 'link:<é>')" \
		'is completed' 'and takes a yes'
	is "$(begin pay a)" \
		'replay 201 {"link": ["<a>", "<Ã©>"], "content-type": "application/json", "idempotent-replayed": "true"} {"id": 7}' \
		'the retry gets the response'
	fails 'a settled key' 1 'not in doubt: its state is completed' settle pay a --not-done --yes
	is "$(json .state settle pay c --done --status 402 --result '{"ok": 0}' --yes) $(json .result inspect pay c)" \
		'failed {"ok":0}' 'a refusal, with a result'
	is "$(json .state settle pay b --not-done --yes) $(begin pay b)" 'released acquired' 'work that was not done runs again'

	# While the question is open, another attempt comes and is in doubt in its turn.
	{
		wait_for grep -qs 'Go on' "$work/typescript"
		sql "SELECT FROM idempotency.recover('pay', 'b', '1 microsecond')"
		echo y
	} | script -qfec 'pgidem settle pay b --not-done' "$work/typescript" >/dev/null && settler=0 || settler=$?
	is "$settler $(json .state inspect pay b)" '1 in_doubt' 'an answer does not count for a later attempt'
}

test_deleting() {
	local eraser
	fails 'forget asks' 2 'run its request again. Add --yes' forget pay a
	fails 'and refuses a key in doubt' 1 '' forget pay b --yes
	is "$(json .forgotten forget pay a --yes) $(begin pay a)" 'true acquired' 'a forgotten key runs again'

	fails 'erase asks' 2 'every key in scope "shop". Add --yes' erase shop
	fails 'an empty key does not mean all' 2 key erase shop --key '' --yes
	is "$(json .erased erase shop --key k1 --yes) $(json .erased erase shop --subject user-0 --yes)" '1 1' 'a key, and a subject'
	is "$(run erase shop --key k1 --yes)" $'Erased 0 records.\nexit 0' 'a key that is erased already'
	fails 'a mistyped key' 1 'has no key "kl"' erase shop --key kl --yes

	hold 'LOCK idempotency.idempotency_keys IN SHARE MODE'
	pgidem erase shop --yes &
	eraser=$!
	wait_for_waiters 1
	kill "$eraser"
	wait "$eraser" || true
	let_go
	wait_for has_no_session pgidem
	is "$(json .erased inspect shop k3)" false 'an interrupted erase is cancelled'

	like "$(on_terminal '' erase shop --yes)" 'Erasing: 0 s.*Erased 1 record\.' 'a scope, with progress'
	is "$(json '[.erased, .body]' inspect shop k3)" '[true,null]' 'its response is gone'

	expire 2500
	like "$(on_terminal '' purge)" 'Purging: 1000 records.*Purged 2500 expired records' 'purge shows progress'
	expire 1
	is "$(TERM=xterm run purge)" $'Purged 1 expired record.\nexit 0' 'but only on a terminal'
}

expire() {
	sql "SELECT FROM idempotency.first_time_batch('old', ARRAY(SELECT generate_series(1, $1)::text), ttl => '1 microsecond') LIMIT 1"
}

test_rights() {
	local level arguments
	while read -r level arguments; do
		sql "CREATE ROLE as_$level LOGIN"
		# shellcheck disable=SC2086 # several words
		fails "$arguments names its level" 2 "permission denied.*--grant as_$level=$level" -U "as_$level" $arguments
		pgidem install --grant "as_$level=$level" >/dev/null
		# shellcheck disable=SC2086
		like "$(run -U "as_$level" $arguments)" 'exit 0$' 'which is enough'
	done <<-END
		monitor stats
		support keys shop
		reconciler settle pay b --done --data {} --yes
		operator erase pay --yes
		application purge
	END
}

test_showing
test_escapes
test_settling
test_deleting
test_rights

done_testing
