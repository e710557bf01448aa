# The ratios that the project holds itself to.
package Bench::Targets;

use v5.28;
use warnings;
use experimental 'signatures';

use Exporter qw(import);

use Bench::Format qw(median);

our @EXPORT_OK = qw(targets verdict);

# Name, must reach, goal, and what is measured.
my @TARGETS = (
	[ route_extension_new => '0.85', '1.2', 'Express, the extension, new keys: against Powertools on a durable Redis' ],
	[ route_portable_new => '0.6', '1.0', 'Express, the portable edition, new keys: against the same' ],
	[ route_extension_replay => '0.75', '1.1', 'Express, the extension, replays: against the same' ],
	[ route_portable_replay => '0.5', '0.9', 'Express, the portable edition, replays: against the same' ],
	[ server_extension => '1.8', '2.5', 'a new key in the extension: speed against the baseline' ],
	[ server_portable => '2.2', '1.2', 'a new key in the portable edition: time over that of the baseline' ],
);

sub targets ()
{
	return map {
		+{
			name           => $_->[0],
			must           => $_->[1],
			goal           => $_->[2],
			measure        => $_->[3],
			less_is_better => $_->[2] < $_->[1],
		}
	} @TARGETS;
}

# How the median of a series, unrounded, stands against a target.
sub verdict ($target, $series)
{
	my $sign  = $target->{less_is_better} ? -1 : 1;
	my $value = $sign * median($series);
	return 'goal met' if $value >= $sign * $target->{goal};
	return 'reached'  if $value >= $sign * $target->{must};
	return 'missed';
}

1;
