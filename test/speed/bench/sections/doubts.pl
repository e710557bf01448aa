#!/usr/bin/env perl
# What the optional index on keys in doubt saves and costs at 5 million keys,
# and the memory that retain() takes.
use v5.28;
use warnings;
use experimental 'signatures';
use autodie;

use IPC::Open2  qw(open2);
use IO::Select;
use List::Util qw(max pairkeys sum);

use Bench::Cluster qw(load_workload restart_with sql expect expect_finished
  time_new_keys);
use Bench::Format  qw(number);
use Bench::Section qw(scaled rounds ratio record_table);

my $SIZE     = scaled(5_000_000, 2000);
my @RETAINED = (scaled(100_000, 100), scaled(1_000_000, 1000));
my $DOUBTS   = 100;
my $KEYS     = scaled(3000, 200);    # before each read

my $INDEX = readpipe q{../../tools/doc-block docs/guides/reconciler.md 'CREATE INDEX'};

# Each query counts the keys in doubt, or takes one.  metrics() reads health.
my @READS = (
	in_doubt     => "SELECT count(*) = $DOUBTS FROM idempotency.in_doubt",
	metrics      => "SELECT idempotency.metrics() ~ 'keys_in_doubt\\S+ $DOUBTS\\n'",
	recover_next => 'SELECT count(*) = 1 FROM idempotency.recover_next()');
my %READ  = @READS;
my %COSTS = (new => 'microseconds to claim, complete and commit', wal => 'WAL bytes');

my $stored = $SIZE;

# Shared buffers count as resident too, so this is the process's own memory.
sub private_megabytes ($pid)
{
	open my $status, '<', "/proc/$pid/status";
	my ($kilobytes) = map { /^RssAnon:\s+(\d+)/ } <$status>;
	close $status;
	return $kilobytes / 1024;
}

# A row of the report: retain's peak memory, sampled every 10 ms.
sub retain ($rows)
{
	my $psql = open2(my $output, my $input, qw(psql -XAtq -v ON_ERROR_STOP=1));

	# Loading the JIT compiler takes a fixed amount, which would pass for growth.
	say {$input} 'SET jit = off; SELECT pg_backend_pid();';
	chomp(my $backend = readline $output);
	my $peak = my $idle = private_megabytes($backend);

	say {$input} qq{SELECT idempotency.retain('POST /payments', '30 days', scope => '$rows');};
	$peak = max($peak, private_megabytes($backend))
	  until IO::Select->new($output)->can_read(0.01);
	expect('retained rows', 0 + readline $output, $rows);
	$peak = max($peak, private_megabytes($backend));

	close $input;
	waitpid $psql, 0;
	return [ number($rows), [$idle], [$peak] ];
}

sub time_read ($name)
{
	my ($good, $milliseconds) = split /[|]/, sql(
		'BEGIN',
		"SELECT ($READ{$name}), bench.microseconds_since(statement_timestamp()) / 1000",
		'ROLLBACK');
	expect("the answer of $name", $good, 't');
	return $milliseconds;
}

# Each read follows new requests, whose dead entries it meets in the index.
sub turn ($contender, $)
{
	my %figures;

	sql($INDEX) if $contender eq 'with';
	for my $name (pairkeys @READS)
	{
		my $start = sql('SELECT pg_current_wal_insert_lsn()');
		$figures{new} += time_new_keys('extension', $stored + 1, $stored + $KEYS, 'true') / keys %READ;
		$figures{wal} += sql("SELECT pg_current_wal_insert_lsn() - '$start'") / $KEYS / keys %READ;
		$stored += $KEYS;
		$figures{$name} = time_read($name);
	}
	sql('DROP INDEX idempotency.idempotency_keys_in_doubt_idx') if $contender eq 'with';
	return %figures;
}

# With minimal WAL the fill writes its pages once and not twice.
restart_with(
	wal_level        => 'minimal',
	max_wal_senders  => 0,
	full_page_writes => 'off',
	autovacuum       => 'off');
load_workload('doubts.sql');

# The rows that are retained have scopes named for their numbers.
my $sizes = join q{,}, @RETAINED;
say 'filling ', number($SIZE), ' keys';
sql("CALL bench.fill_scopes('{$sizes,shop}', '{$sizes,@{[ $SIZE - sum(@RETAINED) ]}}')",
	"SELECT idempotency.import_key('shop', n::text, NULL, state => 'in_doubt') FROM generate_series(1, $DOUBTS) n",
	"INSERT INTO idempotency.policies (operation, lease) VALUES ('POST /payments', '1 ms')",
	'ANALYZE idempotency.idempotency_keys');

# The first scan sets hint bits, which no later one has to.
time_read('in_doubt');

my $series = rounds('doubts', scaled(3, 1), [qw(without with)], \&turn);
expect_finished('extension', $stored);

my ($without, $with) = @{$series}{qw(without with)};
my $table = number($SIZE) . " keys, $DOUBTS of them in doubt";
record_table(
	"Milliseconds to find the keys in doubt: $table",
	[ 'call', 'without the index', 'with it', 'times faster' ],
	map { [ $_, $without->{$_}, $with->{$_}, ratio($without->{$_}, $with->{$_}) ] } pairkeys @READS);
record_table(
	'What that index costs a new key',
	[ 'cost', 'without the index', 'with it', 'ratio' ],
	map { [ $COSTS{$_}, $without->{$_}, $with->{$_}, ratio($with->{$_}, $without->{$_}) ] } sort keys %COSTS);
record_table('Private memory of a backend in retain, without JIT, MB', [ 'rows', 'before', 'peak' ],
	map { retain($_) } @RETAINED);
