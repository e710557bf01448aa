#!/usr/bin/env bash
# Each way to install goes into a private root with a copy of Debian's server.
# A program outside the tree is then built with pkg-config, and run there.
# The Debian packages are left in the folder PACKAGES.
set -euo pipefail
. test/tools/checks.sh

top=$PWD
work=$(mktemp -d)
version=$(extension/packaging/version)
release=${version%.0}
unset MAKEFLAGS
export PG_CONFIG=/usr/bin/pg_config
major=$(basename "$(dirname "$("$PG_CONFIG" --bindir)")")

request="SELECT outcome, CASE WHEN token IS NOT NULL THEN idempotency.http_finish('shop', key, token, 'transaction', 201) END
	FROM idempotency.http_begin('shop', 'order-1', 'POST', '/orders')"

# new_root NAME: sets root and bindir.
new_root() {
	root=$work/$1
	bindir=$("$top/test/tools/copy-postgres" "$PG_CONFIG" "$root")
}

# run_checkout NAME: uses nothing of pg_idempotency but what is in the root.
run_checkout() {
	local pkgconfig flags
	pkgconfig=$(dirname "$(find "$root" -name libpgidem.pc)")
	local -x PKG_CONFIG_PATH=$pkgconfig LD_LIBRARY_PATH=${pkgconfig%/*} PATH=$bindir:$PATH

	mkdir "$root/app"
	cd "$root/app"
	cp "$top/client/c/examples/checkout.c" .
	is "$(pkg-config --modversion libpgidem)" "$release" "$1: pkg-config knows the version"

	# Only libpgidem's own paths move into the root: libpq stays the system's.
	sed -i -E "s#^(prefix|libdir|includedir)=/#\\1=$root/#" "$pkgconfig/libpgidem.pc"
	read -ra flags < <(pkg-config --cflags --libs libpgidem)
	succeeds "$1: a program builds with pkg-config" cc -o checkout checkout.c "${flags[@]}"
	like "$(ldd checkout)" "libpgidem.so.1 => $root/" "$1: it loads the installed library"
	is "$("$top/test/tools/with-server" -c idempotency.purge_interval=1s \
		sh -c './checkout && psql -XAtc "SELECT extversion FROM pg_extension ORDER BY oid DESC LIMIT 1"' 2>&1)" \
		"$(cat "$top/test/clients/examples/demo.out")"$'\n'"$release" "$1: it charges each payment once"

	local pgidem
	pgidem=$(find "$root" -path '*/bin/pgidem')
	like "$("$pgidem" --version)" "^pgidem $release\$" "$1: pgidem knows the version"
	# shellcheck disable=SC2016 # expanded by the inner shell
	is "$(EDITION=none "$top/test/tools/with-server" bash -ec '"$0" install >/dev/null; psql -XqAt -c "$1" -c "$1"' \
		"$pgidem" "$request" 2>&1)" $'acquired|stored\nreplay|' "$1: after pgidem install, an HTTP request is stored and replayed"
}

# A repository of this tree.
cp -R . "$work/origin"
cd "$work/origin"
make -s clean >/dev/null
git init -q
git add -A
git -c user.name=test -c user.email=test@localhost commit -qm 'The tree under test'
echo >>README.md
like "$(make -s dist 2>&1)" 'Commit them first' 'make dist refuses to leave changes out'
git checkout -q README.md

archive=build/pg_idempotency-$version.tar.gz
is "$(make -s dist)" "$archive" 'make dist'
is "$(git status --porcelain)" '' 'it leaves git status clean'
tar -C "$work" -xzf "$archive"
unpacked=$work/pg_idempotency-$version
is "$(cd "$unpacked" && find . ! -type d | cut -c 3- | sort)" "$( (git ls-files && echo META.json) | sort)" \
	'the archive holds the committed files and META.json'
is "$(jq -r '.version, .provides[].version' "$unpacked/META.json" | xargs)" "$version $version" \
	'META.json has the version'
mapfile -t named < <(jq -r '.provides[] | .file, .docfile' "$unpacked/META.json")
succeeds 'and names files that exist' env -C "$unpacked" ls "${named[@]}"

new_root archive
succeeds 'archive: make install' make -C "$unpacked" -j2 install install-client DESTDIR="$root" with_llvm=no
run_checkout archive

# From the archive, and after a build, so neither git nor a clean tree is needed.
cd "$unpacked"
succeeds 'make deb' make deb
new_root deb
for package in "postgresql-$major-idempotency" libpgidem1 libpgidem-dev pgidem; do
	succeeds "$package unpacks" dpkg-deb --extract build/"${package}_$version"-1_*.deb "$root"
done
depends() {
	dpkg-deb --field build/"$1"_*.deb Depends
}
like "$(depends "postgresql-$major-idempotency")" "postgresql-$major" 'the extension depends on its server'
like "$(depends libpgidem1)" 'libpq5 \(>= 1[4-9]' 'the library, on a libpq that can pipeline'
like "$(depends libpgidem-dev)" "libpgidem1 \(= $version-1\), libpq-dev" 'and the headers, on both libraries'
like "$(depends pgidem)" 'libcurl.*libpq5' 'pgidem depends on what it loads'
run_checkout deb
cp "$unpacked"/build/*.deb "$PACKAGES"

done_testing
