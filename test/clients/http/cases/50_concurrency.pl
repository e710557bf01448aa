# Requests that overlap, callers that leave, and a pool that is full.
use v5.32;
use warnings;

use Test::More;

use HttpSuite;

test '50 concurrent duplicates on two instances' => sub {
	for my $target (qw(/transaction /external))
	{
		my $r = request($target, steps => [qw(pay wait)]);
		close_gate($r->{tag});
		my @waiting = map { begin($r, to => $_ % 2) } 1 .. 50;

		# One gets through to the gate, and none of the others waits for it.
		my @refused;
		eventually(
			'49 are answered',
			sub {
				my @ready = map { $_->has_input } @waiting;
				push @refused, map { $waiting[$_]->answer } grep { $ready[$_] } keys @waiting;
				@waiting = @waiting[ grep { !$ready[$_] } keys @waiting ];
				return @waiting <= 1;
			});
		is_problem($_, 'in_progress|try_again') for @refused;
		open_gate($r->{tag});
		is(scalar @waiting, 1);

		my $first = $waiting[0]->answer;
		is_first($first, 201);
		is_replay($_->answer, $first) for map { begin($r, to => $_ % 2) } 1 .. 8;
		is(payments($r), 1);
	}
};

test 'nothing is sent before COMMIT' => sub {
	for my $answer (qw(once stream))
	{
		my $r = request('/transaction', answer => $answer);
		my $exchange = held($r, gate => "$r->{tag}/commit");
		ok(!$exchange->has_input(0.05), $answer);
		open_gate("$r->{tag}/commit");
		is_first($exchange->answer, 201);
		is(payments($r), 1);
	}
};

test 'a handler that streams is held back, and stored whole' => sub {
	for my $target (qw(/transaction /external))
	{
		my $r = request($target, answer => 'stream', hex => unpack 'H*', '{"paid": true}');
		my $exchange = held($r);
		ok(!$exchange->has_input(0.05), $target);
		open_gate($r->{tag});
		my $first = $exchange->answer;
		is($first->{body}, '{"paid": true}');
		is_replay(post($r), $first);
		is(payments($r), 1);
	}
};

test 'a caller that hangs up changes nothing' => sub {
	for my $target (qw(/transaction /external))
	{
		for my $case ([ steps => [qw(pay hang)] ], [ answer => 'stream' ])
		{
			my $r = request($target, hex => unpack('H*', '{"paid": true}'), @$case);
			held($r)->hang_up;
			is_problem(post($r), 'in_progress', "$target, $case->[0]") for 1, 2;
			open_gate($r->{tag});
			eventually('the work finishes', sub { record($r) eq 'completed' });

			my $replay = post($r);
			is_deeply([ $replay->@{qw(status body)}, $replay->{headers}{'idempotent-replayed'} ],
				[ 201, '{"paid": true}', 'true' ], "$target, $case->[0]");
			is(payments($r), 1);
		}
	}
};

test 'a full pool gives 503, and a lease is still renewed' => sub {
	my $leased = request('/lease', steps => [qw(pay hang)]);
	my @requests = ($leased);
	my @exchanges = held($leased);

	# The external request may keep a connection, so the last of these may find none.
	for (1 .. 4)
	{
		push @requests, request('/transaction', steps => [qw(pay wait)]);
		push @exchanges, held($requests[-1]) if $_ < 4;
	}
	push @exchanges, sent_to_gate($requests[-1]);

	my @late = map { request($_) } qw(/transaction /external);
	is_problem($_->answer, 'try_again') for map { begin($_) } @late;
	is_free($_) for @late;

	my $deadline = record($leased, 'lease_until');
	ok(eventually('the lease is renewed', sub { record($leased, 'lease_until') ne $deadline }));

	open_gate($_->{tag}) for @requests;
	my $last = pop(@exchanges)->answer;
	is(payments(pop @requests), $last->{status} == 201 ? 1 : 0);
	is_first($_->answer, 201) for @exchanges;
	is_first(post($_), 201) for @late;
	is(payments($_), 1) for @requests, @late;
};

1;
