# shellcheck shell=bash
# Sourced at the top of the tree, in a sandbox: breaks the product on purpose,
# to show that the checker would notice.

# replace FILE OLD NEW
replace() {
	local source
	if [ "$(grep -cF -- "$2" "$1")" != 1 ]; then
		echo "$1 no longer has exactly one \"$2\": update $0." >&2
		exit 1
	fi
	source=$(<"$1")
	echo "${source/"$2"/"$3"}" >"$1"
	echo "With \"$3\" in place of \"$2\":"
}

# expect_caught PROMISE... -- ARGUMENT...: requires a trial to find each PROMISE broken.
expect_caught() {
	local promises=() promise report
	while [ "$1" != -- ]; do
		promises+=("$1")
		shift
	done
	if report=$(EDITION=extension env -u NODE_DRIVER -u PYTHON_DRIVER test/stress/faults/trial "${@:2}" 2>&1); then
		echo "The broken build passed." >&2
		exit 1
	fi
	for promise in "${promises[@]}"; do
		grep -m 1 "^VIOLATED $promise" <<<"$report" || {
			printf '%s\nThe checker did not report "%s".\n' "$report" "$promise" >&2
			exit 1
		}
	done
}

# break_machine OLD NEW PROMISE...: builds a copy of the extension with another state machine.
break_machine() {
	local copy
	copy=$(mktemp -d "$SANDBOX/broken.XXXXXX")
	cp -Rp extension sql "$copy"
	replace "$copy/extension/machine/machine.c" "$1" "$2"
	make -s --no-print-directory -C "$copy/extension" with_llvm=no
	APPLICATIONS='' expect_caught "${@:3}" -- "${SEED:-1}" 12000 0 1 "$copy/extension/pg_idempotency"
}

# break_package APPLICATION REQUESTS FILE OLD NEW PROMISE...: changes an installed package for one trial.
break_package() {
	cp "$PROJECTS/$3" "$PROJECTS/intact"
	replace "$PROJECTS/$3" "$4" "$5"
	APPLICATIONS=$1 expect_caught "${@:6}" -- "${SEED:-1}" 0 "$2" 0
	cp "$PROJECTS/intact" "$PROJECTS/$3"
}
