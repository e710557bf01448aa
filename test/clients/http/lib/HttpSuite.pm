# The words that the cases are written in, and the loop that runs them.
package HttpSuite;

use v5.32;
use warnings;
use experimental 'signatures';

use Exporter    qw(import);
use JSON::PP    qw(decode_json);
use List::Util  qw(any pairgrep);
use Test::More  ();
use Time::HiRes qw(time);

use HttpSuite::Database qw(sql disconnect eventually close_gate open_gate at_gate cut_at_gate);
use HttpSuite::Exchange;
use HttpSuite::Instance;

## no critic (ProhibitAutomaticExportation)
our @EXPORT = qw(test later option modes instance request begin post sent_to_gate held let_it_notice
  member payments record outcome await_free await_doubt
  is_first is_replay is_stored is_problem is_free
  sql disconnect eventually close_gate open_gate at_gate cut_at_gate);
## use critic

my $LATER = 1.5;    # seconds

my (%options, @instances, @tests, @unfinished, $running);
my $json = JSON::PP->new->ascii->canonical;
my $serial = int(time * 1000) * 1000;
my $builder = Test::More->builder;

sub option($name)    { return $options{$name}; }
sub instance($index) { return $instances[$index]; }
sub modes()          { return 'transaction', $options{basic} ? () : 'external'; }

# test NAME, TRAIT... => sub {...}, where a trait is one of these:
#
#   full       it needs more than a --basic middleware has
#   processes  it needs the instances themselves, and not just a URL
#   alone      it needs the whole pool, so earlier tests finish first
sub test($name, @traits)
{
	my $body = pop @traits;
	return push @tests, { name => $name, parts => [$body], seconds => 0, map { $_ => 1 } @traits };
}

# Puts off the rest of a test that waits for a clock, so that others run meanwhile.
sub later($body) { return push $running->{parts}->@*, $body; }

# A payment with a new key.  Its tag, which names its payments and gates, is new too.
sub request($target, %changes)
{
	my $tag = $changes{tag} // 't' . $serial++;
	return {
		to => 0, method => 'POST', target => $target, client => 'shop', key => $tag,
		type => 'application/json', body => '{"amount": 10}', send => [],
		tag => $tag, steps => ['pay'], status => 201, headers => [], hex => undef, repeat => 1, answer => 'once',
		%changes
	};
}

# Sends a request, with changes, and does not wait.  "pieces" is a body as it goes on the wire,
# and "after" is an answered exchange whose connection was kept alive.
sub begin($request, %changes)
{
	my %r = (%$request, %changes);
	my %plan = (%r{qw(tag steps headers hex answer)}, map { $_ => 0 + $r{$_} } qw(status repeat));
	my @headers = (
		'Connection' => $r{keep_alive} ? 'keep-alive' : 'close',
		'Client-Id' => $r{client},
		'Idempotency-Key' => $r{key},
		'Content-Type' => $r{type},
		'Content-Length' => $r{pieces} ? undef : length $r{body},
		'Test-Plan' => $json->encode(\%plan),
		$r{send}->@*);

	my @message = (
		"$r{method} $r{target}",
		[ pairgrep { defined $b } @headers ],
		$r{pieces} ? $r{pieces}->@* : \$r{body});

	return $r{after}->send_request(@message) if $r{after};
	return HttpSuite::Exchange->start(@instances ? $instances[ $r{to} ]->url : $options{url}, @message);
}

sub post($request, %changes) { return begin($request, %changes)->answer; }

# Sends a request, and returns once it is answered, or stopped at its gate or at "gate".
sub sent_to_gate($request, %changes)
{
	my $gate = $changes{gate} // $request->{tag};
	close_gate($gate);
	my $exchange = begin($request, %changes);
	eventually('the request reaches its gate', sub { at_gate($gate) || $exchange->has_input });
	return $exchange;
}

# The same, for a request that must not be answered yet.
sub held($request, %changes)
{
	my $exchange = sent_to_gate($request, %changes);
	die 'answered before its gate: ', join(' ', $exchange->answer->@{qw(status body)}), "\n"
	  unless at_gate($changes{gate} // $request->{tag});
	return $exchange;
}

# Returns once the first instance has had time to see what was sent to it, or that a caller has left.
sub let_it_notice()
{
	post(request('/no-such-route', method => 'GET', body => '')) for 1, 2;
	return;
}

# A member of the JSON that the handler answered.
sub member($answer, $name)
{
	return (eval { decode_json($answer->{body}) } // {})->{$name};
}

sub payments($request, $suffix = '')
{
	return sql('SELECT count(*) FROM payments WHERE tag = $1', $request->{tag} . $suffix);
}

# An expression on the request's row in the keys table; '' if there is no row.
sub record($request, $expression = 'state')
{
	return sql("SELECT $expression FROM idempotency.idempotency_keys WHERE (scope, key) = (\$1, \$2)",
		$request->@{qw(client key)});
}

# What a claim would be told, which unlike the table shows an open transaction.
sub outcome($request)
{
	return sql('BEGIN; SELECT outcome FROM idempotency.claim($1, $2, NULL); ROLLBACK', $request->@{qw(client key)});
}

sub await_free($request)
{
	return eventually('the key is free', sub { outcome($request) eq 'acquired' });
}

sub await_doubt($request)
{
	return eventually(
		'the key is in doubt',
		sub {
			sql('SELECT count(*) FROM idempotency.in_doubt WHERE (scope, key) = ($1, $2)',
				$request->@{qw(client key)});
		});
}

## no critic (ProhibitPackageVars)

sub is_first($answer, $status, $name = 'a first answer')
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return Test::More::is_deeply([ $answer->{status}, $answer->{headers}{'idempotent-replayed'} ],
		[ $status, undef ], $name)
	  || Test::More::diag(substr $answer->{body}, 0, 300);
}

sub is_replay($answer, $first, $name = 'a replay')
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my ($got, $expected) = map {
		+{ %$_{qw(status body)}, $_->{headers}->%{qw(content-type location idempotent-replayed)} }
	} $answer, $first;
	return Test::More::is_deeply($got, { %$expected, 'idempotent-replayed' => 'true' }, $name);
}

# The handler's answer is sent, stored with $state, and replayed.
sub is_stored($request, $state, $payments)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $name = "$request->{target}: $request->{status} after @{ $request->{steps} }";
	my $first = post($request);
	is_first($first, $request->{status}, $name);
	is_replay(post($request, status => 201, to => 1), $first, $name);
	return Test::More::is(record($request) . ', paid ' . payments($request), "$state, paid $payments", $name);
}

my %PROBLEMS = (
	(map { ("key_$_" => [ 400, 'Bad Request' ]) } qw(missing empty too_long not_ascii malformed multiple)),
	in_progress => [ 409, 'Conflict', '1 to 5' ],
	in_doubt => [ 409, 'Conflict' ],
	erased => [ 410, 'Gone' ],
	body_too_large => [ 413, 'Content Too Large' ],
	mismatch => [ 422, 'Unprocessable Content' ],
	response_too_large => [ 500, 'Internal Server Error' ],
	internal_error => [ 500, 'Internal Server Error' ],
	try_again => [ 503, 'Service Unavailable', '1 to 5' ],
	outcome_unknown => [ 503, 'Service Unavailable', '1 to 5' ]);

# $codes may offer a choice, as in 'in_progress|in_doubt'.
sub is_problem($answer, $codes, $name = $codes)
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $headers = $answer->{headers};
	my $problem = eval { decode_json($answer->{body}) } // {};
	my ($code) = ($problem->{code} // '') =~ /\A($codes)\z/
	  or return Test::More::is("$answer->{status} " . substr($answer->{body}, 0, 300), $codes, $name);
	my ($status, $title, $wait) = $PROBLEMS{$code}->@*;

	return Test::More::is_deeply(
		{
			status => [ $answer->{status}, $problem->{status} ],
			title => $problem->{title},
			has_detail => !!$problem->{detail},
			content_type => ($headers->{'content-type'} // '') =~ s/;.*//r,
			retry_after => ($headers->{'retry-after'} // 'none') =~ s/\A[1-5]\z/1 to 5/r,
			of_the_handler => [ grep { $headers->{$_} } qw(location set-cookie idempotent-replayed) ],
		},
		{
			status => [ $status, $status ],
			title => $title,
			has_detail => 1,
			content_type => 'application/problem+json',
			retry_after => $wait // 'none',
			of_the_handler => [],
		},
		$name);
}

# Nothing is left of the request, and its key will take a payment.
sub is_free($request, $name = 'the key is free')
{
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return Test::More::is_deeply(
		{ payments => payments($request), record => record($request), claim => outcome($request) },
		{ payments => 0, record => '', claim => 'acquired' }, $name);
}

## use critic

sub run_next_part($test)
{
	my $before = $builder->current_test;
	my $start = time;
	$running = $test;
	my $ended = eval { (shift $test->{parts}->@*)->(); 1 } or print {*STDERR} "#   $@";
	my @results = ($builder->summary)[ $before .. $builder->current_test - 1 ];
	$test->{checks} += @results;
	$test->{failed} ||= !$ended || any { !$_ } @results;
	$test->{seconds} += time - $start;
	$test->{due} = time + $LATER;
	return push @unfinished, $test if $test->{parts}->@*;

	$test->{failed} ||= !$test->{checks};
	disconnect() if $test->{failed} && !@unfinished;    # which opens every gate
	return printf "%s - %s (%.1f s)\n", $test->{failed} ? 'NOT OK' : 'ok', $test->@{qw(name seconds)};
}

sub catch_up()
{
	run_next_part(shift @unfinished) while @unfinished;
	return;
}

sub is_chosen($test)
{
	return $test->{name} =~ /(?:$options{only})/
	  && !($test->{full} && $options{basic})
	  && !($test->{processes} && !@instances);
}

sub run($options, $command, @files)
{
	%options = %$options;
	@instances = map { HttpSuite::Instance->start(@$command) } 1, 2 if @$command;
	$builder->output(\my $each_assertion);
	$builder->no_ending(1);
	require $_ for @files;
	$_->url for @instances;

	my @chosen = grep { is_chosen($_) } @tests;
	for my $test (@chosen)
	{
		catch_up() if $test->{alone};
		run_next_part(shift @unfinished) while @unfinished && $unfinished[0]{due} < time;
		run_next_part($test);
	}
	catch_up();

	my $failed = grep { $_->{failed} } @chosen;
	if ($failed)
	{
		print {*STDERR} "# An instance's last output:\n", substr($_->output, -3000) for @instances;
	}
	printf "%d of %d tests, %d checks, %d tests failed\n", scalar @chosen, scalar @tests, $builder->current_test, $failed;
	return @chosen && !$failed;
}

1;
