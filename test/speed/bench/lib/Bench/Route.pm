# Times a route over HTTP, and checks what it stored.
#
# A contender is a hash.  It has a name, a label, its cluster's host, and a command
# that is given a port and returns what starts the application.  If it is
# protected, count_keys gives how many finished keys its store has, and redis is
# that store if PostgreSQL is not.
package Bench::Route;

use v5.28;
use warnings;
use experimental 'signatures';

use Carp     qw(croak);
use Exporter qw(import);
use IO::Socket::INET;

use Bench::Cluster qw(host_of sql expect);
use Bench::Process qw(output_of start_process cpu_microseconds);
use Bench::Section qw(scaled rounds);

our @EXPORT_OK = qw(editions unprotected time_routes);

my $seed = 0;

sub count_our_keys ()
{
	return sql(q{SELECT count(*) FROM idempotency.idempotency_keys WHERE state = 'completed'});
}

sub editions (%common)
{
	%common = (%common, count_keys => \&count_our_keys);
	return (
		{ %common, name => 'extension', host => host_of('extension'), label => 'pg_idempotency, the extension' },
		{ %common, name => 'portable',  host => host_of('portable'),  label => 'pg_idempotency, the portable edition' });
}

sub unprotected (%common)
{
	return { %common, name => 'unprotected', host => host_of('extension'), label => 'no protection' };
}

sub start_application ($contender)
{
	my $port = $contender->{port} = output_of('../../tools/free-port');
	local @ENV{qw(PGHOST PGAPPNAME PGOPTIONS)} = ($contender->{host}, "route $port", '-c synchronous_commit=on');
	$contender->{pid} = start_process(sub { IO::Socket::INET->new("127.0.0.1:$port") }, $contender->{command}->($port));
	return;
}

# Processor time so far: the application's, and that of its backends and its Redis.
sub cpu_so_far ($contender)
{
	my $backends = sql("SELECT string_agg(pid::text, ' ') FROM pg_stat_activity WHERE application_name = 'route $contender->{port}'");
	return cpu_microseconds($contender->{pid}),
	  cpu_microseconds((split q{ }, $backends // q{}), $contender->{redis} ? $contender->{redis}{pid} : ());
}

# Returns how many requests were served, and the flow's figures.
sub send_payments ($contender, $flow, @arguments)
{
	my @before = cpu_so_far($contender);
	my ($served, $rate) = output_of(qw(wrk -t1 -c8 -d120 --timeout 120 -s payments.lua),
		"http://127.0.0.1:$contender->{port}/payments", '--', @arguments) =~ /^served\t(\S+)\t(\S+)/m
	  or croak "$contender->{name} left a request unanswered";
	my @after = cpu_so_far($contender);

	return $served,
	  $flow               => $rate,
	  "$flow application" => ($after[0] - $before[0]) / $served,
	  "$flow stores"      => ($after[1] - $before[1]) / $served;
}

sub stored ($contender)
{
	return sql('SELECT count(*) FROM bench.payments'), $contender->{count_keys} ? $contender->{count_keys}->() : ();
}

# New keys, and then replays of them.  Each key must make one payment.
sub turn ($contender, $seconds)
{
	local $ENV{PGHOST} = $contender->{host};
	my @before = stored($contender);
	my ($served, %new) = send_payments($contender, new => $seconds, ++$seed);
	my (undef, %replay) = $contender->{count_keys} ? send_payments($contender, replay => $seconds / 2, $seed, $served) : ();

	expect("payments and keys of $contender->{name}", join(q{ }, stored($contender)), join q{ }, map { $_ + $served } @before);
	return (%new, %replay);
}

# Each contender has a process that lives through all the rounds, so that its
# code is compiled.  Returns what Bench::Section's rounds() does.
sub time_routes ($title, $count, $warm_up_seconds, @contenders)
{
	my %by_name = map { $_->{name} => $_ } @contenders;

	start_application($_) for @contenders;
	turn($_, scaled($warm_up_seconds, 0.05)) for @contenders;
	return rounds($title, scaled($count, 1), [ map { $_->{name} } @contenders ],
		sub ($name, $) { turn($by_name{$name}, scaled(1, 0.05)) });
}

1;
