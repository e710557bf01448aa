# What becomes of the key and of the handler's writes, for each way it can end.
use v5.32;
use warnings;

use Test::More;

use HttpSuite;

my @NOT_TAKEN = (400, 401, 403, 404, 405, 413, 415, 425, 429);
my @UNSETTLED = (408, 409, 500, 502, 503);
my @FINAL = (402, 410, 412, 422, 451);
my @TOO_LARGE = (hex => '00ff' x 512, repeat => 16 * 1024 + 1);

# The answer is the handler's, and is stored with $state and replayed.
my $is_stored = sub {
	my ($r, $state, $payments) = @_;
	my $name = "$r->{status} after @{ $r->{steps} }";
	my $first = post($r);
	is_first($first, $r->{status}, $name);
	is_replay(post($r, status => 201, to => 1), $first, $name);
	is(record($r), $state, $name);
	is(payments($r), $payments, $name);
};

test 'transaction: answers that free the key' => sub {
	for my $status (@NOT_TAKEN, @UNSETTLED)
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
	$is_stored->(request('/transaction', status => $_), 'failed', 0) for @FINAL;
	$is_stored->(request('/transaction', status => 422, steps => [qw(pay bad_sql)]), 'failed', 0);
};

test 'transaction: the handler overrules' => sub {
	$is_stored->(request('/transaction', status => $_, steps => [qw(pay keep)]), 'failed', 1) for 402, 401, 409;

	for my $case ([ 402, 'release' ], [ 201, 'release' ], [ 500, 'keep' ], [ 500, qw(keep throw) ])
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

	is(post($r, steps => [qw(rollback try_pay)])->{status}, 500);
	is_free($r, "a payment after the handler's own ROLLBACK");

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

test 'external: refusals are stored' => sub {
	$is_stored->(request('/external', status => $_), 'failed', 1) for @NOT_TAKEN, @FINAL;
	$is_stored->(request('/external', status => 409, steps => [qw(pay keep)]), 'failed', 1);
};

test 'external: the claim commits first, and the handler has the derived key' => sub {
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

test 'external: the handler releases the key' => sub {
	for my $case ([ 503, 'release' ], [ 400, 'release' ], [ 500, qw(release throw) ])
	{
		my ($status, @steps) = @$case;
		my $r = request('/external');
		is_first(post($r, status => $status, steps => \@steps), $status);
		is(record($r), 'released', "@$case");
		is_first(post($r), 201);
		is(payments($r), 1);
	}
};

test 'external: an answer too large to store' => sub {
	my $r = request('/external');
	my $first = post($r, @TOO_LARGE);
	is_first($first, 201);
	ok($first->{body} eq "\0\xFF" x (512 * (16 * 1024 + 1)), 'it is sent whole');
	is(record($r, 'state, status, result, body IS NULL'), 'completed|201|{"too_large": true}|t');
	is_problem(post($r, to => 1), 'erased');
	is(payments($r), 1);
};

test 'external: an answer that cannot be recorded' => sub {
	my $r = request('/external', steps => [qw(pay hang)], headers => [ [ 'Location', '/payments/1' ] ]);
	my $exchange = held($r);
	sql('UPDATE idempotency.idempotency_keys SET token = gen_random_uuid() WHERE (scope, key) = ($1, $2)',
		$r->@{qw(client key)});
	open_gate($r->{tag});
	is_problem($exchange->answer, 'outcome_unknown', 'the key has another owner');
	is(record($r), 'processing');
	is(payments($r), 1);
};

test 'external: an unknown effect ends in doubt' => sub {
	my @requests = (
		request('/lease', status => 500, steps => [qw(pay throw)]),
		map { request('/lease', status => $_) } @UNSETTLED);
	for my $r (@requests)
	{
		is_first(post($r), $r->{status});
		is_problem(post($r), 'in_progress|in_doubt', "after $r->{status}");
	}
	for my $r (@requests)
	{
		await_doubt($r);
		is_problem(post($r, status => 201), 'in_doubt', "after $r->{status}");
		is(payments($r), 1);
	}
};

test 'the first of two answers counts' => sub {
	$is_stored->(request($_, answer => 'twice'), 'completed', 1) for qw(/transaction /external);
};

test 'a handler that hangs' => sub {
	my %requests = (
		idle => request('/timeout/transaction', steps => [qw(pay hang try_pay note)]),
		querying => request('/timeout/transaction', steps => [qw(pay wait)]),
		external => request('/timeout/external', steps => [qw(pay hang)]));
	my %codes = (idle => 'try_again', querying => 'try_again', external => 'outcome_unknown');
	my %exchanges = map { $_ => sent_to_gate($requests{$_}) } sort keys %requests;

	# All this while the handlers are still stuck.
	await_free($requests{$_}) for qw(idle querying);
	await_doubt($requests{external});
	unless (option('blocking'))
	{
		ok($exchanges{$_}->has_input(10), "$_ is answered") for sort keys %requests;
	}

	open_gate($_->{tag}) for values %requests;
	is_problem($exchanges{$_}->answer, $codes{$_}, $_) for sort keys %requests;

	# A handler that was cancelled leaves no note; one that goes on must not be able to pay.
	for (1 .. 20)
	{
		last if payments($requests{idle}, '/note');
		sql('SELECT pg_sleep(0.01)');
	}
	is_free($requests{$_}, $_) for qw(idle querying);
	is_problem(post($requests{external}), 'in_doubt');
	is(payments($requests{external}), 1);
};

1;
