#!/usr/bin/env perl
# Durable payments a second from Node, with 8 callers, against other libraries.
use v5.28;
use warnings;
use experimental 'signatures';

use Carp        qw(croak);
use IPC::Open2  qw(open2);
use Time::HiRes qw(sleep);

use Bench::Cluster qw(load_workload sql expect empty_tables $INDEX_PLANS);
use Bench::Redis   qw(start_redis redis);
use Bench::Section qw(scaled rounds ratio record_target record_table);

my $PROJECT = "$ENV{SANDBOX}/node";
my $OUR_KEYS = q{SELECT count(*) FROM idempotency.idempotency_keys WHERE state = 'completed'};

# Each one's label, its driver, and how its finished keys are counted.
my %CONTENDERS = (
	run         => [ '`run`',  'run',  sub { sql($OUR_KEYS) } ],
	once        => [ '`once`', 'once', sub { sql($OUR_KEYS) } ],
	durable     => [ 'Powertools, Redis with `appendfsync always`', 'powertools', sub { redis('dbsize') } ],
	default     => [ q{Powertools, Redis's defaults (can lose keys)}, 'powertools', sub { redis('dbsize') } ],
	dbos        => [ 'DBOS', 'dbos', sub { sql(q{SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'}) } ],
	unprotected => [ 'no protection', 'unprotected' ],
);
my @PROTECTED = qw(run once durable default dbos);

load_workload('node/pay.sql');
system('../../clients/node/install-package', $PROJECT, 'node') == 0 or croak 'the package was not installed';
system('cp', glob('node/*.js'), $PROJECT) == 0 or croak 'the driver was not copied';
local $ENV{REDIS_SOCKET} = start_redis();
redis(qw(config set appendfsync always));

# Durable commits get recycled WAL files, as on a server that has been up.
sql(('SELECT pg_logical_emit_message(false, $$$$, repeat($$x$$, 16000000))') x scaled(24, 1), 'CHECKPOINT');

# A process for each library, which lives through all the rounds so that its code is compiled.
my %drivers;

sub drive ($name, $flow, $milliseconds)
{
	my ($output, $input) = @{
		$drivers{$name} //= do {
			local $ENV{PGOPTIONS} = "$INDEX_PLANS -c synchronous_commit=on";
			my $pid = open2(my $from, my $to, 'node', "$PROJECT/driver.js", $name);
			[ $from, $to, $pid ];
		}
	};
	say {$input} "$flow $milliseconds";
	return split q{ }, readline($output) // croak "the driver of $name failed";
}

sub start_afresh ($contender)
{
	empty_tables();
	sql('SET client_min_messages = warning',
		'TRUNCATE dbos.workflow_status, dbos.workflow_input, dbos.workflow_output CASCADE')
	  if $contender eq 'dbos' && $drivers{dbos};
	redis('flushall');
	redis(qw(config set appendonly), $contender eq 'durable' ? 'yes' : 'no');
	sleep 0.01 while redis(qw(info persistence)) =~ /^aof_rewrite_(?:in_progress|scheduled):1/m;
	return;
}

sub turn ($contender, $)
{
	my (undef, $driver, $count_keys) = @{ $CONTENDERS{$contender} };
	my %rate;
	start_afresh($contender);
	(my $served, $rate{new}) = drive($driver, new => scaled(600, 30));
	if ($count_keys)
	{
		(undef, $rate{replay}) = drive($driver, replay => scaled(300, 30));
		expect("finished keys of $contender", $count_keys->(), $served);
	}
	expect("payments of $contender",
		sql('SELECT count(*), count(DISTINCT reference) FROM bench.payments'), "$served|$served");
	return %rate;
}

my @order = (@PROTECTED, 'unprotected');
rounds('warming up', scaled(1, 0), \@order, \&turn);
my $rates = rounds('from Node', scaled(9, 1), \@order, \&turn);

# They must end before Redis does.
for my $driver (values %drivers)
{
	close $driver->[1];
	waitpid $driver->[2], 0;
}

my @ratios;
for my $call (qw(run once))
{
	for my $flow (qw(new replay))
	{
		my @against = map { $rates->{$_}{$flow} ? ratio($rates->{$call}{$flow}, $rates->{$_}{$flow}) : q{} }
		  qw(durable default dbos unprotected);
		record_target("${call}_$flow" => $against[0]);
		push @ratios, [ "`$call`, " . ($flow eq 'new' ? 'new keys' : 'replays'), @against ];
	}
}
record_table(
	'Payments a second from Node',
	[ 'protected by', 'new keys', 'replays' ],
	map { [ $CONTENDERS{$_}[0], $rates->{$_}{new}, $rates->{$_}{replay} // q{} ] } @order);
record_table('From Node, against the others',
	[ 'ratio', map { $CONTENDERS{$_}[0] } qw(durable default dbos unprotected) ], @ratios);
