#!/usr/bin/env perl
# Time inside the server, with no client and no business work.
use v5.28;
use warnings;
use experimental 'signatures';

use Bench::Cluster
  qw(load_workload empty_tables expect_finished time_new_keys time_replays);
use Bench::Section qw(scaled rounds ratio record_target record_table);

my $KEYS = scaled(20_000, 300);

sub turn ($contender, $)
{
	my %took;
	empty_tables();
	$took{new}       = time_new_keys($contender, 1, $KEYS);
	$took{replay}    = time_replays($contender, 1, $KEYS);
	$took{committed} = time_new_keys($contender, $KEYS + 1, 2 * $KEYS, 'true');
	expect_finished($contender, 2 * $KEYS);
	return %took;
}

load_workload();
my $took = rounds('microseconds', scaled(9, 2), [qw(extension baseline)], \&turn);
my ($extension, $baseline) = @{$took}{qw(extension baseline)};

record_target(server_new    => ratio($baseline->{new}, $extension->{new}));
record_target(server_replay => ratio($baseline->{replay}, $extension->{replay}));
record_table(
	'Microseconds in the server',
	[ 'call', 'extension', 'baseline' ],
	map { [ $_->[1], $extension->{ $_->[0] }, $baseline->{ $_->[0] } ] }
	  [ new       => 'claim plus complete' ],
	  [ committed => 'claim, complete and an asynchronous commit' ],
	  [ replay    => 'replay' ]);
