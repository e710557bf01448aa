#!/usr/bin/env bash
# "make demo" and "make serve", as an ordinary user runs and interrupts them.
set -euo pipefail
. test/tools/checks.sh

work=$(mktemp -d)
export TMPDIR=$work/tmp
mkdir "$TMPDIR"
job=
trap '[ -z "$job" ] || kill -- "-$job"' EXIT

# start OUTPUT ARGUMENT...: runs make in its own process group, as a terminal
# does.  SIGINT is reset, because a test run in the background ignores it.
start() {
	set -m
	env --default-signal=INT make -s --no-print-directory "${@:2}" >"$1" 2>&1 </dev/null &
	job=$!
	set +m
}

has_printed() {
	grep -q "$1" "$work/output" && return
	kill -0 "$job" 2>/dev/null && return 1
	grep -q "$1" "$work/output" && return
	cat "$work/output" >&2
	exit 1
}

has_charged() {
	sql_is_true 'SELECT count(*) > 0 FROM charges' -h "$(echo "$TMPDIR"/*/pg.*)" -U postgres 2>/dev/null
}

is_gone() {
	! kill -0 "$1" 2>/dev/null || grep -q '^State:.*zombie' "/proc/$1/status"
}

# interrupt NAME: presses Ctrl-C, and checks that nothing is left.
interrupt() {
	local status=0
	kill -INT -- "-$job"
	wait_for is_gone "$job"
	wait "$job" || status=$?
	job=
	is "$status" 130 "$1 ends on Ctrl-C"
	is "$(ls -A "$TMPDIR")" '' 'it leaves no files'
	succeeds 'it leaves no server' wait_for is_gone "$postmaster"
}

find_postmaster() {
	postmaster=$(head -n 1 "$TMPDIR"/*/pg.*/data/postmaster.pid)
}

output=$(make -s --no-print-directory demo 2>&1) && status=0 || status=$?
report "$status" 'make demo' "$output"
is "$(sed -n '/^A customer/,/ orders paid/p' <<<"$output")" "$(cat test/clients/examples/demo.out)" \
	'it prints each outcome, and counts the charges'
is "$(sed -n '/^ok /,$p' <<<"$output" | sed -E 's/:[0-9]+/:8080/')" "$(code_in docs/pgidem.md text | sed '/protected\.$/q')" \
	'it ends with pgidem check, as the manual shows it'
is "$(ls -A "$TMPDIR")" '' 'it leaves no files'

# Printing into a pipe that is all but full, the demo waits for our Ctrl-C.
mkfifo "$work/pipe"
exec {pipe}<>"$work/pipe"
head -c $((65536 - 500)) /dev/zero >&"$pipe"
start "$work/pipe" demo
wait_for has_charged
find_postmaster
interrupt 'make demo'

: >"$work/output"
start "$work/output" serve PORT=0
wait_for has_printed ' check '
find_postmaster
mapfile -t hints < <(sed -n 's/^  curl /curl -s --noproxy 127.0.0.1 /p' "$work/output")
first=$(bash -c "${hints[0]}")
like "$first" '^HTTP/1.1 201' 'the first line that make serve prints pays'
like "$(bash -c "${hints[0]}")" 'idempotent-replayed: true' 'and then replays'
like "$(bash -c "${hints[1]}")" '^HTTP/1.1 422' 'the second is a mismatch'
like "$(bash -c "${hints[2]}")" '^HTTP/1.1 402' 'the third is declined'
id=$(tail -n 1 <<<"$first" | jq -r .id)
like "$(bash -c "${hints[3]/\/ID//$id}")" '^HTTP/1.1 200.*149.99' 'the fourth reads the payment'
like "$(bash -c "$(grep ' check ' "$work/output")")" 'is protected\.$' 'and the last is a check that passes'
interrupt 'make serve'

done_testing
