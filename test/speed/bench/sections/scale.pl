#!/usr/bin/env perl
# Time per claim in a table of 10 million keys, against one of a million.
use v5.28;
use warnings;
use experimental 'signatures';

use Bench::Cluster qw(load_workload restart_with sql expect expect_finished
  time_new_keys time_replays);
use Bench::Format  qw(number);
use Bench::Section qw(scaled rounds ratio record_target record_table);

# Each size has a database of that name.
my %SIZE   = (small => scaled(1_000_000, 1000), large => scaled(10_000_000, 10_000));
my $KEYS   = scaled(5000, 200);    # in each turn
my $ROUNDS = scaled(9,    1);

my %stored = %SIZE;

sub time_more_keys ($database)
{
	my $first = $stored{$database} + 1;
	$stored{$database} += $KEYS;
	return time_new_keys('extension', $first, $stored{$database});
}

# Each round replays other keys, spread over the whole table.
sub turn ($database, $round)
{
	local $ENV{PGDATABASE} = $database;
	my $size = $SIZE{$database};
	return (
		new    => time_more_keys($database),
		replay => time_replays('extension', $round, $size, $size / $KEYS));
}

# With minimal WAL the fill writes its pages once and not twice.  They then look
# untouched since the last checkpoint, so the section "ordered" measures page images.
restart_with(
	shared_buffers  => scaled('8GB', '32MB'),
	wal_level       => 'minimal',
	max_wal_senders => 0,
	autovacuum      => 'off');
sql('ALTER SYSTEM SET full_page_writes = off', 'SELECT pg_reload_conf()');

for my $database (qw(small large))
{
	say 'filling ', number($SIZE{$database}), ' keys';
	sql("CREATE DATABASE $database");
	local $ENV{PGDATABASE} = $database;
	sql('CREATE EXTENSION pg_idempotency');
	load_workload();
	sql("CALL bench.fill($SIZE{$database}, '1 h')");
}
expect(
	'both tables fit in shared buffers',
	sql(q{SELECT pg_database_size('small') + pg_database_size('large')
	             < pg_size_bytes(current_setting('shared_buffers'))}),
	't');

my $steady = rounds('scale', $ROUNDS, [qw(small large)], \&turn);
record_target(scale => ratio($steady->{large}{new}, $steady->{small}{new}));

for my $database (qw(small large))
{
	local $ENV{PGDATABASE} = $database;
	expect_finished('extension', $stored{$database});
}

record_table(
	'Microseconds in the server as the table grows',
	[ 'keys', 'claim plus complete', 'replay' ],
	map { [ number($SIZE{$_}), @{ $steady->{$_} }{qw(new replay)} ] } qw(small large));
