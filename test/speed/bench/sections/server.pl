#!/usr/bin/env perl
# Time inside the server, with no client and no business work.
use v5.28;
use warnings;
use experimental 'signatures';

use Bench::Cluster
  qw(load_workload empty_tables expect_finished time_new_keys time_replays);
use Bench::Section qw(scaled rounds ratio record_target record_table);

my $KEYS = scaled(10_000, 300);

sub turn ($contender, $)
{
	my %took;
	empty_tables();
	$took{new}          = time_new_keys($contender, 1, $KEYS, 'true');
	$took{replay}       = time_replays($contender, 1, $KEYS, 1, 'true');
	$took{batch_new}    = time_new_keys($contender, $KEYS + 1, 2 * $KEYS);
	$took{batch_replay} = time_replays($contender, $KEYS + 1, 2 * $KEYS);
	expect_finished($contender, 2 * $KEYS);
	return %took;
}

load_workload();
my $took = rounds('microseconds', scaled(9, 1), [qw(extension baseline)], \&turn);
my ($extension, $baseline) = @{$took}{qw(extension baseline)};
my %speed = map { $_ => ratio($baseline->{$_}, $extension->{$_}) } keys %{$extension};

record_target(server_new    => $speed{new});
record_target(server_replay => $speed{replay});
record_table(
	'Microseconds in the server',
	[ 'call', 'extension', 'baseline', 'speed against the baseline' ],
	map { [ $_->[1], $extension->{ $_->[0] }, $baseline->{ $_->[0] }, $speed{ $_->[0] } ] }
	  [ new          => 'claim, complete and commit' ],
	  [ replay       => 'replay and commit' ],
	  [ batch_new    => 'claim plus complete, all in one transaction' ],
	  [ batch_replay => 'replay, all in one transaction' ]);
