#!/usr/bin/env perl
# What a key costs in WAL and on disk, and how often finishing it is HOT.
use v5.28;
use warnings;
use experimental 'signatures';

use Bench::Cluster qw(load_workload restart_with sql await);
use Bench::Driver  qw(pay);
use Bench::Section qw(scaled rounds combine ratio record_target record_table);

my $KEYS = scaled(20_000, 200);
my %TABLE = (
	extension => 'idempotency.idempotency_keys',
	run       => 'idempotency.idempotency_keys',
	pipelined => 'baseline.keys');

sub table_figures ($table)
{
	my $statistics = "FROM pg_stat_user_tables WHERE relid = '$table'::regclass";
	await("SELECT n_tup_ins = $KEYS $statistics");
	return (
		hot     => sql("SELECT 100.0 * n_tup_hot_upd / $KEYS $statistics"),
		heap    => sql("SELECT pg_table_size('$table')") / $KEYS,
		indexes => sql("SELECT pg_indexes_size('$table')") / $KEYS,
		total   => sql("SELECT pg_total_relation_size('$table')") / $KEYS);
}

sub turn ($flow, $)
{
	sql('SELECT pg_stat_reset()');
	await('SELECT sum(n_tup_ins + n_tup_upd) = 0 FROM pg_stat_user_tables');
	my $start = sql('SELECT pg_current_wal_insert_lsn()');
	pay($flow, connections => 4, count => $KEYS);
	return (
		wal => sql("SELECT pg_current_wal_insert_lsn() - '$start'") / $KEYS,
		$TABLE{$flow} ? table_figures($TABLE{$flow}) : ());
}

restart_with(autovacuum => 'off');
load_workload();

# These figures hardly vary, so one round is enough.
my $series = rounds('bytes', 1, [qw(unprotected extension run pipelined)], \&turn);
my ($extension, $run, $baseline) = @{$series}{qw(extension run pipelined)};

# The payment's own WAL is no part of a key's cost.
$_->{wal} = combine($_->{wal}, $series->{unprotected}{wal}, sub ($x, $y) { $x - $y })
  for $extension, $run, $baseline;

record_target(wal   => ratio($extension->{wal},   $baseline->{wal}));
record_target(run_wal => ratio($run->{wal}, $baseline->{wal}));
record_target(table => ratio($extension->{total}, $baseline->{total}));
record_table(
	'Bytes per key',
	[ 'contender', 'WAL', 'table', 'indexes', 'HOT finishes, %' ],
	[ '`claim` plus `complete`', @{$extension}{qw(wal heap indexes hot)} ],
	[ '`run`', @{$run}{qw(wal heap indexes)}, q{} ],
	[ 'baseline', @{$baseline}{qw(wal heap indexes hot)} ]);
