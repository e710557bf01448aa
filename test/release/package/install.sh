#!/usr/bin/env bash
# Each way to install goes into a private root with a copy of Debian's server.
# A program outside the tree is then built with pkg-config, and run there.
# The Debian packages are left in the folder PACKAGES.
set -euo pipefail
. test/tools/checks.sh

top=$PWD
work=$(mktemp -d)
unset MAKEFLAGS
export PG_CONFIG=/usr/bin/pg_config
major=$(basename "$(dirname "$("$PG_CONFIG" --bindir)")")

commit() {
	git add -A
	git -c user.name=test -c user.email=test@localhost commit -qm "$1"
}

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
	is "$(pkg-config --modversion libpgidem)" 1.27 "$1: pkg-config knows the version"

	# Only libpgidem's own paths move into the root: libpq stays the system's.
	sed -i -E "s#^(prefix|libdir|includedir)=/#\\1=$root/#" "$pkgconfig/libpgidem.pc"
	read -ra flags < <(pkg-config --cflags --libs libpgidem)
	succeeds "$1: a program builds with pkg-config" cc -o checkout checkout.c "${flags[@]}"
	like "$(ldd checkout)" "libpgidem.so.1 => $root/" "$1: it loads the installed library"
	is "$("$top/test/tools/with-server" -c idempotency.purge_interval=1s \
		sh -c './checkout && psql -XAtc "SELECT extversion FROM pg_extension ORDER BY oid DESC LIMIT 1"' 2>&1)" \
		"$(cat "$top/test/clients/examples/demo.out")"$'\n1.27' "$1: it charges each payment once"
}

# install_from_source NAME DIRECTORY
install_from_source() {
	new_root "$1"
	succeeds "$1: make install" make -C "$2" -j2 install install-client DESTDIR="$root" with_llvm=no
	run_checkout "$1"
}

# A repository of this tree.  Its version is changed in the one place, so that
# any second place shows.
cp -R . "$work/origin"
cd "$work/origin"
make -s clean >/dev/null
git init -q
commit 'The tree under test'
sed -i "s/^default_version = .*/default_version = '1.27'/" extension/pg_idempotency.control
like "$(make -s dist 2>&1)" 'Commit them first' 'make dist refuses to leave changes out'
commit 'Another version'

archive=build/pg_idempotency-1.27.0.tar.gz
is "$(make -s dist)" "$archive" 'make dist'
is "$(git status --porcelain)" '' 'it leaves git status clean'
tar -C "$work" -xzf "$archive"
unpacked=$work/pg_idempotency-1.27.0
is "$(cd "$unpacked" && find . ! -type d | cut -c 3- | sort)" "$( (git ls-files && echo META.json) | sort)" \
	'the archive holds the committed files and META.json'
is "$(jq -r '.version, .provides[].version' "$unpacked/META.json" | xargs)" '1.27.0 1.27.0' \
	'META.json has the version'
mapfile -t named < <(jq -r '.provides[] | .file, .docfile' "$unpacked/META.json")
succeeds 'and names files that exist' env -C "$unpacked" ls "${named[@]}"

install_from_source archive "$unpacked"

git clone -q "file://$work/origin" "$work/checkout"
install_from_source clone "$work/checkout"

# From the archive, and after a build, so neither git nor a clean tree is needed.
cd "$unpacked"
succeeds 'make deb' make deb
new_root deb
for package in "postgresql-$major-idempotency" libpgidem1 libpgidem-dev; do
	succeeds "$package unpacks" dpkg-deb --extract build/"$package"_1.27.0-1_*.deb "$root"
done
depends() {
	dpkg-deb --field build/"$1"_*.deb Depends
}
like "$(depends "postgresql-$major-idempotency")" "postgresql-$major" 'the extension depends on its server'
like "$(depends libpgidem1)" 'libpq5 \(>= 1[4-9]' 'the library, on a libpq that can pipeline'
like "$(depends libpgidem-dev)" 'libpgidem1 \(= 1.27.0-1\), libpq-dev' 'and the headers, on both libraries'
run_checkout deb
cp "$unpacked"/build/*.deb "$PACKAGES"

done_testing
