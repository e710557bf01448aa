# A handler that writes through the application's ordinary pool, and external work that ends in a transaction.
use v5.32;
use warnings;

use Test::More;

use HttpSuite;

test 'the pool commits with the key', 'full' => sub {
	my $r = request('/transaction', steps => [qw(pool_pay pay pool_pay hang)]);
	my $exchange = held($r);
	is(payments($r), 0, 'nothing has committed yet');

	my $unprotected = request('/optional', key => undef, steps => ['pool_pay']);
	is_first(post($unprotected), 201);
	is(payments($unprotected), 1, 'a request without a key uses the pool as usual');

	open_gate($r->{tag});
	is_first($exchange->answer, 201);
	is(payments($r), 3);
};

test 'the pool rolls back with the key', 'full' => sub {
	for my $case ([ 500, 'pool_pay' ], [ 500, qw(pool_pay throw) ], [ 201, qw(pool_pay release) ])
	{
		my ($status, @steps) = @$case;
		my $r = request('/transaction', steps => ['pool_pay']);
		is_first(post($r, status => $status, steps => \@steps), $status);
		is_free($r, "@$case");
		is_stored($r, 'completed', 1);
	}
	is_stored(request('/transaction', status => 402, steps => ['pool_pay']), 'failed', 0);
	is_stored(request('/transaction', status => 402, steps => [qw(pool_pay keep)]), 'failed', 1);
};

test 'a write in outside survives the rollback', 'full' => sub {
	my $r = request('/transaction', status => 500, steps => [qw(pool_pay outside pool_pay)]);
	is_first(post($r), 500);
	is_free($r);
	is(payments($r, '/outside'), 1);
};

test 'begin: the writes commit with the stored answer', 'full' => sub {
	my $r = request('/external', steps => [qw(note begin pay pool_pay)]);
	my $exchange = held($r, gate => "$r->{tag}/commit");
	is_deeply([ record($r), payments($r), payments($r, '/note') ], [ 'processing', 0, 1 ], 'before COMMIT');
	open_gate("$r->{tag}/commit");
	my $first = $exchange->answer;
	is_first($first, 201);
	is_replay(post($r, to => 1), $first);
	is(payments($r), 2);

	is_stored(request('/external', status => 402, steps => [qw(begin pay pool_pay)]), 'failed', 0);
	is_stored(request('/external', status => 402, steps => [qw(begin pay bad_sql)]), 'failed', 0);
	is_stored(request('/external', status => 402, steps => [qw(begin pay pool_pay keep)]), 'failed', 2);
};

test 'begin: no stored answer, no writes', 'full' => sub {
	for my $case ([500], [ 500, 'throw' ], [ 500, 'keep' ], [ 201, 'bad_sql' ])
	{
		my ($status, @steps) = @$case;
		my $r = request('/external', status => $status, steps => [ qw(begin pay outside pool_pay), @steps ]);
		like(post($r)->{status}, qr/\A50[03]\z/, "@$case");
		is_deeply([ record($r), payments($r), payments($r, '/outside') ], [ 'processing', 0, 1 ], "@$case");
	}

	my $r = request('/external', steps => [qw(begin pay)]);
	is_first(post($r, steps => [qw(begin pay release)]), 201);
	is_free($r, 'release');

	$r->{tag} .= '/refused';
	is_problem(post($r), 'internal_error|outcome_unknown', 'a refused COMMIT');
	is_deeply([ record($r), payments($r) ], [ 'processing', 0 ], 'a refused COMMIT');
};

test 'handlers that hold the whole pool can still use it, and step outside', qw(full alone) => sub {
	my @requests = map { request('/transaction', steps => [qw(hang pool_pay outside)]) } 1 .. 4;
	my @exchanges = map { held($_) } @requests;
	open_gate($_->{tag}) for @requests;
	is_first($_->answer, 201) for @exchanges;
	is_deeply([ payments($_), payments($_, '/outside') ], [ 1, 1 ]) for @requests;
};

1;
