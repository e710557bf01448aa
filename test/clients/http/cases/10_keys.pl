# Which requests are protected, and under which key and scope.
use v5.32;
use warnings;

use JSON::PP qw(decode_json);
use Test::More;

use HttpSuite;

test 'a retry is a replay, on any instance' => sub {
	for my $target (map { "/$_" } modes)
	{
		for my $method (qw(POST PATCH PUT DELETE))
		{
			my $r = request($target, method => $method, $method eq 'DELETE' ? (body => '', type => undef) : ());
			my $first = post($r);
			is_first($first, 201, "$method $target");
			is(member($first, 'id'), sql('SELECT id FROM payments WHERE tag = $1', $r->{tag}));
			is(member($first, 'key'), $r->{key});
			is_replay(post($r, to => $_), $first) for 0, 1;
			is(record($r, 'state, operation, subject IS NULL'), "completed|$method|t");
			is(payments($r), 1);
		}
	}
};

test 'a key is required, unless that is off', 'full' => sub {
	my $r = request('/transaction', key => undef);
	is_problem(post($r), 'key_missing');
	is_problem(post($r, target => '/external', method => 'PATCH'), 'key_missing');
	is_problem(post($r, target => '/optional', key => '""'), 'key_empty');
	is(payments($r), 0);

	is_first(post($r, target => '/optional'), 201) for 1, 2;
	is(payments($r), 2);
	my $first = post($r, target => '/optional', key => $r->{tag});
	is_replay(post($r, target => '/optional', key => $r->{tag}), $first);
	is(payments($r), 3);
};

test 'only POST and PATCH require a key, and GET is never protected' => sub {
	my $r = request('/transaction', body => '', type => undef);
	is_problem(post($r, method => $_, key => undef), 'key_missing') for qw(POST PATCH);
	is_problem(post($r, method => $_, key => '"'), 'key_malformed') for qw(PUT DELETE);
	is_first(post($r, method => $_, key => undef), 201, $_) for qw(PUT PUT DELETE DELETE);
	is_first(post($r, method => 'GET', key => $_), 201) for $r->{key}, $r->{key}, '"';
	is(payments($r), 7);
	is(record($r), '');
};

# The grammar is the server's.  These show that the header reaches it as it was sent.
test 'the spellings of a key' => sub {
	my $r = request('/transaction');
	my $first = post($r, key => qq("$r->{key}";v=1));
	is(member($first, 'key'), $r->{key});
	is_replay(post($r, key => $_), $first, $_) for $r->{key}, qq("$r->{key}"), " $r->{key}\t";

	is_problem(post($r, key => ''), 'key_empty');
	is_problem(post($r, key => 'k' x 256), 'key_too_long');
	is_problem(post($r, key => $_), 'key_not_ascii') for "caf\xC3\xA9", qq("caf\xE9"), "a\tb";
	is_problem(post($r, key => "'k'"), 'key_malformed');
	is_problem(post($r, send => [ 'Idempotency-Key' => $r->{key} ]), 'key_multiple', 'two headers');
	is(payments($r), 1);
};

test 'the header may have another name', 'full' => sub {
	my $r = request('/header');
	is_problem(post($r), 'key_missing');
	my $first = post($r, key => 'ignored', send => [ 'X-Request-Key' => $r->{key} ]);
	is_replay(post($r, key => undef, send => [ 'x-request-key' => $r->{key} ]), $first);
	is(record($r), 'completed');
	is(payments($r), 1);
};

test 'a key belongs to its scope' => sub {
	my $r = request('/transaction');
	for my $client (qw(shop other 42 0))
	{
		is_first(post($r, client => $client), 201, "scope $client");
		is(record({ %$r, client => $client }), 'completed');
	}
	is(payments($r), 4);
};

test 'no scope is an error before any claim' => sub {
	for my $target (map { "/$_" } modes)
	{
		my $r = request($target);
		is(post($r, client => $_)->{status}, 500) for undef, '', 'c' x 256;
		is(sql('SELECT count(*) FROM idempotency.idempotency_keys WHERE key = $1', $r->{key}), 0);
		is(payments($r), 0);
	}
};

test 'another request under the same key is a mismatch' => sub {
	for my $target (map { "/$_" } modes)
	{
		my $r = request("$target?order=1&note=a%20b");
		my $first = post($r);
		is_problem(post($r, body => '{"amount": 11}'), 'mismatch', 'another body');
		is_problem(post($r, target => "$target?order=2&note=a%20b"), 'mismatch', 'another query');
		is_problem(post($r, target => "/json$r->{target}"), 'mismatch', 'another path');
		is_problem(post($r, method => 'PATCH'), 'mismatch', 'another method');
		is_replay(post($r, target => "$target?note=a+b&order=1"), $first);
		is(payments($r), 1);
	}
};

test 'an operation, members to ignore, and a page on keys', 'full' => sub {
	my $r = request('/named', body => '{"amount": 1, "meta": {"sent": 10}}');
	my $first = post($r);
	is_replay(post($r, method => 'PATCH', body => '{"amount": 1, "meta": {"sent": 11}}'), $first);
	is(record($r, 'operation'), 'pay');
	is(payments($r), 1);

	for my $answer (post($r, body => '{}'), post($r, key => undef), post($r, body => 'x' x 1001))
	{
		is(decode_json($answer->{body})->{type}, 'https://example.com/keys');
		is($answer->{headers}{link}, '<https://example.com/keys>; rel="describedby"');
	}
	is(decode_json(post($r, target => '/transaction')->{body})->{type}, 'about:blank');
};

test 'a policy can be named after the method and the path' => sub {
	my ($named, $other) = map { request('/transaction?a=1', method => $_) } qw(PATCH POST);
	sql(q{INSERT INTO idempotency.policies (operation, ttl) VALUES ('PATCH /transaction', '9 days')});
	post($_) for $named, $other;
	sql('DELETE FROM idempotency.policies');
	is_deeply([ map { record($_, q{expires_at > now() + '8 days'}) } $named, $other ], [qw(t f)]);
};

test 'a redirect by the router leaves the key free', 'full' => sub {
	my $r = request('/transaction/');
	my $answer = post($r);
	if ($answer->{status} =~ /\A30[78]\z/)
	{
		$answer = post($r, target => '/transaction');
		is_first($answer, 201, 'the redirected request');
	}
	is(payments($r), $answer->{status} == 201 ? 1 : 0);
};

test 'an erased key is gone' => sub {
	my $r = request('/transaction');
	post($r);
	sql('SELECT idempotency.erase($1, $2)', $r->@{qw(client key)});
	is_problem(post($r), 'erased');
	is(payments($r), 1);
};

1;
