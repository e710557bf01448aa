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
	[ run_new => '1.8', '2.5', 'run from Node, new keys: against Powertools on a durable Redis' ],
	[ run_replay => '1.0', '1.3', 'run from Node, replays: against Powertools on a durable Redis' ],
	[ once_new => '1.05', '1.5', 'once from Node, new keys: against Powertools on a durable Redis' ],
	[ once_replay => '0.6', '1.0', 'once from Node, replays: against Powertools on a durable Redis' ],
	[ python_new => '1.0', '1.3', 'once from Python, new keys: against the baseline through psycopg' ],
	[ run_wal => '0.85', '0.70', 'WAL bytes per key with run against the baseline' ],
	[ portable_new => '2.2', '1.2', 'portable edition, a new key: server time over the baseline\'s' ],
	[ portable_replay => '1.2', '0.8', 'portable edition, a replay: server time over the baseline\'s' ],
	[ server_new => '1.8', '2.5', 'claim plus complete in the server: speed against the baseline' ],
	[ server_replay => '2', '4', 'replay in the server: speed against the baseline' ],
	[ plain => '1.3', '2', 'transactions a second against the plain baseline' ],
	[ pipelined => '1.1', '1.5', 'transactions a second against the pipelined baseline' ],
	[ unprotected => '0.70', '0.90', 'durable transactions a second against unprotected ones' ],
	[ replay => '0.90', '1.0', 'replays a second against a primary-key SELECT' ],
	[ purge => '5', '20', 'rows purged a second against the peak rate of new keys' ],
	[ wal => '1.10', '0.80', 'WAL bytes per key against the baseline' ],
	[ table => '1.10', '0.80', 'table and index bytes per key against the baseline' ],
	[ scale => '1.3', '1.1', 'time per claim with ten times the keys' ],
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
