# Leases and timeouts that run out.  These start early, and end after other tests have run.
use v5.32;
use warnings;
use experimental 'signatures';

use Test::More;

use HttpSuite;

# On a busy machine the timeout may come before the handler gets to its gate.
sub stuck($target, @steps)
{
	return eventually(
		'a handler gets to its gate in time',
		sub {
			my $r = request($target, to => 1, steps => \@steps);
			$r->{exchange} = sent_to_gate($r);
			return $r if at_gate($r->{tag});
			open_gate($r->{tag});
			return;
		});
}

test 'external: an unknown effect ends in doubt', 'full' => sub {
	my @requests = (
		request('/lease', status => 500, steps => [qw(pay throw)]),
		request('/lease', status => 429, steps => ['begin']),
		request('/lease', status => 503, steps => []),
		map { request('/lease', status => $_) } 401, 403, 425, 429, 408, 409, 500, 502);
	for my $r (@requests)
	{
		is_first(post($r), $r->{status});
		is_problem(post($r), 'in_progress|in_doubt', "$r->{status} after @{ $r->{steps} }");
	}
	later sub {
		for my $r (@requests)
		{
			await_doubt($r);
			is_problem(post($r, status => 201, steps => ['pay']), 'in_doubt', "after $r->{status}");
			is(payments($r), scalar grep { $_ eq 'pay' } $r->{steps}->@*);
		}
	};
};

test 'begin: the transaction may outlast the lease', 'full' => sub {
	my $r = request('/lease', steps => [qw(begin pay hang)]);
	my $exchange = held($r);
	later sub {
		eventually('the lease runs out', sub { record($r, q{created_at < clock_timestamp() - '1.5 s'::interval}) eq 't' });
		is_problem(post($r, to => 1), 'in_progress|in_doubt');
		open_gate($r->{tag});
		my $first = $exchange->answer;
		is_first($first, 201);
		is_replay(post($r), $first);
		is(payments($r), 1);
	};
};

test 'a handler that hangs', 'full' => sub {
	my $idle = stuck('/timeout/transaction', qw(pay hang try_pay note pool_pay));
	my $querying = stuck('/timeout/transaction', qw(pay wait));
	my $external = stuck('/timeout/external', qw(pay hang));

	later sub {
		# All this while the handlers are still stuck.
		await_free($_) for $idle, $querying;
		await_doubt($external);
		unless (option('blocking'))
		{
			ok($_->{exchange}->has_input(10), "@{ $_->{steps} } is answered") for $idle, $querying, $external;
		}

		open_gate($_->{tag}) for $idle, $querying, $external;
		is_problem($_->{exchange}->answer, 'try_again', "@{ $_->{steps} }") for $idle, $querying;
		is_problem($external->{exchange}->answer, 'outcome_unknown');

		# A handler that was cancelled leaves no note; one that goes on must not be able to pay.
		for (1 .. 20)
		{
			last if payments($idle, '/note');
			sql('SELECT pg_sleep(0.01)');
		}
		is_problem(post($external), 'in_doubt');
		is_first(post(request('/transaction', to => 1)), 201) for 1, 2;
		is_free($_, "@{ $_->{steps} }") for $idle, $querying;
		is(payments($external), 1);
	};
};

1;
