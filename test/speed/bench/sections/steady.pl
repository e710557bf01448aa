#!/usr/bin/env perl
# The table's size over ten TTLs of steady load, with the purge worker running.
use v5.28;
use warnings;
use experimental 'signatures';

use List::Util  qw(max);
use Time::HiRes qw(sleep time);

use Bench::Cluster qw(load_workload restart_with sql expect await);
use Bench::Driver  qw(drive_during);
use Bench::Format  qw(number);
use Bench::Section qw(scaled record_table);

my $TTL   = scaled(2,    0.2);    # seconds
my $RATE  = scaled(2000, 200);
my $TABLE = 'idempotency.idempotency_keys';

my (@records, @megabytes);

sub watch_table ()
{
	my $start = time;
	for my $ttls (1 .. 10)
	{
		sleep max(0, $start + $ttls * $TTL - time);
		my ($count, $bytes) = split /[|]/,
		  sql("SELECT count(*), pg_total_relation_size('$TABLE') FROM $TABLE");
		push @records,   number($count);
		push @megabytes, number($bytes / 2**20);
		say "after $ttls of 10 TTLs: $records[-1] records, $megabytes[-1] MB";
	}
	return;
}

restart_with(
	'idempotency.default_ttl'    => "${TTL}s",
	'idempotency.purge_interval' => '1s',
	autovacuum_naptime           => '1s');
load_workload();

my $figures =
  drive_during('extension', \&watch_table, connections => 4, rate => $RATE);
expect('payments', sql('SELECT count(*) FROM bench.payments'), $figures->{served});
await("SELECT count(*) + (SELECT purged FROM idempotency.health) = $figures->{served} "
	  . "FROM $TABLE");

record_table(
	"Table size at @{[ number($figures->{rate}) ]} new keys a second and a TTL of $TTL s",
	[ 'TTLs passed',       1 .. 10 ],
	[ 'records',           @records ],
	[ 'MB, with indexes', @megabytes ]);
