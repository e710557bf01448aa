#!/usr/bin/env perl
# Payments a second, from the client, with each kind of protection.
use v5.28;
use warnings;
use experimental 'signatures';

use Bench::Cluster qw(load_workload sql expect);
use Bench::Driver  qw(pay);
use Bench::Redis   qw(start_redis redis);
use Bench::Section qw(scaled rounds ratio record_target record_table);

my %FLOWS = (
	asynchronous => [qw(unprotected extension plain pipelined redis)],
	durable      => [qw(unprotected extension pipelined redis call run)]);
my %NAME = (
	unprotected => 'unprotected: BEGIN, INSERT, COMMIT',
	extension   => '`pgidem_run`',
	plain       => 'plain baseline',
	pipelined   => 'pipelined baseline',
	redis       => 'Redis',
	call        => 'unprotected: one function call',
	run         => 'that function through `run`');

# A finished key's value is a fingerprint, three digits and a response.
my $COUNT_FINISHED = <<'LUA';
local count = 0
for _, key in ipairs(redis.call('KEYS', '*')) do
    if redis.call('STRLEN', key) == 32 + 3 + 300 then count = count + 1 end
end
return count
LUA

load_workload();
my $socket = start_redis();

sub pay_with_redis (%options)
{
	redis(qw(config set appendfsync), $options{durable} ? 'always' : 'everysec');
	my $figures = pay('redis', redis => $socket, %options);
	expect('finished keys in Redis', redis('eval', $COUNT_FINISHED, 0),
		$figures->{served});
	redis('flushall');
	return $figures;
}

sub measure ($commit)
{
	my %options = (
		connections  => 4,
		durable      => $commit eq 'durable',
		milliseconds => scaled(400, 30));
	my $series = rounds(
		$commit,
		scaled(9, 1),
		$FLOWS{$commit},
		sub ($flow, $) {
			my $figures =
			  $flow eq 'redis' ? pay_with_redis(%options) : pay($flow, %options);
			return (rate => $figures->{rate});
		});
	return { map { $_ => $series->{$_}{rate} } keys %{$series} };
}

my $asynchronous = measure('asynchronous');

# Durable commits get recycled WAL files, as on a server that has been up.
sql('CHECKPOINT');
my $durable = measure('durable');

record_target($_ => ratio(@{$asynchronous}{ 'extension', $_ })) for qw(plain pipelined);
record_target(unprotected => ratio(@{$durable}{qw(extension unprotected)}));
record_table(
	'Transactions a second on 4 connections',
	[ 'contender', 'asynchronous commits', 'durable commits' ],
	map { [ $NAME{$_}, $asynchronous->{$_} // q{}, $durable->{$_} // q{} ] }
	  qw(unprotected extension plain pipelined redis call run));
record_table(
	'A durable payment with run',
	[ 'against',                            'ratio', 'goal' ],
	[ 'the same function call, unprotected', ratio(@{$durable}{qw(run call)}), '0.90' ],
	[ 'BEGIN, INSERT and COMMIT, unprotected', ratio(@{$durable}{qw(run unprotected)}), q{} ]);
