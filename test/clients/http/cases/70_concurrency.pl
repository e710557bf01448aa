# Requests that overlap, callers that leave, and a pool that is full.
use v5.32;
use warnings;
use experimental 'signatures';

use Digest::SHA qw(sha256_hex);
use Test::More;

use HttpSuite;

test '50 concurrent duplicates on two instances', 'alone' => sub {
	for my $target (map { "/$_" } modes)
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

# Some servers give all requests one object for their state, and some one for each connection.
test 'requests that overlap each have their own transaction, key and derived key' => sub {
	for my $mode (modes)
	{
		my @requests = map { request("/$mode", status => $_, steps => [qw(hang pay)]) } 201, 400;
		my @exchanges = map { held($_) } @requests;
		for my $r (@requests)
		{
			open_gate($r->{tag});
			my $answer = shift(@exchanges)->answer;
			is_first($answer, $r->{status}, $mode);
			is(member($answer, 'key'), $r->{key}, $mode);
		}
		is_deeply([ map { payments($_) } @requests ], [ 1, $mode eq 'external' ? 1 : 0 ], "$mode: payments");
		next if $mode ne 'external';
		is(sql('SELECT derived_key = idempotency.derive_key($1, $2) FROM payments WHERE tag = $3', $_->@{qw(client key tag)}),
			't', 'its own derived key')
		  for @requests;
	}
};

test 'the next request on a connection gets nothing of the last' => sub {
	my $exchange = begin(request('/transaction'), keep_alive => 1);
	my $first = $exchange->answer;
	is_first($first, 201);
	return if lc($first->{headers}{connection} // '') eq 'close';

	my $r = request('/transaction', method => 'PUT', key => undef, steps => ['pool_pay']);
	my $answer = post($r, after => $exchange, option('basic') ? (steps => ['pay']) : ());
	is_first($answer, 201);
	is(member($answer, 'key'), undef);
	is(payments($r), 1);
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
	for my $target (map { "/$_" } modes)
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
	for my $target (map { "/$_" } modes)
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

test 'a caller that hangs up still gets an empty answer stored' => sub {
	for my $mode (modes)
	{
		my $r = request("/$mode", steps => [qw(pay hang)], status => 204, hex => '');
		held($r)->hang_up;
		let_it_notice();
		open_gate($r->{tag});
		eventually('the work finishes', sub { record($r, 'status') eq '204' });
		is(payments($r), 1);
	}
};

# Leaves while the claim waits.  A frozen instance then learns of the hang-up and of the claim together.
sub leave_during_claim($r, $frozen)
{
	sql('BEGIN; LOCK TABLE idempotency.idempotency_keys');
	my $exchange = begin($r, keep_alive => 1);
	eventually('the claim waits', sub { sql('SELECT count(*) FROM pg_locks WHERE NOT granted') });
	instance(0)->signal('STOP') if $frozen;
	$exchange->hang_up;
	let_it_notice() unless $frozen;
	sql('COMMIT');

	# A backend stays active while it waits for the rest of a frozen instance's pipeline.
	my $working = q{state = 'active' AND backend_type = 'client backend' AND wait_event IS DISTINCT FROM 'ClientRead'};
	eventually('the claim is answered', sub { sql("SELECT count(*) = 1 FROM pg_stat_activity WHERE $working") eq 't' });
	return instance(0)->signal('CONT');
}

# A framework's parser may skip the body of a request whose caller has gone.
test 'a caller that hangs up during the claim: the handler gets its body, or does not run', qw(processes alone) => sub {
	for my $mode (modes)
	{
		for my $frozen (0, 1)
		{
			my $r = request("/json/$mode", body => '{"text": "pay 10"}');
			leave_during_claim($r, $frozen);
			my $answer = eventually('a retry is served', sub { my $retry = post($r); $retry->{status} != 409 && $retry });
			is($answer->{status}, 201, $mode);
			is(member($answer, 'sha256'), sha256_hex('pay 10'), "$mode: the body that the handler had");
			is(payments($r), 1);
		}
	}
};

test 'a full pool gives 503, and a lease is still renewed', qw(full alone) => sub {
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
