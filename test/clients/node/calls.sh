#!/usr/bin/env bash
# The tests in tests/, on each edition, driver and kind of connection.
set -euo pipefail

# shellcheck source=test/tools/checks.sh
. "$SOURCE/test/tools/checks.sh"

sql 'CREATE ROLE owner LOGIN; CREATE ROLE nobody LOGIN'

for setting in \
	'EDITION=extension' \
	'EDITION=extension PIPELINE=on' \
	'EDITION=extension POOLED=on' \
	'EDITION=portable DRIVER=pg-old' \
	'EDITION=portable POOLED=on PIPELINE=on'; do
	read -ra variables <<<"$setting"
	succeeds "the calls, with $setting" env "${variables[@]}" timeout 300 node --test-reporter=spec tests/library.test.js
done

done_testing
