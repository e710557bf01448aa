#!/usr/bin/env perl
# Other traffic in a pool of connections, while duplicates hit one open key.
use v5.28;
use warnings;
use experimental 'signatures';

use Bench::Cluster qw(load_workload);
use Bench::Driver  qw(pay);
use Bench::Section qw(scaled rounds record_table);

my $DUPLICATES = scaled(50, 4);
my %NAME       = (extension => 'extension', pipelined => 'pipelined baseline');

sub turn ($flow, $pool)
{
	my $calm  = pay($flow, connections => $pool);
	my $storm = pay($flow, connections => $pool, duplicates => $DUPLICATES);
	return (
		calm   => $calm->{rate},
		storm  => $storm->{rate},
		parked => $storm->{unanswered});
}

load_workload();

my @rows;
for my $pool ($DUPLICATES, $DUPLICATES + 4)
{
	my $series = rounds("pool of $pool", 1, [ sort keys %NAME ],
		sub ($flow, $) { turn($flow, $pool) });
	push @rows,
	  map { [ $pool, $NAME{$_}, @{ $series->{$_} }{qw(parked calm storm)} ] }
	  sort keys %NAME;
}
record_table(
	"Other traffic while $DUPLICATES duplicates hit one open key",
	[
		'connections', 'contender', 'connections parked',
		'transactions a second without duplicates', 'with them'
	],
	@rows);
