#!/usr/bin/env perl
# Payments a second, from the client, with each kind of protection.
use v5.28;
use warnings;
use experimental 'signatures';

use Bench::Cluster qw(load_workload sql expect);
use Bench::Driver  qw(pay);
use Bench::Redis   qw(start_redis redis);
use Bench::Section qw(scaled rounds ratio record_target record_table);

my @FLOWS = qw(unprotected extension plain pipelined redis);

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

sub measure ($commit, $connections)
{
	my $judged  = $connections == 4;
	my %options = (
		connections  => $connections,
		durable      => $commit eq 'durable',
		milliseconds => scaled($judged ? 1000 : 500, 30));
	my $series = rounds(
		"$commit, $connections at a time",
		scaled($judged ? 15 : 3, 1),
		\@FLOWS,
		sub ($flow, $) {
			my $figures =
			  $flow eq 'redis' ? pay_with_redis(%options) : pay($flow, %options);
			return (rate => $figures->{rate});
		});
	return { map { $_ => $series->{$_}{rate} } @FLOWS };
}

my @rows;
for my $commit (qw(asynchronous durable))
{
	# Durable commits get recycled WAL files, as on a server that has been up.
	sql('CHECKPOINT');
	for my $connections (1, 4, 16)
	{
		my $rate = measure($commit, $connections);
		push @rows, [ $commit, $connections, @{$rate}{@FLOWS} ];
		next if $connections != 4;
		record_target($_ => ratio($rate->{extension}, $rate->{$_}))
		  for $commit eq 'durable' ? qw(unprotected) : qw(plain pipelined);
	}
}
record_table(
	'Transactions a second',
	[
		'commit', 'connections', 'unprotected', 'extension',
		'plain baseline', 'pipelined baseline', 'Redis'
	],
	@rows);
