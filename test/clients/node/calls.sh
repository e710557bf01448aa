#!/usr/bin/env bash
# The tests in tests/, on each edition, driver and kind of connection.
set -euo pipefail

tools=$SOURCE/test/tools
[ -n "${PGDATA-}" ] || exec "$tools/with-server" -c fsync=off -c idempotency.purge_interval=1d "$0"
# shellcheck source=test/tools/checks.sh
. "$tools/checks.sh"

sql 'CREATE ROLE owner LOGIN; CREATE ROLE nobody LOGIN; CREATE ROLE app LOGIN'

# passes NAME FILE [VARIABLE=VALUE...] [WRAPPER]
passes() {
	succeeds "$1" env "${@:3}" timeout 600 node --test-reporter=spec "tests/$2.test.js"
}

passes 'the extension' library
passes 'the extension, behind PgBouncer' library "$tools/with-pgbouncer"
passes 'the portable edition, with the oldest pg' library EDITION=portable DRIVER=pg-old
passes 'the portable edition, pipelining behind PgBouncer' library EDITION=portable PIPELINE=on PGUSER=owner "$tools/with-pgbouncer"
passes 'the ORMs' orms
passes 'other drivers, and tracing' drivers
passes 'what the HTTP suite cannot ask of the middleware' middleware
passes "the README's examples" readme

done_testing
