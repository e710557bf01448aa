# The section's PostgreSQL cluster, which test/tools/with-server has started.
package Bench::Cluster;

use v5.28;
use warnings;
use experimental 'signatures';

use Carp     qw(croak);
use Exporter qw(import);
use IPC::Run qw(run);
use Time::HiRes qw(sleep);

our @EXPORT_OK = qw(sql expect await load_workload restart_with empty_tables
  expect_finished time_new_keys time_replays $INDEX_PLANS);

# The baseline must never be caught with a plan made for an empty table.
our $INDEX_PLANS = '-c enable_seqscan=off';

my %FINISHED_KEYS = (
	extension => q{idempotency.idempotency_keys WHERE state = 'completed'},
	baseline  => 'baseline.keys WHERE finished',
);

# Keys that each new connection runs through before it is timed.
my $WARM_UP = 100;

sub psql (@arguments)
{
	run [ qw(psql -XAtq -v ON_ERROR_STOP=1), @arguments ], \undef, \my $output
	  or croak 'psql failed';
	return $output;
}

# Runs statements on a new connection, and returns the last line of output.
sub sql (@statements)
{
	return (split /\n/, psql(map { ('-c', $_) } @statements))[-1];
}

# Fails the section unless the work that was timed was really done.
sub expect ($what, $found, $wanted)
{
	$found eq $wanted or croak "$what: found $found, but expected $wanted";
	return;
}

# Returns once the query gives true.
sub await ($query)
{
	sleep(0.05) while sql($query) ne 't';
	return;
}

# Installs the baseline and the workload beside the extension, then @files.
sub load_workload (@files)
{
	psql(map { ('-f', $_) } qw(baseline.sql workload.sql), @files);
	return;
}

# Restarts the server with these settings in place of the usual ones.
sub restart_with (%settings)
{
	my $options = join q{ }, map { "-c $_=$settings{$_}" } sort keys %settings;
	run [ qw(pg_ctl restart -s -l), "$ENV{PGDATA}/server.log", '-o', $options ]
	  or croak 'the server did not restart';
	return;
}

sub empty_tables ()
{
	sql('TRUNCATE bench.payments, baseline.keys, idempotency.idempotency_keys');
	return;
}

# Checks how many keys a contender has stored, each with a whole response.
sub expect_finished ($contender, $count)
{
	my $found = sql("SELECT count(*) FROM $FINISHED_KEYS{$contender} "
		  . 'AND status = 201 AND length(body) = 300');
	expect("finished keys of the $contender", $found, $count);
	return;
}

sub time_loop ($warm_up, $timed)
{
	local $ENV{PGOPTIONS} = $INDEX_PLANS;
	return sql("CALL bench.$warm_up", "CALL bench.$timed");
}

# Server microseconds to claim and complete each of the keys numbered $from to
# $to.  The first few are not timed.
sub time_new_keys ($contender, $from, $to, $commit_each = 'false')
{
	my $warm = $from + $WARM_UP;
	return time_loop(
		map { "${contender}_new_keys(bench.keys($_), $commit_each)" }
		  "$from, $warm - 1", "$warm, $to");
}

# Server microseconds to replay each $step-th of the keys numbered $from to $to.
sub time_replays ($contender, $from, $to, $step = 1, $commit_each = 'false')
{
	my $warm = $from + $WARM_UP * $step;
	return time_loop(map { "${contender}_replays(bench.keys($_, $step), $commit_each)" }
		  "$from, $warm - 1", "$warm, $to");
}

1;
