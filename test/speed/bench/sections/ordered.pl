#!/usr/bin/env perl
# WAL for random and for ordered keys, just after a checkpoint.  The first
# change to each page then logs the whole page, and random keys touch more.
use v5.28;
use warnings;
use experimental 'signatures';

use Bench::Cluster qw(load_workload restart_with sql expect expect_finished);
use Bench::Driver  qw(drive);
use Bench::Format  qw(number);
use Bench::Section qw(scaled rounds combine ratio record_table);

my $STORED = scaled(1_000_000, 1000);
my $KEYS   = scaled(5000,      200);    # in each turn

my $added = 0;

sub turn ($keys, $)
{
	my $flow = $keys eq 'none' ? 'unprotected' : 'extension';
	sql('CHECKPOINT');
	my $start   = sql('SELECT pg_current_wal_insert_lsn()');
	my $figures = drive($flow, connections => 4, count => $KEYS, first => $added,
		ordered => $keys eq 'ordered' ? 1 : 0);
	$added += $figures->{served} if $keys ne 'none';
	return (wal => sql("SELECT pg_current_wal_insert_lsn() - '$start'") / $KEYS);
}

restart_with(autovacuum => 'off', wal_level => 'minimal', max_wal_senders => 0);
expect('full_page_writes', sql('SHOW full_page_writes'), 'on');
load_workload();
sql("CALL bench.fill($STORED, '1 h')");

my $series = rounds('WAL', 1, [qw(none random ordered)], \&turn);
expect_finished('extension', $STORED + $added);

# The payment's own WAL is no part of a key's cost.
my ($random, $ordered) =
  map { combine($series->{$_}{wal}, $series->{none}{wal}, sub ($x, $y) { $x - $y }) }
  qw(random ordered);
record_table(
	'WAL bytes per key for the first ' . number($KEYS) . ' after a checkpoint, with ' . number($STORED) . ' stored',
	[ 'random keys', 'ordered keys (`pgidem_uuid7`)', 'ratio' ],
	[ $random,       $ordered,                        ratio($random, $ordered) ]);
