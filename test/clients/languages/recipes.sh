#!/usr/bin/env bash
# Each language has a driver that reads lines of KEY, ACTION and PAYLOAD, sends
# them through its recipe on one connection, and prints a line for each.  The
# work inserts a charge, then throws if ACTION says so, or returns $body.
set -euo pipefail
. test/tools/checks.sh

languages=(python javascript java)
body=5c7834315c5c$(printf %02x {0..255})

# send LANGUAGE [KEY ACTION PAYLOAD]...
send() {
	printf '%s\t%s\t%s\n' "${@:2}" | case $1 in
	python) /usr/bin/python3 test/clients/languages/drive.py ;;
	javascript) node test/clients/languages/drive.mjs ;;
	java) java Drive ;;
	esac
}

charges() {
	sql "SELECT count(*) FROM charges WHERE key LIKE '$1%'"
}

# One payload as three programs might write it.  The id is beyond a double.
declare -A spelling=(
	[python]='{"amount": 149.9, "id": 9007199254740993, "note": "caf\u00e9 \ud83d\ude00 \\ 100%s ?"}'
	[javascript]='{"note":"café 😀 \\ 100%s ?","id":9007199254740993,"amount":149.90}'
	[java]='{ "id" : 9007199254740993, "amount" : 1.499E2, "note" : "café 😀 \u005c 100%s ?" }'
)
canonical='{"amount":149.9,"id":9007199254740993,"note":"café 😀 \\ 100%s ?"}'
declare -A recipe=([python]=idempotent.py [javascript]=idempotent.mjs [java]=Idempotent.java)

sql "CREATE TABLE charges (key text);
	SELECT idempotency.claim('shop', 'busy', idempotency.fingerprint('1'), 'pay', lease => '1 h');
	SELECT idempotency.first_time('shop', 'gone');
	SELECT idempotency.erase('shop', 'gone')" >/dev/null

for language in "${languages[@]}"; do
	payload=${spelling[$language]}
	is "$(send "$language" \
		"$language's" throw "$payload" \
		"$language's" pay '{"amount": ' \
		"$language's" pay "$payload" \
		"$language's" pay "$payload" \
		"$language's" pay "${payload/993/992}" \
		busy pay 1 \
		gone pay 1)" \
		"$(printf '%s\n' thrown 'error 22P02' "acquired 201 $body" "replay 201 $body" \
			'mismatch 422 -' 'in_progress 409 -' 'erased 410 -')" \
		"$language: errors roll back, and each outcome has its answer"
	is "$(charges "$language''s")" 1 "$language: one charge"
	is "$(code_in docs/languages.md "$language")" "$(cat "test/release/1.0/recipes/${recipe[$language]}")" \
		"$language: the manual shows this recipe"
done

for language in "${languages[@]}"; do
	requests=()
	for owner in "${languages[@]}"; do
		requests+=("$owner's" pay "${spelling[$language]}")
	done
	is "$(send "$language" "${requests[@]}" | uniq -c | xargs)" "3 replay 201 $body" \
		"$language replays what each language stored, byte for byte"
done

is "$(sql "SELECT DISTINCT encode(fingerprint, 'hex') FROM idempotency.idempotency_keys WHERE status = 201")" \
	"$(printf %s "$canonical" | sha256sum | cut -d ' ' -f 1)" \
	'all three get one fingerprint: the SHA-256 of the canonical text'
is "$(charges '')" 3 'nothing else was charged'

done_testing
