#!/usr/bin/env perl
# What a key costs in WAL and on disk, and what ordered keys and the optional
# index change in a large table.
use v5.28;
use warnings;
use experimental 'signatures';

use Bench::Cluster qw(load_editions restart_with sql expect_finished);
use Bench::Format  qw(number);
use Bench::Section qw(scaled record_table);

my $KEYS   = scaled(5000,      200);
my $STORED = scaled(1_000_000, 1000);
my %TABLE  = (extension => 'idempotency.idempotency_keys', baseline => 'baseline.keys');

my $last_key = $STORED;

# Stores more keys, which the function bench.$kind makes, and gives the WAL for each.
sub wal_per_key ($contender, $kind = 'keys')
{
	my $first = $last_key + 1;
	my $start = sql('SELECT pg_current_wal_insert_lsn()');

	$last_key += $KEYS;
	sql('SET enable_seqscan = off', "CALL bench.${contender}_new_keys(bench.$kind($first, $last_key))");
	return [ sql("SELECT pg_current_wal_insert_lsn() - '$start'") / $KEYS ];
}

sub size_row ($label, $contender)
{
	my $wal = wal_per_key($contender);
	expect_finished($contender, $KEYS);
	return [ $label, $wal, map { [ sql("SELECT $_('$TABLE{$contender}')") / $KEYS ] } qw(pg_table_size pg_indexes_size) ];
}

sub wal_after_checkpoint ($kind)
{
	sql('CHECKPOINT');
	return wal_per_key('extension', $kind);
}

sub index_row ($label)
{
	return [ $label, [ map { sql('SELECT bench.time_poll()', 'SELECT bench.time_poll()') } 1 .. 3 ], wal_per_key('extension') ];
}

# With minimal WAL the fill writes its pages once and not twice.
restart_with(autovacuum => 'off', wal_level => 'minimal', max_wal_senders => 0);
load_editions('storage.sql');
record_table(
	'Bytes for each key, with a response of 300',
	[ 'stored by', qw(WAL table indexes) ],
	size_row('pg_idempotency', 'extension'),
	size_row('the baseline',   'baseline'));

sql("CALL bench.fill($STORED)");
record_table(
	'Bytes of WAL for each of the first ' . number($KEYS) . ' keys after a checkpoint, with ' . number($STORED) . ' stored',
	[ 'random keys', 'ordered keys, such as UUID version 7' ],
	[ map { wal_after_checkpoint($_) } qw(keys ordered_keys) ]);
expect_finished('extension', $STORED + 2 * $KEYS);

sql('ALTER SYSTEM SET full_page_writes = off', 'SELECT pg_reload_conf()',
	q{SELECT count(*) FROM generate_series(1, 100) n, idempotency.claim('shop', n::text, NULL, lease => '1 ms')},
	"ANALYZE $TABLE{extension}");
my $without = index_row('without it');
sql("CREATE INDEX ON $TABLE{extension} (lease_until) WHERE state = 'processing' AND NOT takeover");
record_table(
	'The index of keys in doubt, with ' . number($STORED) . ' stored',
	[ 'index', 'milliseconds to find 100 keys in doubt', 'bytes of WAL for each new key' ],
	$without, index_row('with it'));
