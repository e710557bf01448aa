# Runs the load driver, and checks its count against the database.
package Bench::Driver;

use v5.28;
use warnings;
use experimental 'signatures';

use Carp       qw(croak);
use Exporter   qw(import);
use IPC::Open2 qw(open2);
use JSON::PP   qw(decode_json);

use Bench::Cluster qw(sql expect empty_tables expect_finished $INDEX_PLANS);
use Bench::Section qw(scaled);

our @EXPORT_OK = qw(drive drive_during pay);

my %STORE_OF =
  (extension => 'extension', plain => 'baseline', pipelined => 'baseline');

system(qw(make -s --no-print-directory -C driver)) == 0
  or croak 'the driver did not build';

# Runs $action while the driver runs, and returns the driver's figures.  Options
# are the driver's own, and "durable" for synchronous commits.
sub run_driver ($flow, $action, %options)
{
	my $commit = delete $options{durable} ? 'on' : 'off';
	local $ENV{PGOPTIONS} = "$INDEX_PLANS -c synchronous_commit=$commit";

	my $pid = open2(my $output, my $input, 'driver/build/driver', '--flow', $flow,
		map { ("--$_", $options{$_}) } keys %options);
	defined readline $output or croak 'the driver did not start';
	$action->($input);
	my $figures = readline $output;
	waitpid $pid, 0;
	$? == 0 or croak 'the driver failed';
	return decode_json($figures);
}

# Runs a flow for a count of requests, or else for the length of a turn.
sub drive ($flow, %options)
{
	return run_driver($flow, sub ($) { },
		milliseconds => scaled(1000, 30), %options);
}

# Runs a flow for as long as $action takes.
sub drive_during ($flow, $action, %options)
{
	return run_driver($flow, sub ($input) { $action->(); close $input },
		milliseconds => 300_000, %options);
}

# Makes payments from empty tables, and checks that each is there, with its key.
sub pay ($flow, %options)
{
	empty_tables();
	my $figures = drive($flow, %options);
	expect('payments', sql('SELECT count(*) FROM bench.payments'),
		$figures->{served});
	expect_finished($STORE_OF{$flow}, $figures->{served}) if $STORE_OF{$flow};
	expect('results of run',
		sql('SELECT count(*) FROM idempotency.idempotency_keys WHERE length(result::text) = 300'),
		$figures->{served})
	  if $flow eq 'run';
	return $figures;
}

1;
