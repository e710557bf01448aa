# Which requests are protected, and under which key and scope.
use v5.32;
use warnings;

use FindBin qw($Bin);
use JSON::PP qw(decode_json);
use Test::More;

use HttpSuite;

test 'a retry is a replay, on any instance' => sub {
	for my $target (qw(/transaction /external))
	{
		for my $method (qw(POST PATCH))
		{
			my $r = request($target, method => $method);
			my $first = post($r);
			is_first($first, 201, "$method $target");
			is(decode_json($first->{body})->{id}, sql('SELECT id FROM payments WHERE tag = $1', $r->{tag}));
			is_replay(post($r, to => $_), $first) for 0, 1;
			is(record($r, 'state, operation, subject IS NULL'), "completed|$method|t");
			is(payments($r), 1);
		}
	}
};

test 'a key is required, unless that is off' => sub {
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

test 'other methods pass' => sub {
	my $r = request('/transaction', method => 'PUT');
	is_first(post($r, key => $_), 201) for $r->{key}, $r->{key}, '"', undef;
	is_first(post($r, method => 'GET', body => '', type => undef), 201);
	is(payments($r), 5);
	is(record($r), '');
};

test 'the spellings of a key' => sub {
	open my $file, '<', "$Bin/keys.tsv" or die "keys.tsv: $!\n";
	chomp(my @lines = grep { !/^#/ } <$file>);
	close $file;

	my $r = request('/transaction');
	$r->{client} = $r->{tag};
	my %first;
	for my $line (@lines)
	{
		my ($header, $key) = map { s/%([0-9A-F]{2})/chr hex $1/ger } split /\t/, $line;
		my $answer = post($r, key => $header);
		if ($key =~ /\A!(.*)/)
		{
			is_problem($answer, "$1", $line);
		}
		elsif ($first{$key})
		{
			is_replay($answer, $first{$key}, $line);
		}
		else
		{
			$first{$key} = $answer;
			is(record({ %$r, key => $key }), 'completed', $line);
		}
	}
	is_problem(post($r, send => [ 'Idempotency-Key' => $r->{key} ]), 'key_multiple', 'two headers');
	is(payments($r), scalar keys %first);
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
	for my $target (qw(/transaction /external))
	{
		my $r = request($target);
		is(post($r, client => $_)->{status}, 500) for undef, '', 'c' x 256;
		is(sql('SELECT count(*) FROM idempotency.idempotency_keys WHERE key = $1', $r->{key}), 0);
		is(payments($r), 0);
	}
};

test 'another request under the same key is a mismatch' => sub {
	for my $target (qw(/transaction /external))
	{
		my $r = request("$target?order=1&note=a%20b");
		my $first = post($r);
		is_problem(post($r, body => '{"amount": 11}'), 'mismatch', 'another body');
		is_problem(post($r, target => "$target?order=2&note=a%20b"), 'mismatch', 'another query');
		is_problem(post($r, target => '/optional?order=1&note=a%20b'), 'mismatch', 'another path');
		is_problem(post($r, method => 'PATCH'), 'mismatch', 'another method');
		is_replay(post($r, target => "$target?note=a+b&order=1"), $first);
		is(payments($r), 1);
	}
};

test 'an operation, members to ignore, and a page on keys' => sub {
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

test 'an erased key is gone' => sub {
	my $r = request('/transaction');
	post($r);
	sql('SELECT idempotency.erase($1, $2)', $r->@{qw(client key)});
	is_problem(post($r), 'erased');
	is(payments($r), 1);
};

1;
