#!/usr/bin/env perl
# once() from Python, against the same payment under the baseline, through psycopg.
use v5.28;
use warnings;
use experimental 'signatures';

use IPC::Open2 qw(open2);
use List::Util qw(max sum);

use Bench::Cluster qw(load_workload sql expect empty_tables expect_finished $INDEX_PLANS);
use Bench::Section qw(scaled rounds combine ratio record_target record_table);

my @CONTENDERS = qw(unprotected package plain pipelined);
my %STORE_OF = (package => 'extension', plain => 'baseline', pipelined => 'baseline');

open my $found, '-|', qw(../../tools/conda-env ../../clients/python/current.txt)
  or die "cannot run conda-env: $!\n";
chomp(my $prefix = <$found>);
close $found or die "Python is not installed\n";

load_workload();
local $ENV{PYTHONPATH} = '../../../client/python/src';
local $ENV{PGOPTIONS} = $INDEX_PLANS;

# Four processes, as a server would have.  One alone mostly times the waking of an idle core.
my @workers = map { +{} } 1 .. 4;
$_->{pid} = open2($_->{output}, $_->{input}, "$prefix/bin/python", 'python/pay.py') for @workers;

sub turn ($contender, $)
{
	empty_tables();
	say { $_->{input} } "$contender ", scaled(0.3, 0.02) for @workers;
	my @figures = map { [ split q{ }, readline($_->{output}) // die "a driver failed\n" ] } @workers;
	my $payments = sum map { $_->[0] } @figures;
	expect('payments', sql('SELECT count(*) FROM bench.payments'), $payments);
	expect_finished($STORE_OF{$contender}, $payments) if $STORE_OF{$contender};
	return (rate => sum map { $_->[1] } @figures);
}

my $series = rounds('Python', scaled(13, 1), \@CONTENDERS, \&turn);
close $_->{input} for @workers;
waitpid $_->{pid}, 0 for @workers;

# In each round, the baseline is the faster of its two forms.
my %rate = map { $_ => $series->{$_}{rate} } @CONTENDERS;
record_target(python_new => ratio($rate{package}, combine(@rate{qw(plain pipelined)}, \&max)));
record_table(
	'Payments a second from Python, in 4 processes',
	[ 'commit', 'unprotected', 'once', 'plain baseline', 'pipelined baseline' ],
	[ 'asynchronous', @rate{@CONTENDERS} ]);
