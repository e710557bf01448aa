# Many keys at once on a small pool, with duplicates, and callers that hang up at random moments.
# Every answer must belong to its own request, and every effect is counted.  SEED varies it.
use v5.32;
use warnings;
use experimental 'signatures';

use Digest::SHA qw(sha256_hex);
use List::Util qw(min);
use Test::More;
use Time::HiRes qw(sleep time);

use HttpSuite;

my $KEYS = 120;
my $AT_ONCE = 10;
my $PATIENCE = 120;    # seconds

sub pick(@choices) { return $choices[ rand @choices ]; }

sub random_request($number)
{
	my $mode = pick(modes);
	my $text = "payment $number";
	my @pay = option('basic') ? 'pay' : pick(qw(pay pool_pay));
	@pay = pick(0, 1) ? ('begin', @pay) : 'pay' if $mode eq 'external';

	# The gate is open, so "hang" only lets other requests in.
	my $r = request("/json/$mode", body => qq({"text": "$text"}), steps => [ pick(0, 1) ? 'hang' : (), @pay ]);
	$r->{status} = pick(201, 201, 201, 402);
	$r->{sha256} = sha256_hex($text);
	$r->{effects} = $r->{status} == 201 || $mode eq 'external' && $pay[0] eq 'pay' ? 1 : 0;
	$r->{derives} = $mode eq 'external';

	# What befalls its attempts before the one that waits for a final answer.
	$r->{mishaps} = [ map { pick(qw(hang_up hang_up duplicate), $mode eq 'transaction' ? 'fail' : ()) } 1 .. rand 3 ];
	$r->{delays} = [ map { rand 0.008 } $r->{mishaps}->@* ];
	return $r;
}

sub attempts_of($r)
{
	my $mishap = shift $r->{mishaps}->@* // '';
	my $delay = shift $r->{delays}->@*;
	my %attempt = (request => $r, exchange => begin($r, $mishap eq 'fail' ? (status => 500) : ()));
	$attempt{leaves} = time + $delay if $mishap eq 'hang_up';
	$attempt{fails} = $mishap eq 'fail';
	return \%attempt, $mishap eq 'duplicate' ? { request => $r, exchange => begin($r, to => 1), extra => 1 } : ();
}

# Whether the attempt has ended.  A final answer is added to its request's.
sub has_ended($attempt)
{
	my ($r, $exchange) = $attempt->@{qw(request exchange)};
	return $exchange->hang_up if $attempt->{leaves} && time >= $attempt->{leaves};
	return 0 unless $exchange->has_input;

	my $answer = $exchange->answer;
	my $code = member($answer, 'code') // '';
	return 1 if $code =~ /\A(in_progress|try_again)\z/ || $attempt->{fails} && $answer->{status} == 500;
	return push $r->{answers}->@*, $answer;
}

sub storm(@queue)
{
	my $deadline = time + $PATIENCE;
	my @attempts;
	while (@queue || @attempts)
	{
		die "the storm does not end\n" if time > $deadline;
		push @attempts, attempts_of(shift @queue) while @queue && @attempts < $AT_ONCE;

		my @ended = grep { $_->{ended} = has_ended($_) } @attempts;
		@attempts = grep { !$_->{ended} } @attempts;
		for my $r (map { $_->{extra} ? () : $_->{request} } @ended)
		{
			splice @queue, min(2, scalar @queue), 0, $r unless $r->{answers};
		}
		sleep 0.001;
	}
	return;
}

test 'a storm', 'alone' => sub {
	srand($ENV{SEED} // 1);
	my @requests = map { random_request($_) } 1 .. $KEYS;
	storm(@requests);

	for my $r (@requests)
	{
		my $name = "$r->{target}: $r->{status} after @{ $r->{steps} }";
		my $effects = sql(
			q{SELECT string_agg(id || ' ' || coalesce(derived_key = idempotency.derive_key($2, $3), false), ', ')
				FROM payments WHERE tag = $1}, $r->@{qw(tag client key)});
		for my $answer ($r->{answers}->@*)
		{
			my $payment = join ' ', member($answer, 'id') // 'none', $r->{derives} ? 'true' : 'false';
			is_deeply(
				{ status => $answer->{status}, effects => $effects, map { $_ => member($answer, $_) } qw(key sha256) },
				{ $r->%{qw(status key sha256)}, effects => $r->{effects} ? $payment : '' }, $name)
			  or diag(substr $answer->{body}, 0, 300);
		}
	}
};

1;
