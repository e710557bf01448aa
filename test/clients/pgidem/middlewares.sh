#!/usr/bin/env bash
# pgidem check, on the test applications of our own middlewares.
set -euo pipefail
. test/clients/pgidem/support.sh

psql -Xq -v ON_ERROR_STOP=1 -f test/clients/http/schema.sql
application=
trap '[ -z "$application" ] || kill -KILL -- "-$application"' EXIT

is_listening() {
	grep -q '^Listening on' "$work/output" && return
	kill -0 "$application" 2>/dev/null && return 1
	cat "$work/output" >&2
	exit 1
}

# gives PATH STEPS VERDICTS
gives() {
	local got plan="{\"tag\": \"t\", \"steps\": $2, \"status\": 201, \"headers\": [], \"hex\": null, \"repeat\": 1, \"answer\": \"once\"}"
	got=$(verdicts check "$url$1" --table payments --data '{"amount": 5}' -H 'Client-Id: shop' -H "Test-Plan: $plan" --yes)
	is "$got" "$3" "$name: $1 $2"
	[ "$got" = "$3" ] || cat "$work/report" >&2
}

for name in ${APPLICATIONS:-node/express python/django python/fastapi java/servlet}; do
	: >"$work/output"
	setsid "test/clients/${name%/*}/serve" "$SANDBOX/pgidem-${name%/*}" "${name#*/}" >>"$work/output" 2>&1 &
	application=$!
	wait_for is_listening
	url=$(grep -om 1 'http://127[0-9.:]*' "$work/output")

	gives /transaction '["pool_pay"]' 'exit 0'
	gives /external '["begin", "pay"]' 'left in doubt note, exit 0'
	gives /transaction '["note"]' 'key and write failed, exit 1'

	kill -KILL -- "-$application"
	wait "$application" 2>/dev/null || true
	application=
done

done_testing
