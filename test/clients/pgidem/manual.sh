#!/usr/bin/env bash
# The commands in docs/pgidem.md.  Its "check" is the one that ends "make demo".
set -euo pipefail
. test/clients/pgidem/support.sh

sql 'CREATE DATABASE manual; CREATE ROLE shop_app'
export PGDATABASE=manual

mapfile -t commands < <(code_in docs/pgidem.md bash)
for command in "${commands[@]}"; do
	expected=0
	if [[ $command == 'pgidem keys'* ]]; then
		put_in_doubt "'customer-7'" "'order-1'"
		put_in_doubt "'customer-7'" "'order-2'"
	elif [[ $command == 'pgidem doubts' ]]; then
		expected=1
	fi
	bash -c "$command --yes" >/dev/null && status=0 || status=$?
	is "$status" "$expected" "$command"
done
is "$(json '[.keys[] | .key, .state, .erased]' keys customer-7)" '["order-2","released",true]' 'they did their work'

done_testing
