# What one client or middleware stores, all the others replay.  So they do with what 1.1 stored.
use v5.32;
use warnings;
use experimental 'signatures';

use Digest::SHA        qw(sha256_hex);
use IO::Compress::Gzip qw(gzip);
use JSON::PP           qw(decode_json encode_json);
use Test::More;

use Drivers             qw(call);
use HttpSuite::Database qw(eventually sql);
use HttpSuite::Exchange;
use HttpSuite::Instance;

my @LANGUAGES = qw(c node python java);
my @CLIENTS   = map { ("$_ once", "$_ external", "$_ run") } @LANGUAGES;

my %MIDDLEWARE_OF = (
	node   => [qw(express fastify hono fetch)],
	python => [qw(django fastapi flask starlette)],
	java   => [qw(servlet)]);
my @MIDDLEWARE = sort map { @{$_} } values %MIDDLEWARE_OF;

my %COMMANDS = (
	go      => ["$ENV{BUILT}/go/app"],
	example => [qw(env PGOPTIONS=-csearch_path=example client/c/build/examples/payments 0)]);
for my $language (keys %MIDDLEWARE_OF)
{
	$COMMANDS{$_} = [ "test/clients/$language/serve", "$ENV{BUILT}/$language", $_ ] for @{ $MIDDLEWARE_OF{$language} };
}

# On /parsed, a parser reads an upload before these do.  The others see it as it was sent.
my %PARSES_UPLOADS = map { $_ => 1 } qw(express fastify django flask);

my $EVERY_BYTE = join q{}, '\x41\\\\', map { chr } 0 .. 255;

# One payload as four programs might write it.  The id is beyond a double.
my $CANONICAL = '{"amount":149.9,"currency":"EUR","id":9007199254740993,"note":"café 😀 \\\\ 100%s ?"}';
my @SPELLINGS = (
	$CANONICAL,
	'{"note":"café 😀 \\\\ 100%s ?","id":9007199254740993,"currency":"EUR","amount":149.90}',
	'{"amount": 149.9, "currency": "EUR", "id": 9007199254740993, "note": "caf\u00e9 \ud83d\ude00 \\\\ 100%s ?"}',
	'{ "id" : 9007199254740993, "amount" : 1.499E2, "note" : "café 😀 \u005c 100%s ?", "currency" : "\u0045UR" }');
my $ANOTHER = $CANONICAL =~ s/993/992/r;

# Each time, the next of these.
sub in_turn(@choices)
{
	state $turn = 0;
	return $choices[ $turn++ % @choices ];
}

sub upload($boundary)
{
	my $field = "--$boundary\r\nContent-Disposition: form-data; name=";
	return [
		qq{$field"note"\r\n\r\ncafé\r\n$field"scan"; filename="a.bin"\r\n}
		  . "Content-Type: application/octet-stream\r\n\r\n$EVERY_BYTE\r\n--$boundary--\r\n",
		'Content-Type' => "multipart/form-data; boundary=$boundary"
	];
}

sub json($text)
{
	return [ $text, 'Content-Type' => 'application/json' ];
}

sub form($text)
{
	return [ $text, 'Content-Type' => 'application/x-www-form-urlencoded' ];
}

sub gzipped($text)
{
	gzip(\$text, \my $body);
	return [ $body, 'Content-Type' => 'application/json', 'Content-Encoding' => 'gzip' ];
}

sql(<<'SQL');
\i test/clients/http/schema.sql
CREATE FUNCTION pay(request jsonb) RETURNS jsonb LANGUAGE sql AS
    $$ INSERT INTO payments (tag) VALUES ('by run') RETURNING jsonb_build_object('id', id, 'note', request -> 'note') $$;
CREATE SCHEMA example;
SET search_path = example;
\i client/c/examples/payments.sql
RESET search_path;
SQL
sql(sprintf "\\set body '\\\\x%s'\n\\i test/clients/languages/stored-by-1.1.sql", unpack 'H*', $EVERY_BYTE);
my %instances = map { $_ => HttpSuite::Instance->start(@{ $COMMANDS{$_} }) } keys %COMMANDS;

# $message is a body and its headers.  The handler does as the plan says: see test/clients/http/README.md.
sub post($server, $target, $key, $message, $status = 201)
{
	my ($body, @headers) = @{$message};
	my $plan = encode_json({
		tag     => $key,
		steps   => ['pay'],
		status  => $status,
		headers => [ [ Location => '/payments/1' ], [ Link => '</a>' ], [ Link => '</b>' ] ],
		hex     => unpack('H*', $EVERY_BYTE),
		repeat  => 1,
		answer  => 'once'
	});
	push @headers, 'Client-Id' => 'shop', 'Idempotency-Key' => $key, 'Test-Plan' => $plan, 'Content-Length' => length $body;

	# On a busy machine, an application that has just started may get no connection in time.
	my $answer = eventually(
		"$server answers",
		sub {
			my $got = HttpSuite::Exchange->start($instances{$server}->url, "POST $target", \@headers, \$body)->answer;
			return $got->{body} !~ /"try_again"/ && $got;
		});
	return { %{$answer}{qw(status body)}, %{ $answer->{headers} }{qw(content-type location link idempotent-replayed)} };
}

sub replay_of($answer)
{
	return { %{$answer}, exists $answer->{outcome} ? (outcome => 'replay') : ('idempotent-replayed' => 'true') };
}

# Each of @askers gets $expected from $ask.
sub all_get($name, $expected, $ask, @askers)
{
	return is_deeply({ map { $_ => $ask->($_) } @askers }, { map { $_ => $expected } @askers }, $name);
}

sub by_client($key)
{
	return sub($way) { call($way, $key, in_turn(@SPELLINGS)) };
}

sub status_and_body($ask)
{
	return sub($asker) { +{ %{ $ask->($asker) }{qw(status body)} } };
}

# A client's fingerprint never equals a middleware's, which covers the path.  To have one read what
# the other stored, the record gets the other's.  The values come from SQL, not from either of them.
sub hand_over($key, $operation, $fingerprint)
{
	return sql("UPDATE idempotency.idempotency_keys SET (operation, fingerprint) = ('$operation', $fingerprint)"
		  . " WHERE key = '$key'");
}

sub first_answer($way, $key)
{
	my %paid = (outcome => 'acquired', status => 201, body => $EVERY_BYTE, result => undef, failed => 'false');
	my %result = (result => { amount => 149.99, note => "caf\xe9" });

	return { %paid, %result } if $way =~ /once$/;
	return { %paid, %result, status => 402, failed => 'true' } if $way =~ /fail$/;
	return { %paid, body => sql("SELECT idempotency.derive_key('shop', '$key')") } if $way =~ /external$/;

	my $id = sql(q{SELECT max(id) FROM payments WHERE tag = 'by run'});
	return { %paid, status => 200, body => q{}, result => { id => $id, note => decode_json($CANONICAL)->{note} } };
}

sub stored_by_client($way)
{
	my $key = $way =~ tr/ /-/r;
	my $first = by_client($key)->($way);
	my $response = { %{$first}{qw(status body)} };

	is_deeply($first, first_answer($way, $key), "$way stores");
	all_get('  the clients replay it', replay_of($first), by_client($key), @CLIENTS);
	all_get('  so does the C example',
		$response, status_and_body(sub($server) { post($server, '/payments', $key, json(in_turn(@SPELLINGS))) }), 'example');

	hand_over($key, 'POST', "idempotency.fingerprint_request('1', 'application/json', '/transaction')");
	all_get('  so does each middleware',
		$response, status_and_body(sub($server) { post($server, '/transaction', $key, json('1')) }), @MIDDLEWARE);
	return;
}

# Each request, as its retries might spell it.
my %REQUESTS = (
	json   => [ '/transaction?b=2&a=caf%C3%A9', map { json($_) } @SPELLINGS, "\xef\xbb\xbf$CANONICAL\r\n" ],
	gzip   => [ '/external',    gzipped($SPELLINGS[1]), json($SPELLINGS[2]), gzipped($SPELLINGS[3]) ],
	form   => [ '/transaction', map { form($_) } 'a=1&b=x+y&a=%C3%A9', 'b=x%20y&a=1&a=%c3%a9' ],
	upload => [ '/transaction', map { upload($_) } qw(one another third) ],
	bytes  => [ '/external',    [$EVERY_BYTE] ],
	named  => [ '/named',       map { json(qq({"n": 1, "meta": {"sent": $_}})) } 1 .. 5 ],
	'parsed-upload' => [ '/parsed', map { upload($_) } qw(one another third) ],
	'parsed-json' => [ '/parsed', map { json($_) } '{"a": 1.5, "b": "é"}', '{"b":"\u00e9","a":1.50}' ],
	'parsed-form' => [ '/parsed', map { form($_) } 'a=1&b=x+y&a=%C3%A9',   'b=x%20y&a=1&a=%c3%a9' ]);

my %PAID = (
	status                => 201,
	body                  => $EVERY_BYTE,
	'content-type'        => 'application/json',
	location              => '/payments/1',
	link                  => '</a>, </b>',
	'idempotent-replayed' => undef);

# Sends that request to a server, with the key under which $storer has it.
sub sender($storer, $name)
{
	my ($target, @messages) = @{ $REQUESTS{$name} };
	return sub($to) { post($to, $target, "$storer-$name", in_turn(@messages)) };
}

# The Go middleware has one route.
sub servers_for($name)
{
	return @MIDDLEWARE, $REQUESTS{$name}[0] =~ m{^/transaction} ? 'go' : ();
}

sub peers_of($server, $name)
{
	return grep { $name ne 'parsed-upload' || !$PARSES_UPLOADS{$_} == !$PARSES_UPLOADS{$server} } servers_for($name);
}

sub refusal_stored_by_middleware($server)
{
	my $key = "$server-declined";
	post($server, '/external', $key, json('1'), 402);
	all_get("$server stores a refusal, and each middleware replays it",
		replay_of({ %PAID, status => 402 }), sub($to) { post($to, '/external', $key, json('1')) }, @MIDDLEWARE);

	hand_over($key, 'POST /payments', sprintf q{'\x%s'}, sha256_hex($CANONICAL));
	all_get('  so do the clients',
		{ status => 402, body => $EVERY_BYTE }, status_and_body(by_client($key)), @CLIENTS);
	is_deeply(post('example', '/payments', $key, json($CANONICAL)),
		replay_of({ %PAID, status => 402 }), '  so does the C example, with its headers');
	return;
}

stored_by_client($_) for @CLIENTS, map { "$_ fail" } @LANGUAGES;
refusal_stored_by_middleware($_) for @MIDDLEWARE;

for my $name (sort keys %REQUESTS)
{
	for my $server (servers_for($name))
	{
		is_deeply(sender($server, $name)->($server), \%PAID, "$server stores the answer to $name");
		all_get('  each middleware replays it', replay_of(\%PAID), sender($server, $name), peers_of($server, $name));
	}
	all_get("each middleware replays what $_ stored for $name in 1.1",
		replay_of(\%PAID), sender("old-$_", $name), peers_of($_, $name))
	  for qw(express fastify django asgi);
}
for my $server (qw(express fastify django asgi))
{
	all_get("each middleware replays the refusal that $server stored in 1.1",
		replay_of({ %PAID, status => 402 }), sub($to) { post($to, '/external', "old-$server-declined", json('1')) }, @MIDDLEWARE);
}

my $by_example = post('example', '/payments', 'example', json($CANONICAL));
is($by_example->{status}, 201, 'the C example stores');
hand_over('example', 'POST /payments', sprintf q{'\x%s'}, sha256_hex($CANONICAL));
all_get('  the clients replay it',
	{ %{$by_example}{qw(status body)} }, status_and_body(by_client('example')), @CLIENTS);
hand_over('example', 'POST', "idempotency.fingerprint_request('1', 'application/json', '/transaction')");
all_get('  so does each middleware',
	{ %{$by_example}{qw(status body)} },
	status_and_body(sub($to) { post($to, '/transaction', 'example', json('1')) }), @MIDDLEWARE);

is(sql(q{SELECT count(*) - count(DISTINCT tag) FROM payments WHERE tag <> 'by run'}), 0, 'no key was paid twice');
is(sql(q{SELECT count(*) FROM payments WHERE tag = 'by run'}), scalar @LANGUAGES, 'nor by run');
is(sql('SELECT count(*) FROM example.payments'), 1, 'nor by the C example');

sql(<<'SQL');
SELECT idempotency.claim('shop', key, idempotency.fingerprint('1'), 'POST /payments', lease => lease)
  FROM (VALUES ('in_progress', interval '1 h'), ('in_doubt', '1 microsecond'), ('erased', '1 h')) v (key, lease);
SELECT idempotency.erase('shop', 'erased');
SELECT idempotency.first_time('shop', 'mismatch');
SQL
for ([ in_progress => 409 ], [ in_doubt => 409 ], [ erased => 410 ], [ mismatch => 422 ])
{
	my ($outcome, $status) = @{$_};
	my %refused = (outcome => $outcome, status => $status, result => undef, failed => 'false');
	my $problem = decode_json(call('c once', $outcome, 1)->{body});

	all_get("every client has one answer to $outcome", { %refused, body => $problem },
		sub($way) { my $answer = call($way, $outcome, 1); +{ %{$answer}, body => decode_json($answer->{body}) } }, @CLIENTS);
}

call('c once', 'exact', $CANONICAL);
all_get('no client rounds a number', 'mismatch', sub($way) { call($way, 'exact', $ANOTHER)->{outcome} }, @CLIENTS);

done_testing();
