#!/usr/bin/env perl
# Replays a second, from the client, against reading the record directly.
use v5.28;
use warnings;
use experimental 'signatures';

use Bench::Cluster qw(load_workload sql expect_finished);
use Bench::Driver  qw(drive);
use Bench::Section qw(scaled rounds ratio record_target record_table);

my $KEYS  = scaled(50_000, 200);
my @FLOWS = qw(select extension-claim baseline-claim);

load_workload();
drive($_, connections => 4, count => $KEYS) for qw(extension pipelined);
sql('VACUUM ANALYZE idempotency.idempotency_keys, baseline.keys');

my $series = rounds(
	'replays',
	scaled(21, 1),
	\@FLOWS,
	sub ($flow, $) {
		my $figures =
		  drive($flow, connections => 4, replay => $KEYS, milliseconds => scaled(300, 30));
		return (rate => $figures->{rate});
	});
expect_finished($_, $KEYS) for qw(extension baseline);

my %rate = map { $_ => $series->{$_}{rate} } @FLOWS;
record_target(replay => ratio(@rate{qw(extension-claim select)}));
record_table(
	'Replays a second on 4 connections',
	[ 'primary-key SELECT', '`pgidem_claim`', q{baseline's claim} ],
	[ @rate{@FLOWS} ]);
