#!/usr/bin/env perl
# The portable edition's time inside the server, with a commit for each key.
use v5.28;
use warnings;
use experimental 'signatures';

use Bench::Cluster
  qw(sql load_workload empty_tables expect_finished time_new_keys time_replays);
use Bench::Section qw(scaled rounds ratio record_target record_table);

my $KEYS = scaled(5_000, 200);

# One database cannot hold both editions.  They have one API, so the loops that
# time the extension time this edition too.
sub turn ($contender, $)
{
	local $ENV{PGDATABASE} = $contender eq 'extension' ? 'postgres' : 'portable';
	my $loops = $contender eq 'baseline' ? 'baseline' : 'extension';
	my %took;

	empty_tables();
	$took{new}    = time_new_keys($loops, 1, $KEYS, 'true');
	$took{replay} = time_replays($loops, 1, $KEYS, 1, 'true');
	expect_finished($loops, $KEYS);
	return %took;
}

load_workload();
sql('CREATE DATABASE portable');
{
	local $ENV{PGDATABASE} = 'portable';
	sql('\i ../../../sql/portable.sql');
	load_workload();
}

my @contenders = qw(portable extension baseline);
my $took = rounds('microseconds', scaled(11, 2), \@contenders, \&turn);
my %cost = map { $_ => ratio($took->{portable}{$_}, $took->{baseline}{$_}) } qw(new replay);

sub row ($title, $figure)
{
	return [ $title, (map { $took->{$_}{$figure} } @contenders), $cost{$figure} ];
}

record_target(portable_new    => $cost{new});
record_target(portable_replay => $cost{replay});
record_table(
	'The portable edition: microseconds in the server',
	[ 'call', @contenders, q{portable over the baseline} ],
	row('claim, complete and commit', 'new'),
	row('replay and commit',          'replay'));
