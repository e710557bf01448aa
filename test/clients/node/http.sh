#!/usr/bin/env bash
# The whole HTTP suite against each framework.  It mostly waits, so they run side by side.
set -euo pipefail

tools=$SOURCE/test/tools
# shellcheck source=test/tools/checks.sh
. "$tools/checks.sh"

names=() pids=()

# start NAME EDITION COMMAND...
start() {
	EDITION=$2 "$tools/with-server" -c fsync=off "$SOURCE/test/clients/http/check" "${@:3}" >"$1.log" 2>&1 &
	names+=("$1") pids+=("$!")
}

start 'Express 5 on the extension' extension node apps/express.js express
start 'Express 4 on the portable edition' portable node apps/express.js express4
start 'Fastify on the extension, pipelining' extension env PIPELINE=on node apps/fastify.js
start 'Hono and Prisma on the portable edition' portable node apps/hono.js
start 'fetch handlers on the extension' extension node apps/fetch.js

for i in "${!pids[@]}"; do
	status=0
	wait "${pids[i]}" || status=$?
	report "$status" "${names[i]}" "$(<"${names[i]}.log")"
done

done_testing
