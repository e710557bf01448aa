# What becomes of the key and of the handler's writes, for each way it can end.
use v5.32;
use warnings;
use experimental 'signatures';

use Test::More;

use HttpSuite;

my @SEND_AGAIN = (401, 403, 425, 429);
my @INVALID = (400, 404, 405, 413, 415, 422);
my @UNSETTLED = (408, 409, 500, 502, 503);
my @FINAL = (402, 410, 412, 451);
my @TOO_LARGE = (hex => '00ff' x 512, repeat => 16 * 1024 + 1);

test 'transaction: answers that free the key' => sub {
	for my $status (@SEND_AGAIN, @INVALID, @UNSETTLED)
	{
		my $r = request('/transaction');
		my $answer = post($r, status => $status);
		is_first($answer, $status);
		like($answer->{body}, qr/"sha256"/, "the handler's $status is sent");
		is_free($r, "after $status");
		is_first(post($r, body => '{"mended": true}'), 201, "a retry after $status");
		is(payments($r), 1);
	}
};

test 'transaction: a final refusal is stored without its writes' => sub {
	is_stored(request('/transaction', status => $_), 'failed', 0) for @FINAL;
	is_stored(request('/transaction', status => 402, steps => [qw(pay bad_sql)]), 'failed', 0);
};

test 'transaction: the handler overrules' => sub {
	is_stored(request('/transaction', status => $_, steps => [qw(pay keep)]), 'failed', 1) for 402, 401, 409, 422;

	for my $case ([ 402, 'release' ], [ 201, 'release' ], [ 402, qw(release keep) ],
		[ 500, 'keep' ], [ 500, qw(keep throw) ])
	{
		my ($status, @steps) = @$case;
		my $r = request('/transaction', status => $status, steps => [ 'pay', @steps ]);
		is_first(post($r), $status);
		is_free($r, "@$case");
	}
};

test 'transaction: a throw, or a transaction that cannot commit' => sub {
	my $r = request('/transaction', headers => [ [ 'Location', '/payments/1' ], [ 'Set-Cookie', 'a=b' ] ]);
	is_first(post($r, steps => [qw(pay throw)]), 500);
	is_free($r, 'a throw');

	is_problem(post($r, steps => [qw(pay bad_sql)]), 'internal_error', 'an error that the handler ignored');
	is_free($r, 'an error that the handler ignored');

	is(post($r, steps => [ qw(pay rollback), option('basic') ? () : 'try_pay' ])->{status}, 500);
	is_free($r, "the handler's own ROLLBACK");

	$r->{tag} .= '/refused';
	is_problem(post($r), 'internal_error', 'a refused COMMIT');
	is_free($r, 'a refused COMMIT');
};

test 'transaction: a serialization failure is for the caller to retry' => sub {
	my $r = request('/transaction', steps => [qw(note pay)]);
	$r->{tag} .= '/conflict';
	is_problem(post($r), 'try_again');
	is_free($r);
	is(payments($r, '/note'), 1, 'the handler ran once');
};

test 'transaction: an answer too large to store' => sub {
	my $r = request('/transaction', headers => [ [ 'Location', '/payments/1' ] ]);
	is_problem(post($r, @TOO_LARGE), 'response_too_large');
	is_free($r);
};

test 'external: refusals are stored', 'full' => sub {
	is_stored(request('/external', status => $_), 'failed', 1) for @INVALID, @FINAL;
	is_stored(request('/external', status => $_, steps => [qw(pay keep)]), 'failed', 1) for 409, 429;
};

test 'external: "send it again" frees the key if nothing has started', 'full' => sub {
	for my $status (@SEND_AGAIN)
	{
		my $r = request('/external');
		is_first(post($r, status => $status, steps => []), $status);
		is_free($r, "after $status");
		is_first(post($r, body => '{"mended": true}'), 201, "a retry after $status");
	}
};

test 'external: with takeover, a retry runs again under the same derived key', 'full' => sub {
	my $r = request('/takeover');
	for my $case ([ 503, 'pay' ], [ 429, 'pay' ], [429], [ 500, qw(pay throw) ])
	{
		my ($status, @steps) = @$case;
		is_first(post($r, status => $status, steps => \@steps), $status);
		is(record($r), 'released', "@$case");
	}
	is_problem(post($r, body => '{"amount": 11}'), 'mismatch');
	is_stored($r, 'completed', 4);
	is(sql('SELECT count(DISTINCT derived_key) FROM payments WHERE tag = $1', $r->{tag}), 1);
};

test 'external: the claim commits first, and the handler has the derived key', 'full' => sub {
	my $r = request('/external', steps => [qw(pay hang)]);
	my $exchange = held($r);
	is(record($r), 'processing');
	is(sql('SELECT derived_key = idempotency.derive_key($1, $2) FROM payments WHERE tag = $3', $r->@{qw(client key tag)}),
		't');

	my $duplicate = post($r, to => 1);
	is_problem($duplicate, 'in_progress');
	is($duplicate->{headers}{'retry-after'}, 5, 'not the whole lease');
	open_gate($r->{tag});
	is_first($exchange->answer, 201);
	is(payments($r), 1);
};

test 'external: the handler releases the key', 'full' => sub {
	for my $case ([ 503, 'release' ], [ 400, 'release' ], [ 500, qw(release throw) ])
	{
		my ($status, @steps) = @$case;
		my $r = request('/external');
		is_first(post($r, status => $status, steps => \@steps), $status);
		is_free($r, "@$case");
		is_first(post($r), 201);
		is(payments($r), 1);
	}
};

test 'external: an answer too large to store', 'full' => sub {
	my $r = request('/external');
	my $first = post($r, @TOO_LARGE);
	is_first($first, 201);
	ok($first->{body} eq "\0\xFF" x (512 * (16 * 1024 + 1)), 'it is sent whole');
	eventually('the key is finished', sub { record($r) ne 'processing' });
	is(record($r, 'state, status, result, body IS NULL'), 'completed|201|{"too_large": true}|t');
	is_problem(post($r, to => 1), 'erased');
	is(payments($r), 1);
};

test 'external: an answer that cannot be recorded', 'full' => sub {
	my $r = request('/external', steps => [qw(pay hang)], headers => [ [ 'Location', '/payments/1' ] ]);
	my $exchange = held($r);
	sql('UPDATE idempotency.idempotency_keys SET token = gen_random_uuid() WHERE (scope, key) = ($1, $2)',
		$r->@{qw(client key)});
	open_gate($r->{tag});
	is_problem($exchange->answer, 'outcome_unknown', 'the key has another owner');
	is(record($r), 'processing');
	is(payments($r), 1);
};

test 'a huge answer takes no memory', 'processes' => sub {
	my $pieces = 192 * 16;
	my $before = instance(0)->peak_memory;

	my $r = request('/transaction', answer => 'flood', repeat => $pieces);
	is_problem(post($r), 'response_too_large');
	is_free($r);

	unless (option('basic'))
	{
		my $received = 0;
		$r = request('/external', answer => 'flood', repeat => $pieces);
		is_first(begin($r)->answer(sub ($piece) { $received += length $piece }), 201);
		is($received, $pieces << 16, 'the caller gets all of it');
		eventually('the key is finished', sub { record($r) eq 'completed' });
		is_problem(post($r), 'erased');
	}
	cmp_ok(instance(0)->peak_memory - $before, '<', 128, 'MB of growth');
};

test 'the first of two answers counts' => sub {
	is_stored(request("/$_", answer => 'twice'), 'completed', 1) for modes;
};

1;
