#!/usr/bin/env perl
# How the time and memory of a fingerprint grow with the payload.
use v5.28;
use warnings;
use experimental 'signatures';

use Bench::Cluster qw(load_workload sql);
use Bench::Format  qw(number);
use Bench::Section qw(scaled rounds record_table);

my @SIZES = map { 10**$_ } 3 .. scaled(7, 5);

sub turn ($size, $)
{
	my $calls = $SIZES[-1] / $size;
	my $took  = sql("SELECT bench.time_fingerprint($size, $calls)");
	return (
		microseconds => $took,
		per_byte     => 1000 * $took / $size,
		kB           => sql("SELECT bench.fingerprint_memory($size)"));
}

load_workload('fingerprint.sql');
sql(map { "INSERT INTO bench.documents VALUES ($_, bench.document($_))" } 100, @SIZES);
my $series = rounds('fingerprint', scaled(5, 1), \@SIZES, \&turn);

record_table(
	'Fingerprints',
	[ 'bytes of JSON', 'microseconds', 'nanoseconds a byte', 'peak memory, kB' ],
	map { [ number($_), @{ $series->{$_} }{qw(microseconds per_byte kB)} ] } @SIZES);
