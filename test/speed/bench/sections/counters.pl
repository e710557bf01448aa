#!/usr/bin/env perl
# The cost of the counters, which exist only when the library is preloaded.
use v5.28;
use warnings;
use experimental 'signatures';

use Bench::Cluster qw(load_workload restart_with sql expect empty_tables
  expect_finished time_new_keys time_replays);
use Bench::Driver  qw(pay);
use Bench::Section qw(scaled rounds ratio record_table);

my $KEYS = scaled(20_000, 300);

sub turn ($counters, $)
{
	restart_with($counters eq 'with' ? () : (shared_preload_libraries => q{}));
	sql('SELECT idempotency.stats_reset()') if $counters eq 'with';

	my %figures;
	empty_tables();
	$figures{new}    = time_new_keys('extension', 1, $KEYS);
	$figures{replay} = time_replays('extension', 1, $KEYS);
	expect_finished('extension', $KEYS);
	my $load = pay('extension', connections => 16);

	if ($counters eq 'with')
	{
		expect(
			'calls counted',
			sql('SELECT sum(completed), sum(replayed) FROM idempotency.stats'),
			$KEYS + $load->{served} . "|$KEYS");
	}
	else
	{
		expect('preloaded', sql('SELECT preloaded FROM idempotency.health'), 'f');
	}
	return (%figures, rate => $load->{rate});
}

load_workload();
my $series = rounds('counters', scaled(5, 1), [qw(with without)], \&turn);

sub row ($figure, $label)
{
	my @pair = map { $series->{$_}{$figure} } qw(with without);
	return [ $label, @pair, ratio(@pair) ];
}

record_table(
	'The cost of the counters',
	[ 'measure', 'with counters', 'without', 'ratio' ],
	row(new    => 'claim plus complete, microseconds in the server'),
	row(replay => 'replay, microseconds in the server'),
	row(rate   => 'transactions a second, 16 connections'));
