#!/usr/bin/env bash
# The release is the control file's default_version.  The SQL scripts, the C
# client and the Debian packages are built from that.  Each other package has it
# in one file of its own.
set -euo pipefail
. test/tools/checks.sh

version=$(extension/packaging/version)
like "$version" '^[0-9]+\.[0-9]+\.[0-9]+$' 'the control file has a version'

# first FILE REGEX: prints what the expression's group first matches.
first() {
	REGEX=$2 perl -0 -ne 'print /$ENV{REGEX}/ms' "$1"
}

is "$(first client/node/package.json '^  "version": "(.*?)"')" "$version" 'package.json has it'
is "$(first client/node/package-lock.json '^  "version": "(.*?)"')" "$version" 'so has its lock file'
is "$(first client/python/src/pg_idempotency/_version.py '= "(.*?)"')" "$version" "so has Python's _version.py"
is "$(first client/python/pyproject.toml '^version = (.*?)$')" '' 'pyproject.toml has no version of its own'
if [ -f client/java/pom.xml ]; then
	is "$(first client/java/pom.xml '<version>(.*?)</version>')" "$version" 'pom.xml has it'
fi
if [ -f CHANGELOG.md ]; then
	like "$(first CHANGELOG.md '^#+ \D*?(\d+\.[\d.]*\d)')" "^($version|${version%.0})\$" "so has the changelog's first release"
fi

# The manual names the packages' files and coordinates in its commands.
is "$(grep -rnoP --include='*.md' --exclude=CHANGELOG.md --exclude-dir=node_modules \
	'pg[-_]idempotency[-:]\d+(\.\d+)+' README.md docs client | grep -vE "[-:]($version|${version%.0})\$" || true)" '' \
	'the manual names no other version of a package'

done_testing
