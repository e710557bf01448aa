#!/usr/bin/env bash
# Misuse, connections and passwords, and the documents that describe the command.
set -euo pipefail
. test/clients/pgidem/support.sh

fails 'no command' 2 'name a command'
fails 'an unknown command' 2 'unknown command "docter"' docter
fails 'an unknown option' 2 'unknown option --frob;' doctor --frob
fails 'an unknown letter' 2 'unknown option -z;' doctor -z
fails "another command's option" 2 'doctor takes no --update' doctor --update
fails 'a missing value' 2 '--dbname needs a value' doctor -d
fails 'a needless value' 2 '--yes takes no value' purge --yes=no
fails 'an option twice' 2 '--dbname was given twice' doctor -d a -d b
fails 'a missing operand' 2 'usage: pgidem inspect SCOPE KEY' inspect shop
fails 'an unknown level' 2 'LEVEL is one of: application' install --grant app=admin
fails 'no server' 2 'No such file' doctor -h "$work"
fails 'no database' 2 '"absent" does not exist' doctor -d absent
fails 'nothing installed' 2 'has no pg_idempotency. Run: pgidem install' stats
like "$(pgidem --help 2>&1 >/dev/full || echo "exit $?")" $'cannot write.*\nexit 2' 'a full disk'

server=127.0.0.1:$PGPORT
for arguments in "-d postgresql://postgres:s3cret@$server/postgres" "-d postgresql://postgres:s3cret%zz@$server" \
	"-d postgresql://postgres:x@s3cret@$server" "-d postgresql://postgres:s3cret/x@$server" \
	"-d postgresql+psycopg://postgres:s3cret@$server" "-d jdbc:postgresql://$server/postgres?password=s3cret" \
	"-h postgresql://postgres:s3cret@$server" '-d password=x|s3cret' '--password=s3cret' \
	"-d postgres:s3cret@$server/postgres" "-d postgresql:/postgres:s3cret@$server" "-U postgres:s3cret@$server" \
	'-d dbname=postgres;password=s3cret' "postgresql://postgres:s3cret@$server"; do
	read -ra words <<<"$arguments"
	output=$(run "${words[@]//|/ }" doctor)
	is "$(wc -l <<<"$output") $(grep -c s3cret <<<"$output") ${output##*$'\n'}" '2 0 exit 2' "no password for $arguments"
done
PGDATABASE=postgresql://postgres:s3cret@$server fails 'nor for a URI in PGDATABASE' 2 'give it with -d' doctor
PGDATABASE='dbname=postgres password=s3cret' fails 'nor for keywords there' 2 'seems to hold a password' doctor
like "$(run doctor -d "postgresql://postgres:$PGPASSWORD@$server/postgres")" \
	"Fix: pgidem -h 127.0.0.1 -p $PGPORT -U postgres -d postgres install"$'\n' 'a fix names the database, without the password'

password=$PGPASSWORD
PGPASSWORD='' fails 'off a terminal it asks for no password' 2 'no password supplied' doctor -h 127.0.0.1
like "$({
	wait_for grep -qs Password: "$work/typescript"
	echo "$password"
} | PGPASSWORD='' script -qfec 'pgidem doctor -h 127.0.0.1' "$work/typescript" || true)" 'has no pg_idempotency' 'on one, it does'

like "$(on_terminal '' doctor)" $'\e\\[1;31mFAIL' 'a terminal gets colour'
is "$(NO_COLOR=1 on_terminal '' doctor | grep -c $'\e') $(TERM=xterm run doctor | grep -c $'\e')" '0 0' \
	'but not with NO_COLOR, and nor does a pipe'

is "$(man --warnings -l client/c/command/pgidem.1 2>&1 >/dev/null)" '' 'the manual page is well formed'
MANWIDTH=500 man -l client/c/command/pgidem.1 >"$work/manual"
for command in $(pgidem help | sed -n '/^Commands/,/^$/s/^  \([a-z]*\).*/\1/p'); do
	usage=$(pgidem "$command" --help | sed -n 's/^Usage: pgidem //p')
	succeeds "the manual page has the usage of $command" grep -qF -- "$usage" "$work/manual"
done

done_testing
