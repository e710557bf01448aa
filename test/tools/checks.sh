# shellcheck shell=bash
# Assertions for tests written in shell.  They print TAP, for prove.

checks=0

# report STATUS NAME [DIAGNOSTIC...]
report() {
	checks=$((checks + 1))
	if [ "$1" = 0 ]; then
		echo "ok $checks - $2"
	else
		echo "not ok $checks - $2"
		printf '%s\n' "Failed: $2" "${@:3}" | sed 's/^/# /' >&2
	fi
}

# is GOT EXPECTED NAME
is() {
	local differs=0
	[ "$1" = "$2" ] || differs=1
	report "$differs" "$3" "     got: $1" "expected: $2"
}

# like GOT REGEX NAME
like() {
	local differs=0
	[[ $1 =~ $2 ]] || differs=1
	report "$differs" "$3" "     got: $1" "expected to match: $2"
}

# succeeds NAME COMMAND...: shows the command's output only if it fails.
succeeds() {
	local output status=0
	output=$("${@:2}" 2>&1) || status=$?
	report "$status" "$1" "$output"
}

# wait_for COMMAND...: repeats it until it succeeds, for up to three minutes.
wait_for() {
	local deadline=$((SECONDS + 180))
	until "$@"; do
		if [ "$SECONDS" -gt "$deadline" ]; then
			echo "Timed out waiting for: $*" >&2
			exit 1
		fi
		sleep 0.05
	done
}

# sql QUERY [PSQL_OPTION...]: prints the bare result.
sql() {
	psql -XqAt -v ON_ERROR_STOP=1 "${@:2}" <<<"$1"
}

# sql_is_true QUERY
sql_is_true() {
	[ "$(sql "$@")" = t ]
}

# code_in PAGE LANGUAGE: prints a Markdown page's blocks in that language.
code_in() {
	awk -v opening='```'"$2" '/^```$/ { inside = 0 } inside; $1 == opening { inside = 1 }' "$1"
}

done_testing() {
	echo "1..$checks"
}
