#!/usr/bin/env perl
# Requests a second through an Express route, against Powertools on Redis.
use v5.28;
use warnings;
use experimental 'signatures';

use Bench::Cluster qw(load_editions recycle_wal);
use Bench::Express qw(express_contenders record_rates);
use Bench::Route   qw(time_routes);
use Bench::Section qw(ratio record_target record_table);

load_editions();
recycle_wal();
my @contenders = express_contenders(sub ($socket) { $socket });
my $series     = time_routes('Express', 7, 12, @contenders);

for my $edition (qw(extension portable))
{
	record_target("route_${edition}_$_" => ratio($series->{$edition}{$_}, $series->{durable}{$_})) for qw(new replay);
}
record_rates('Requests a second through Express', $series, @contenders);

sub processor_time ($contender)
{
	my @figures = map { ("$_ application", "$_ stores") } qw(new replay);
	return [ $contender->{label}, map { $series->{ $contender->{name} }{$_} // q{} } @figures ];
}

record_table(
	'Microseconds of processor time for each of those requests',
	[ 'protected by', 'new key, in Node', 'in the stores', 'replay, in Node', 'in the stores' ],
	map { processor_time($_) } @contenders);
