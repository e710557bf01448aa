#!/usr/bin/env perl
# How fast expired records go, and what claims feel of it.
use v5.28;
use warnings;
use experimental 'signatures';

use List::Util  qw(max);
use Time::HiRes qw(time);

use Bench::Cluster qw(load_workload restart_with sql expect);
use Bench::Driver  qw(drive drive_during pay);
use Bench::Format  qw(number);
use Bench::Section qw(scaled rounds ratio record_target record_table);

my $ROWS  = scaled(500_000, 2000);
my $TABLE = 'idempotency.idempotency_keys';
my %PACE  = (connections => 4, rate => scaled(5000, 500));

sub fill_expired ()
{
	sql("CALL bench.fill($ROWS, '48 h')", "VACUUM ANALYZE $TABLE");
	return;
}

# Purges as the worker does, with a transaction for each batch.
sub purge_all ()
{
	sql('DO $$ BEGIN WHILE idempotency.purge() > 0 LOOP COMMIT; END LOOP; END $$');
	return;
}

sub expect_left ($count)
{
	return expect('records after the purge', sql("SELECT count(*) FROM $TABLE"),
		$count);
}

sub purge_alone ()
{
	fill_expired();
	my $start = time;
	purge_all();
	my $purged = time;
	sql("VACUUM $TABLE");
	my $vacuumed = time;
	expect_left(0);
	return (
		purge    => $ROWS / ($purged - $start),
		vacuumed => $ROWS / ($vacuumed - $start));
}

sub peak_of_new_keys ()
{
	return (rate => max map { pay('extension', connections => $_)->{rate} } 4, 16);
}

sub claims_beside_purge ()
{
	fill_expired();
	my $quiet = drive('extension-claim', %PACE);
	my $busy =
	  drive_during('extension-claim', \&purge_all, %PACE, first => $quiet->{served});
	expect_left($quiet->{served} + $busy->{served});
	return map { ("quiet_$_" => $quiet->{$_}, "busy_$_" => $busy->{$_}) }
	  qw(timed p50 p99);
}

my %TURNS = (
	alone  => \&purge_alone,
	peak   => \&peak_of_new_keys,
	claims => \&claims_beside_purge);

restart_with(autovacuum => 'off');
load_workload();
my $series = rounds('purge', 1, [ sort keys %TURNS ],
	sub ($name, $) { $TURNS{$name}->() });
my ($alone, $peak, $claims) = @{$series}{qw(alone peak claims)};

record_target(purge => ratio($alone->{purge}, $peak->{rate}));
record_table(
	'Purging ' . number($ROWS) . ' rows',
	[ 'work',                         'rows a second' ],
	[ 'the purge',                    $alone->{purge} ],
	[ 'the purge and a VACUUM after', $alone->{vacuumed} ],
	[ 'new keys at their peak',       $peak->{rate} ]);
record_table(
	'Claims at ' . number($PACE{rate}) . ' a second beside that purge',
	[ 'when', 'claims', 'median, microseconds', '99th percentile, microseconds' ],
	[ 'before it', @{$claims}{qw(quiet_timed quiet_p50 quiet_p99)} ],
	[ 'during it', @{$claims}{qw(busy_timed busy_p50 busy_p99)} ]);
