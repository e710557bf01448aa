# shellcheck shell=bash
# What the command's tests share.
. test/tools/checks.sh

work=$(mktemp -d)

# run ARGUMENT...: prints what pgidem prints, and then its exit status.
run() {
	local status=0
	pgidem "$@" 2>&1 </dev/null || status=$?
	echo "exit $status"
}

# json FILTER ARGUMENT...
json() {
	{ pgidem --json "${@:2}" </dev/null || true; } | jq -cr "$1"
}

# fails NAME STATUS REGEX ARGUMENT...: it says so in one line.
fails() {
	local line=$'[^\n]*'
	like "$(run "${@:4}")" "^pgidem: $line$3$line"$'\n'"exit $2\$" "$1"
}

# on_terminal INPUT ARGUMENT...
on_terminal() {
	TERM=xterm SHELL=$BASH script -qec "pgidem $(printf '%q ' "${@:2}")" /dev/null <<<"$1" || echo "exit $?"
}

# The verdicts of a report that are not "ok", and the exit status.
verdicts() {
	local output status=0
	output=$(pgidem --json "$@" </dev/null) || status=$?
	echo "$output" >"$work/report"
	jq -r --arg status "$status" \
		'[.checks[] | select(.result != "ok") | "\(.name) \(.result)"] + ["exit \($status)"] | join(", ")' <<<"$output"
}

# put_in_doubt SCOPE KEY [OPERATION]: the arguments are SQL.
put_in_doubt() {
	sql "SELECT FROM idempotency.claim($1, $2, NULL, ${3-"'pay'"}, lease => '1 microsecond')"
}

# hold SQL: takes a lock in a session of its own, until let_go.
hold() {
	exec {holder}> >(psql -Xq >/dev/null)
	echo "BEGIN; $1; SET application_name = holding;" >&"$holder"
	wait_for sql_is_true "SELECT count(*) = 1 FROM pg_stat_activity WHERE application_name = 'holding'"
}

let_go() {
	echo '\q' >&"$holder"
	exec {holder}>&-
	wait_for has_no_session holding
}

has_no_session() {
	sql_is_true "SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = '$1'"
}

wait_for_waiters() {
	wait_for sql_is_true "SELECT count(*) = $1 FROM pg_locks WHERE NOT granted"
}
