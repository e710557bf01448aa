#!/usr/bin/env bash
# The packages that "run" has installed carry this release's version.
set -euo pipefail
. test/tools/checks.sh

version=$(extension/packaging/version)
cd "$BUILT"

is "$(cd node && node -p 'require("pg-idempotency/package.json").version')" "$version" 'the npm package'
like "$("$PYTHON" -c 'from importlib.metadata import version; print(version("pg-idempotency"))')" \
	"^($version|${version%.0})\$" 'the wheel'
jar --extract --file "driver/pg-idempotency-$version.jar" META-INF/MANIFEST.MF
like "$(<META-INF/MANIFEST.MF)" "Implementation-Version: $version" 'the jar'

done_testing
