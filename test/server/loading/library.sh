#!/usr/bin/env bash
# The library's exports, its start-up hook, and the servers that it builds for.
set -euo pipefail
. test/tools/checks.sh

entry_points() {
	printf '%s\n' _PG_init Pg_magic_func idempotency_{launcher,worker}_main
	# The scripts of 1.0 and 1.1 name this one.
	printf '%s\n' {,pg_finfo_}idempotency_claim_support
	sql "SELECT prefix || prosrc FROM pg_proc, unnest('{\"\",pg_finfo_}'::text[]) prefix
	      WHERE probin LIKE '%/pg_idempotency'"
}

is "$(nm -D --defined-only --format=just-symbols extension/pg_idempotency.so | sort)" \
	"$(entry_points | sort -u)" 'the library exports its entry points and nothing else'

cc -shared -fPIC -D_GNU_SOURCE -I"$("$PG_CONFIG" --includedir-server)" -I"$("$PG_CONFIG" --includedir)" \
	test/server/loading/new_backend.c -o "$SANDBOX/new_backend.so"
counted="SELECT idempotency.first_time('s', 'k'); SELECT replayed, stats_reset FROM idempotency.stats"
first=$(sql "$counted")
is "$(sql "LOAD '$SANDBOX/new_backend'; $counted" 2>&1)" "${first/t?0|/f$'\n'1|}" \
	'a backend that runs the start-up hook itself finds the same counters'

# build_for MAJOR [ARGUMENT...]: what make says, without running the compiler.
build_for() {
	make -n -C extension MAJORVERSION="$1" "${@:2}" 2>&1
}

like "$(build_for 99)" 'not been tested with PostgreSQL 99.*UNTESTED_SERVER=yes' \
	'an untested major version stops the build'
succeeds 'unless the builder overrules that' build_for 99 UNTESTED_SERVER=yes
succeeds 'and it can always be cleaned' build_for 99 clean

done_testing
