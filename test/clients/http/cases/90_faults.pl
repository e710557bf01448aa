# Connections, instances and the database die.  These come last, as they leave one instance.
use v5.32;
use warnings;

use Test::More;

use HttpSuite;

# A pool may hold dead connections, each good for one 503.
my $post_until_served = sub {
	my ($r) = @_;
	return eventually(
		'the request is served',
		sub {
			my $answer = post($r);
			return $answer->{status} != 503 && $answer;
		});
};

test 'the connection is lost during the work', 'alone' => sub {
	my $r = request('/transaction');
	my $exchange = held($r, steps => [qw(pay wait)]);
	cut_at_gate($r->{tag});
	like($exchange->answer->{status}, qr/\A50[03]\z/);
	await_free($r);

	is_first(post(request('/transaction')), 201, 'it is not back in the pool') for 1 .. 4;
	is_first(post($r), 201);
	is(payments($r), 1);
};

test 'the connection is lost during COMMIT' => sub {
	my $r = request('/transaction');
	my $exchange = held($r, gate => "$r->{tag}/commit");
	cut_at_gate("$r->{tag}/commit");
	is_problem($exchange->answer, 'outcome_unknown');
	await_free($r);
	open_gate("$r->{tag}/commit");

	is_first(post($r), 201);
	is(payments($r), 1);
};

test 'an instance is killed before and after its COMMIT', 'processes' => sub {
	my ($before, $after) = map { request('/transaction') } 1, 2;
	my ($doubtful, $resumed) = my @external = option('basic') ? () : map { request($_) } qw(/lease /takeover);
	my @exchanges = (
		(map { held($_, to => 1, steps => [qw(pay hang)]) } @external, $before),
		held($after, to => 1, gate => "$after->{tag}/commit"));
	instance(1)->stop;
	open_gate("$after->{tag}/commit");

	await_free($before);
	is_first(post($before), 201, 'before: the retry runs');

	eventually('the COMMIT goes through', sub { record($after) });
	is(post($after)->{headers}{'idempotent-replayed'}, 'true', 'after: the retry is a replay');
	is(payments($_), 1) for $before, $after;
	return unless @external;

	later sub {
		await_doubt($doubtful);
		is_problem($post_until_served->($doubtful), 'in_doubt');
		is(payments($doubtful), 1);

		eventually('the lease runs out', sub { record($resumed, 'lease_until < clock_timestamp()') eq 't' });
		is_first($post_until_served->($resumed), 201, 'with takeover, the retry runs');
		is(sql('SELECT count(*), count(DISTINCT derived_key) FROM payments WHERE tag = $1', $resumed->{tag}), '2|1');
	};
};

test 'the database restarts', 'processes' => sub {
	my ($done, $running, $meanwhile) = map { request('/transaction') } 1 .. 3;
	my $first = post($done);
	my $exchange = held($running, steps => [qw(pay wait)]);

	system(qw(pg_ctl stop --silent --mode immediate)) == 0 or die "cannot stop the database\n";
	disconnect();
	my @answers = eval { ($exchange->answer, post($meanwhile)) };
	system(qw(pg_ctl start --silent --log), "$ENV{PGDATA}/server.log") == 0 or die "cannot start the database\n";
	die $@ unless @answers;

	like($answers[0]{status}, qr/\A50[03]\z/);
	is_problem($answers[1], 'try_again');
	is_replay($post_until_served->($done), $first);
	is_first($post_until_served->($_), 201) for $running, $meanwhile;
	is(payments($_), 1) for $done, $running, $meanwhile;
	ok(instance(0)->is_running);
};

1;
