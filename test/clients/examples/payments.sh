#!/usr/bin/env bash
# The payments service through curl: two instances on one database.
set -euo pipefail
. test/tools/checks.sh

work=$(mktemp -d)
declare -A pid url
trap 'kill "${pid[@]}" 2>/dev/null' EXIT

# start INSTANCE: it gets no rights beyond an application's.
start() {
	: >"$work/$1.out"
	PGUSER=service client/c/build/examples/payments 0 >"$work/$1.out" 2>>"$work/log" &
	pid[$1]=$!
	wait_for grep -q Listening "$work/$1.out"
	url[$1]=$(grep -o 'http.*' "$work/$1.out")
}

crash() {
	kill -KILL "${pid[$1]}"
	wait "${pid[$1]}" 2>/dev/null || true
}

# request INSTANCE PATH [CURL_OPTION...]: prints the status and any problem's
# code, and leaves the response in $work/headers and $work/body.
request() {
	local status into=${into:-$work}
	mkdir -p "$into"
	: >"$into/body"
	status=$(curl -s --noproxy 127.0.0.1 -m 180 -D "$into/headers" -o "$into/body" \
		-w '%{http_code}' "${url[$1]}$2" "${@:3}") || true
	[[ $status != [45]* ]] || status+=" $(jq -r .code "$into/body")"
	if grep -qsi '^Idempotent-Replayed: true' "$into/headers"; then
		status+=' replayed'
	fi
	echo "$status"
}

# pay INSTANCE KEY [BODY [CURL_OPTION...]]
pay() {
	request "$1" /payments -H "Client-Id: ${client:-shop}" -H "Idempotency-Key: $2" \
		--data-binary "${3-$payment}" "${@:4}"
}

header() {
	sed -n "s/^$1: \(.*\)\r/\1/Ip" "$work/headers"
}

# The last response, less what may differ in a replay.
response() {
	sed 's/^[^:]*:/\L&/' "$work/headers" | grep -v '^date:\|^idempotent-replayed:' | sort
	cat "$work/body"
}

charges() {
	sql "SELECT count(*) FROM payments WHERE client = '${client:-shop}'"
}

# hold SQL: takes a lock in a session of its own, until let_go.
hold() {
	exec {holder}> >(PGAPPNAME=holder psql -Xq >/dev/null)
	echo "BEGIN; $1; SET application_name = holding;" >&"$holder"
	wait_for sql_is_true "SELECT count(*) = 1 FROM pg_stat_activity WHERE application_name = 'holding'"
}

let_go() {
	echo '\q' >&"$holder"
	exec {holder}>&-
	wait_for sql_is_true "SELECT count(*) = 0 FROM pg_stat_activity
		WHERE application_name = 'holding' OR usename = 'service' AND xact_start IS NOT NULL"
}

wait_for_a_blocked_request() {
	wait_for sql_is_true 'SELECT count(*) = 1 FROM pg_locks WHERE NOT granted'
}

test_replay() {
	local first location
	is "$(pay a '"order-1"')" 201 'a first payment is created'
	first=$(response) location=$(header Location)
	is "$(pay b '"order-1"')" '201 replayed' 'the other instance replays it'
	is "$(response)" "$first" 'with the same status, headers and body'
	is "$(pay a '  order-1  ')" '201 replayed' 'a bare key, with spaces, is the same key'
	is "$(client='shop ' pay a order-1)" '201 replayed' 'a space after the client is ignored'
	is "$(pay a order-1 '{ "currency":"\u0045UR", "amount":14999e-2 }')" '201 replayed' \
		'JSON spelled another way is the same request'
	is "$(pay a order-1 '{"amount": 15, "currency": "EUR"}')" '422 mismatch' 'another amount is not'
	is "$(header Content-Type)" application/problem+json 'problems have their media type'
	is "$(request a '/payments?v=2' -H 'Client-Id: shop' -H 'Idempotency-Key: order-1' -d "$payment")" \
		'422 mismatch' 'nor is another query'
	is "$(charges)" 1 'all that made one charge'

	is "$(request b "$location" -H 'Client-Id: shop')" 200 'GET reads the payment'
	is "$(jq -c '[.amount, .currency]' "$work/body")" '[149.99,"EUR"]' 'as it was made'
	is "$(request b "$location" -H 'Client-Id: other')" '404 no_such_payment' 'but not for another client'
	is "$(client=other pay a order-1)" 201 'another client has keys of its own'
	is "$(pay a order-2)" 201 'a new key with the same body is a new payment'
	is "$(pay a "o'--;\\%s")" 201 'a key is only text'

	local declined='{"amount": 5, "currency": "eur", "card": "declined"}'
	is "$(pay a declined "$declined")" '402 card_declined' 'a card is declined'
	is "$(pay b declined "$declined")" '402 card_declined replayed' 'and that is replayed'
	sql "SELECT idempotency.erase('shop', key => 'order-2')" >/dev/null
	is "$(pay a order-2)" '410 erased' 'an erased key is gone'
	is "$(charges)" 3 'none of which charged'
}

test_bad_requests() {
	local client=careless body
	local post=(a /payments -H 'Client-Id: careless' -d "$payment")

	like "$(request "${post[@]}")" '^400 .*missing' 'no key'
	like "$(pay a '""')" '^400 .*empty' 'an empty key'
	like "$(pay a $'caf\xe9')" '^400 .*not_ascii' 'a key that is not even UTF-8'
	like "$(pay a '"open')" '^400 .*malformed' 'an unclosed quote'
	like "$(pay a "$(printf 'k%.0s' {1..256})")" '^400 .*long' 'a key of 256 bytes'
	like "$(request "${post[@]}" -H 'Idempotency-Key: x' -H 'idempotency-key: y')" \
		'^400 .*multiple' 'two keys'
	is "$(request a /payments -H 'Idempotency-Key: k' -d "$payment")" '400 invalid_client' 'no client'
	is "$(pay a k "$payment" -H 'Client-Id: other')" '400 invalid_client' 'two clients'
	is "$(client='a b' pay a k)" '400 invalid_client' 'a client with a space'
	is "$(client=$(printf 'c%.0s' {1..256}) pay a k)" '400 invalid_client' 'a client of 256 bytes'

	printf '%s\0x' "$payment" >"$work/nul"
	printf '[%.0s' {1..30000} >"$work/deep"
	printf ']%.0s' {1..30000} >>"$work/deep"
	for body in '' '{"amount": ' 'amount=5' $'"\xff"' '"\u0000"' '1e999999' @"$work"/{nul,deep}; do
		is "$(pay a k "$body")" '400 invalid_json' "not usable as JSON: ${body@Q}"
	done
	is "$(grep -c 'JSON data\|0xff' "$PGDATA/server.log")" 0 "the server's log quotes none of them"
	for body in '[]' '{}' '{"amount": 5}' '{"amount": 5, "currency": "EURO"}' \
		'{"currency": "EUR", "amount": '{'"5"',null,0,-5,0.001,1.005,1e10}'}'; do
		is "$(pay a k "$body")" '400 invalid_payment' "not a payment: $body"
	done

	printf '%-65536s' "$payment" >"$work/limit"
	printf '%-65537s' "$payment" >"$work/over"
	is "$(pay a k "@$work/over")" '413 body_too_large' 'a body one byte over the limit'
	is "$(pay a k "@$work/over" -H 'Transfer-Encoding: chunked')" '413 body_too_large' 'also in chunks'
	is "$(pay a k '' -H 'Content-Length: 10000000000')" '413 body_too_large' \
		'a huge body is refused before it is sent'

	is "$(sql "SELECT count(*) FROM idempotency.idempotency_keys WHERE scope = '$client'")" 0 \
		'no bad request consumed a key'
	is "$(pay a k "@$work/limit" -H 'Transfer-Encoding: chunked')" 201 'the key then pays, at the limit'

	is "$(request a /)" '404 no_such_path' 'an unknown path'
	is "$(request a /payments) $(header Allow)" '405 wrong_method POST' 'a wrong method'
	is "$(request a "/payments/1'" -H 'Client-Id: shop')" '404 no_such_payment' 'an id that is no UUID'
	is "$(request a /payments/%ff -H 'Client-Id: shop')" '404 no_such_path' 'an id that is not UTF-8'
}

# respond_with HEADERS [BODY]: changes what payments.sql answers to a payment.
respond_with() {
	sql "CREATE OR REPLACE FUNCTION payment_response(status integer, payment payments) RETURNS response
		RETURN (status, '$1', ${2-"'{}'"})::response"
}

test_headers() {
	local client=headers original
	original=$(sql "SELECT pg_get_functiondef('payment_response'::regproc)")

	respond_with '{"Set-Cookie": "id=1", "Authorization": "id=1", "Link": ["</a>", "</b>"], "X-Split": "a\r\nX-Injected: 1", "X-Odd": 1}'
	is "$(pay a k) $(header Set-Cookie) $(header Link | xargs)" '201 id=1 </a> </b>' \
		'a first answer has its cookie, and each value of a header'
	is "$(pay b k) $(header Set-Cookie)$(header Authorization)$(header X-Injected)$(header Link | xargs)" '201 replayed </a> </b>' \
		'a replay has no cookie, and no credentials'
	is "$(sql "SELECT result::text ~ 'id=1' FROM idempotency.inspect('headers', 'k')")" f 'and none is stored'

	respond_with '{}' "repeat('x', 16 * 1024 * 1024 + 1)"
	is "$(pay a large) $(charges)" '500 response_too_large 1' 'a response too large to store undoes its payment'
	sql "$original"
	is "$(pay a large)" 201 'and leaves its key free'
	is "$(pay a '"large";v=1')" '201 replayed' 'a key may have parameters'

	sql "SELECT idempotency.import_key('headers', 'imported', NULL, 'POST /payments', any_payload => true,
			result => '{\"headers\": {\"location\": \"/a\", \"set-cookie\": \"id=1\"}}');
		SELECT idempotency.claim('headers', 'leased', idempotency.fingerprint_request('$payment', 'application/json', '/payments'),
			'POST /payments', lease => '1 h')" >/dev/null
	is "$(pay a imported) $(header location)$(header set-cookie)" '200 replayed /a' 'an imported key is replayed'
	is "$(pay a leased) $(header Retry-After)" '409 in_progress 5' 'Retry-After is not the whole lease'
}

test_documentation() {
	local client=reader arguments
	for arguments in '"" {}' 'k [' 'k []'; do
		pay a "${arguments% *}" "${arguments#* }" >/dev/null
		is "$(jq -r .type "$work/body") $(header Link)" '/idempotency </idempotency>; rel="describedby"' \
			"the problem $(jq -r .code "$work/body") links to a page"
	done
	like "$(request a /idempotency) $(cat "$work/body")" '^200 .*expires' 'which says when keys expire'
}

# The headers and the body that are stored for a key, as "response" prints them.
stored() {
	sql "SELECT concat(lower(h.key), ': ', value, E'\r') FROM idempotency.inspect('$client', '$1'), jsonb_each_text(result) h ORDER BY 1;
		SELECT convert_from(body, 'UTF8') FROM idempotency.inspect('$client', '$1')"
}

replayed() {
	response | grep -v $'^HTTP/\\|^content-length:\\|^\r$'
}

test_old_records() {
	local client
	psql -Xq -v ON_ERROR_STOP=1 -f test/clients/examples/stored-before.sql
	for client in 1.0 1.1; do
		is "$(pay a paid) $(replayed)" "201 replayed $(stored paid)" "what $client stored is replayed whole"
		is "$(pay a declined '{"card": "declined", "amount": 5.0, "currency": "EUR"}') $(replayed)" \
			"402 card_declined replayed $(stored declined)" 'and so is its refusal'
		is "$(pay a paid '{}') $(pay a paid '{') $(charges)" '422 mismatch 422 mismatch 0' 'but not to another request'
	done
}

# Sends a GET on each open socket, and prints how many are answered.
ask_on_each() {
	local socket line answered=0
	for socket; do
		printf 'GET /payments/1 HTTP/1.1\r\nHost: a\r\nClient-Id: shop\r\n\r\n' >&"$socket"
		while read -r -t 20 line <&"$socket" || break 2; do
			[[ $line != *no_such_payment* ]] || break
		done
		answered=$((answered + 1))
	done
	echo "$answered"
}

test_keep_alive() {
	local client=patient sockets=() socket blocked i
	for i in {1..40}; do
		exec {socket}<>"/dev/tcp/127.0.0.1/${url[a]##*:}"
		sockets+=("$socket")
	done
	is "$(ask_on_each "${sockets[@]}") $(pay a first)" '40 201' 'idle connections hold nobody up'

	hold 'LOCK payments IN SHARE MODE'
	pay a second >"$work/answer" &
	blocked=$!
	wait_for_a_blocked_request
	is "$(ask_on_each "${sockets[@]}")" 40 'and nor does a slow payment'
	let_go
	wait "$blocked"
	for socket in "${sockets[@]}"; do
		exec {socket}>&-
	done
}

test_full_pool() {
	local client=queue requests=() i
	hold 'LOCK payments IN SHARE MODE'
	for i in {1..8}; do
		into=$work/queue/$i pay a "k$i" >/dev/null &
		requests+=($!)
	done
	wait_for sql_is_true 'SELECT count(*) = 8 FROM pg_locks WHERE NOT granted'
	is "$(pay a k9)" '503 try_again' 'a ninth request does not wait for ever'
	let_go
	wait "${requests[@]}"
	is "$(pay a k9) $(charges)" '201 9' 'and pays once a connection is free'
}

test_concurrent_duplicates() {
	local client=crowd instances=(a b) requests=() i
	for i in {1..50}; do
		into=$work/crowd/$i pay "${instances[i % 2]}" k >>"$work/answers" &
		requests+=($!)
	done
	wait "${requests[@]}"
	is "$(grep -cx 201 "$work/answers")" 1 'of 50 concurrent duplicates, one runs'
	is "$(grep -cx '201 replayed\|409 in_progress' "$work/answers")" 49 'the rest replay or are told to wait'
	is "$(jq -r '.id // empty' "$work"/crowd/*/body | sort -u | wc -l)" 1 'all see one payment'
	is "$(charges)" 1 'and there is one charge'
}

# crash_while_holding SQL: kills instance a once its request waits for the lock.
crash_while_holding() {
	local doomed
	hold "$1"
	into=$work/doomed pay a k >"$work/answer" &
	doomed=$!
	wait_for_a_blocked_request
	is "$(pay b k) $(header Retry-After)" '409 in_progress 1' "$client: a duplicate is told to wait"
	crash a
	wait "$doomed"
	is "$(cat "$work/answer")" 000 "$client: the killed instance never answers"
	let_go
	start a
}

test_crashes() {
	local client=before-commit
	crash_while_holding 'LOCK payments IN SHARE MODE'
	is "$(charges)" 0 "$client: nothing was charged"
	is "$(pay b k) $(charges)" '201 1' "$client: the retry charges"

	client=during-commit
	sql "CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql
			AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
		CREATE CONSTRAINT TRIGGER pause AFTER INSERT ON payments INITIALLY DEFERRED
			FOR EACH ROW EXECUTE FUNCTION pause()"
	crash_while_holding 'SELECT pg_advisory_xact_lock(1)'
	is "$(charges)" 1 "$client: the charge went through"
	is "$(pay a k) $(charges)" '201 replayed 1' "$client: the retry replays"
}

# Each of the pool's eight connections finds out once that it is dead.
pay_with_retries() {
	local answer i
	for i in {1..9}; do
		answer=$(pay "$@")
		[[ $answer == 503* ]] || break
	done
	echo "$answer"
}

test_database_outage() {
	local client=outage
	pg_ctl stop -s -m immediate
	is "$(pay b k) $(header Retry-After)" '503 try_again 1' 'without its database, it says to retry'
	is "$(request b /payments/1 -H 'Client-Id: shop')" '503 try_again' 'also for GET'
	pg_ctl start -s -l "$PGDATA/server.log"

	is "$(pay_with_retries b k) $(charges)" '201 1' 'it reconnects by itself'
	is "$(client=shop pay_with_retries b order-1)" '201 replayed' 'and old keys still replay'
}

payment='{"amount": 149.99, "currency": "EUR"}'
sql "$(cat client/c/examples/payments.sql)
	CREATE ROLE service LOGIN;
	GRANT SELECT, INSERT ON payments TO service;
	SELECT idempotency.grant_access('service', 'application')" >/dev/null
sql "SELECT FROM idempotency.first_time('expired', 'k', ttl => '1 microsecond')"
start a
start b
succeeds 'with no worker, it purges' wait_for sql_is_true 'SELECT count(*) = 0 FROM idempotency.idempotency_keys'

test_replay
test_bad_requests
test_headers
test_documentation
test_old_records
test_keep_alive
test_full_pool
test_concurrent_duplicates
test_crashes
test_database_outage

port=${url[a]##*:}
like "$(client/c/build/examples/payments "$port" 2>&1)" "cannot listen on port $port" 'a port in use is reported'
like "$(client/c/build/examples/payments 80x 2>&1)" '^Usage' 'and so is a bad port'
is "$(grep -c '149\|order' "$work/log")" 0 'its log holds nothing of a request'
kill "${pid[a]}"
wait "${pid[a]}" && status=0 || status=$?
is "$status" 0 'it stops cleanly on SIGTERM'
unset 'pid[a]'

done_testing
