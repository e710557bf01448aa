# What is stored of an answer, and what is replayed.
use v5.32;
use warnings;

use IO::Uncompress::Gunzip qw(gunzip);
use JSON::PP qw(decode_json);
use Test::More;

use HttpSuite;

# Finishes a request's key as another client would have.
my $plant = sub {
	my ($r, $result, $status, $body) = @_;
	return sql(
		q{SELECT idempotency.complete($1, $2, token, $5, $6, $7)
			FROM idempotency.claim($1, $2,
				idempotency.fingerprint_request(convert_to($3, 'UTF8'), 'application/json', $4), 'POST')},
		$r->@{qw(client key body target)}, $result, $status, $body);
};

test 'the headers that are stored and replayed' => sub {
	for my $target (map { "/$_" } modes)
	{
		my $r = request(
			$target,
			send => [ 'Test-Outer' => 'first' ],
			headers => [
				[ 'Location', '/payments/1' ],
				[ 'Link', '</a>' ],
				[ 'Link', '</b>' ],
				[ 'Set-Cookie', 'session=secret' ],
				[ 'Authorization', 'Bearer secret' ],
				[ 'Date', 'Mon, 01 Jan 2001 00:00:00 GMT' ]
			]);
		my $first = post($r);
		like($first->{headers}{'set-cookie'}, qr/session=secret/, 'the first answer has the cookie');
		is($first->{headers}{authorization}, 'Bearer secret');
		is($first->{headers}{'test-outer'}, 'first');
		is($first->{headers}{location}, '/payments/1');

		my $stored = decode_json(record($r, 'result'));
		my $links = delete $stored->{headers}{link};
		is_deeply(ref $links ? $links : [ split /, /, $links ], [ '</a>', '</b>' ]);
		is_deeply($stored,
			{ headers => { 'location' => '/payments/1', 'content-type' => $first->{headers}{'content-type'} } });
		is(record($r, q{status, encode(body, 'hex')}), '201|' . unpack 'H*', $first->{body});

		my $replay = post($r, send => [ 'Test-Outer' => 'second' ]);
		is_replay($replay, $first);
		is_deeply([ $replay->{headers}->@{qw(link test-outer set-cookie authorization)} ],
			[ '</a>, </b>', 'second', undef, undef ]);
		unlike($replay->{headers}{date} // '', qr/2001/);
		is(payments($r), 1);
	}
};

test 'hop-by-hop headers are not stored' => sub {
	my @names = qw(Keep-Alive Proxy-Authenticate X-Hop);
	my $r = request('/transaction',
		headers => [ [ 'Connection', 'close, X-Hop' ], [ 'X-Kept', 'v' ], map { [ $_, 'v' ] } @names ]);

	# Some servers will not send them even once, so only the record can tell.
	post($r);
	is(record($r, q{(result -> 'headers') - 'content-type'}), '{"x-kept": "v"}');
	is(payments($r), 1);
};

test 'a body is replayed byte for byte' => sub {
	for my $case ([ 200, unpack('H*', join '', map { chr } 0 .. 255), 1000 ], [ 204, '', 1 ], [ 307, '', 1 ])
	{
		my ($status, $hex, $repeat) = @$case;
		my $r = request('/transaction', status => $status, hex => $hex, repeat => $repeat);
		my $first = post($r);
		is_first($first, $status);
		ok($first->{body} eq pack('H*', $hex) x $repeat, "the body of $status");
		is_replay(post($r), $first);
		is(record($r, 'state, length(body)'), 'completed|' . length $first->{body});
		is(payments($r), 1);
	}
};

test 'a replay has a content coding that the retry accepts' => sub {
	for my $mode (modes)
	{
		my $r = request("/$mode", answer => 'gzip', hex => unpack 'H*', '{"paid": true}');
		for my $accepted ('gzip, br', 'gzip', 'identity', 'gzip;q=0, identity', undef)
		{
			my $answer = post($r, send => [ 'Accept-Encoding' => $accepted ]);
			my ($coding, $text) = ($answer->{headers}{'content-encoding'} // 'identity', $answer->{body});
			gunzip(\$answer->{body}, \$text, Transparent => 0) or $text = 'not gzip' if $coding eq 'gzip';
			is($text, '{"paid": true}', $accepted // 'no header');
			is($coding, 'identity', $accepted // 'no header') if ($accepted // '') !~ /\Agzip(,|\z)/;
		}
		is(payments($r), 1);
	}
};

test 'a withheld answer is sent once, and not stored' => sub {
	for my $mode (modes)
	{
		for my $case ([ 201, 'completed' ], [ 409, 'failed', 'keep' ])
		{
			my ($status, $state, @steps) = @$case;
			my $r = request("/$mode", status => $status, steps => [ qw(pay withhold), @steps ],
				headers => [ [ 'X-Secret', 's' ] ]);
			my $first = post($r);
			is_first($first, $status);
			is_deeply([ member($first, 'key'), $first->{headers}{'x-secret'} ], [ $r->{key}, 's' ]);
			is(record($r, 'state, status, result, body IS NULL'), qq($state|$status|{"too_large": true}|t));
			is_problem(post($r, to => 1), 'erased');
			is(payments($r), 1);
		}
	}
	my $r = request('/transaction', status => 500, steps => [qw(pay withhold)]);
	is_first(post($r), 500);
	is_free($r);
};

test 'a route can be given an operation under traffic', 'full' => sub {
	my $r = request('/named');
	$plant->($r, '{}', 201, 'paid');
	is(post($r)->{body}, 'paid');
	is(payments($r), 0);
};

test 'what another client stored is replayed' => sub {
	my $r = request('/transaction');
	$plant->($r, <<~'JSON', 202, '\x00ff');
		{"headers": {"Content-Type": "image/png", "link": ["</a>", "</b>"], "x-name": "caf\u00e9",
		 "Set-Cookie": "a=b", "content-length": "99", "transfer-encoding": "gzip",
		 "x-split": "a\r\nX-Injected: 1", "bad name": "v", "x-object": {}}}
		JSON
	my $answer = post($r);
	is_replay($answer, { status => 202, body => "\0\xFF", headers => { 'content-type' => 'image/png' } });
	is_deeply([ $answer->{headers}->@{qw(link x-name)} ], [ '</a>, </b>', "caf\xE9" ]);
	is($answer->{headers}{$_}, undef, $_) for qw(set-cookie x-split x-injected x-object);
	is(payments($r), 0);

	for my $result (undef, '[1]', '{"id": 1}')
	{
		$r = request('/transaction');
		$plant->($r, $result, undef, undef);
		$answer = post($r);
		is_deeply([ $answer->@{qw(status body)}, $answer->{headers}{'idempotent-replayed'} ], [ 200, '', 'true' ]);
		is(payments($r), 0);
	}

	$r = request('/transaction');
	$plant->($r, '{"too_large": true}', 201, undef);
	is_problem(post($r), 'erased');
	is(payments($r), 0);
};

test 'text from users stays text' => sub {
	my $text = q{'); DROP TABLE payments; -- <b>%s%n{0}$1\x0a};
	my $r = request('/transaction', client => $text, key => "k$text" . time . $$,
		headers => [ [ 'X-Note', "$text \"caf\xE9\"" ] ]);
	my $first = post($r);
	is($_->{headers}{'x-note'}, "$text \"caf\xE9\"") for $first, post($r);
	is(record($r, q{result #>> '{headers,x-note}'}), "$text \"caf\xC3\xA9\"");
	is(payments($r), 1);
	unlike($_->{body}, qr/DROP/, 'a problem holds nothing of the request')
	  for post($r, body => "{$text"), post($r, key => "\"$text");

	$r = request('/transaction', headers => [ [ 'X-Note', "a\r\nX-Injected: 1" ] ]);
	my $answer = post($r);
	is($answer->{headers}{'x-injected'}, undef, 'a line break in a header');

	# Some servers turn it into a space.  Where it is an error, nothing may have committed.
	return is_replay(post($r), $answer) if $answer->{status} == 201;
	is($answer->{status}, 500);
	is_free($r);
};

test 'the log has outcomes, and no payload', qw(full processes) => sub {
	my $r = request('/transaction', body => '{"card": "payload-4242"');
	$r->{key} .= '-%s%d{0}';
	post($r) for 1, 2;
	post($r, body => '["payload-4242\u0000"]');
	for my $outcome (qw(acquired replay mismatch))
	{
		ok(eventually("$outcome is logged", sub { instance(0)->output =~ /^(?=.*\Q$r->{key}\E).*$outcome/m }));
	}
	unlike(instance(0)->output, qr/payload-4242/);
	unlike(sql(q{SELECT pg_read_file('server.log', 0, 100000000, true)}), qr/payload-4242/);
};

1;
