# The section's PostgreSQL clusters, one for each edition, which
# test/tools/with-server has started.  PGHOST is the extension's.
package Bench::Cluster;

use v5.28;
use warnings;
use experimental 'signatures';

use Carp     qw(croak);
use Exporter qw(import);
use IPC::Run qw(run);

use Bench::Section qw(scaled);

our @EXPORT_OK = qw(host_of sql expect load_editions recycle_wal restart_with empty_tables
  expect_finished time_new_keys time_replays);

# The baseline must never be caught with a plan made for an empty table.
my $INDEX_PLANS = '-c enable_seqscan=off';

my %FINISHED_KEYS = (
	extension => q{idempotency.idempotency_keys WHERE state = 'completed'},
	baseline  => 'baseline.keys WHERE finished',
);

# Keys that each new connection runs through before it is timed.
my $WARM_UP = 100;

my %HOST = (extension => $ENV{PGHOST}, portable => $ENV{PORTABLE_HOST});

sub host_of ($edition)
{
	return $HOST{$edition};
}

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

# Both clusters get the baseline, the workload and then @files.
sub load_editions (@files)
{
	psql('-h', $_, map { ('-f', $_) } qw(baseline.sql workload.sql), @files) for values %HOST;
	return;
}

# Durable commits get recycled WAL files, as on a server that has been up.
sub recycle_wal ()
{
	for my $host (values %HOST)
	{
		local $ENV{PGHOST} = $host;
		sql(('SELECT pg_logical_emit_message(false, $$$$, repeat($$x$$, 16000000))') x scaled(12, 1), 'CHECKPOINT');
	}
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
sub time_new_keys ($contender, $from, $to)
{
	my $warm = $from + $WARM_UP;
	return time_loop(map { "${contender}_new_keys(bench.keys($_))" } "$from, $warm - 1", "$warm, $to");
}

# The same to replay them.
sub time_replays ($contender, $from, $to)
{
	my $warm = $from + $WARM_UP;
	return time_loop(map { "${contender}_replays(bench.keys($_))" } "$from, $warm - 1", "$warm, $to");
}

1;
