#!/usr/bin/env perl
# Time inside the server, with no client and no business work, against the baseline.
use v5.28;
use warnings;
use experimental 'signatures';

use Bench::Cluster qw(host_of load_editions empty_tables expect_finished time_new_keys time_replays);
use Bench::Section qw(scaled rounds ratio record_target record_table);

my $KEYS = scaled(5_000, 200);

# The editions have one API, so the loops that time the extension time both.
sub turn ($contender, $)
{
	local $ENV{PGHOST} = host_of($contender eq 'portable' ? 'portable' : 'extension');
	my $loops = $contender eq 'baseline' ? 'baseline' : 'extension';
	my %took;

	empty_tables();
	$took{new}    = time_new_keys($loops, 1, $KEYS);
	$took{replay} = time_replays($loops, 1, $KEYS);
	expect_finished($loops, $KEYS);
	return %took;
}

load_editions();
my $took = rounds('microseconds', scaled(15, 1), [qw(extension portable baseline)], \&turn);

sub row ($title, $figure)
{
	my ($extension, $portable, $baseline) = map { $took->{$_}{$figure} } qw(extension portable baseline);
	return [ $title, $extension, $portable, $baseline, ratio($baseline, $extension), ratio($portable, $baseline) ];
}

my $new = row('claim, complete and commit', 'new');
record_target(server_extension => $new->[-2]);
record_target(server_portable  => $new->[-1]);
record_table(
	'Microseconds in the server',
	[ qw(call extension portable baseline), 'the extension is this many times as fast', 'portable takes this many times as long' ],
	$new, row('replay and commit', 'replay'));
