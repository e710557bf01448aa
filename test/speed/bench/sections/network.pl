#!/usr/bin/env perl
# The Express route, with 1 ms between the application and its stores.
use v5.28;
use warnings;
use experimental 'signatures';

use File::Basename qw(basename dirname);

use Bench::Cluster qw(load_editions recycle_wal);
use Bench::Express qw(express_contenders record_rates);
use Bench::Process qw(start_process);
use Bench::Route   qw(time_routes);

sub delayed ($socket)
{
	my $far   = dirname($socket) . '/far';
	my $relay = "$far/" . basename($socket);
	mkdir $far;
	start_process(sub { -S $relay }, './delay.pl', 0.001, $relay, $socket) if !-S $relay;
	return $relay;
}

load_editions();
recycle_wal();
my @contenders = express_contenders(\&delayed);
record_rates('Requests a second through Express, with the stores 1 ms away',
	time_routes('Express, 1 ms away', 3, 3, @contenders), @contenders);
