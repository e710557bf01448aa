#!/usr/bin/env perl
# What a fingerprint costs in each edition, and how that grows with the input.
use v5.28;
use warnings;
use experimental 'signatures';

use List::Util qw(pairs);

use Bench::Cluster qw(expect load_workload sql);
use Bench::Format  qw(number);
use Bench::Section qw(scaled rounds ratio record_table);

my @EDITIONS = qw(extension portable);
my %DATABASE = (extension => 'postgres', portable => 'portable', released => 'released');
my %SCRIPT   = (portable => '../../../sql/portable.sql', released => '../../release/1.0/portable.sql');

my @PAYMENTS = (
	'four members' => '{"amount": 149.99, "currency": "EUR", "customer": "cus_8f3a21", "description": "order 1234"}',
	'with a card and two items' => '{"amount": 149.99, "currency": "EUR", "card": {"token": "tok_1", "expires": "12/29"},'
	  . ' "items": [{"sku": "a", "count": 1}, {"sku": "b", "count": 2}]}');

# As bench.add_inputs() makes them at the full scale.
my @INPUTS = (
	json    => 'a request with 1 MB of JSON',
	damaged => 'a request with 1 MB of damaged JSON',
	form    => 'a request with a form of 1 MB',
	upload  => 'a request with an upload of 1 MB',
	deep    => '20,000 numbers inside 900 objects',
	huge    => '3,000 numbers 1e131000');

sub sql_in ($contender, @statements)
{
	local $ENV{PGDATABASE} = $DATABASE{$contender};
	return sql(@statements);
}

sub set_up ()
{
	load_workload('fingerprint.sql');
	for my $contender (sort keys %SCRIPT)
	{
		sql("CREATE DATABASE $DATABASE{$contender}");
		local $ENV{PGDATABASE} = $DATABASE{$contender};
		sql("\\i $SCRIPT{$contender}");
		load_workload('fingerprint.sql');
	}
	return;
}

sub by_size ()
{
	my @sizes = map { 10**$_ } 3 .. scaled(7, 5);
	my $turn  = sub ($size, $) {
		my $calls = $sizes[-1] / $size;
		my $took  = sql("SELECT bench.time_fingerprint(document, $calls) FROM bench.documents WHERE size = $size");
		return (
			microseconds => $took,
			per_byte     => 1000 * $took / $size,
			kB           => sql("SELECT bench.fingerprint_memory($size)"));
	};

	sql(map { "INSERT INTO bench.documents VALUES ($_, bench.document($_))" } 100, @sizes);
	my $series = rounds('fingerprint', scaled(5, 1), \@sizes, $turn);
	return record_table(
		'Fingerprints',
		[ 'bytes of JSON', 'microseconds', 'nanoseconds a byte', 'peak memory, kB' ],
		map { [ number($_), @{ $series->{$_} }{qw(microseconds per_byte kB)} ] } @sizes);
}

sub payment_row ($title, $payment)
{
	my $timing = "SELECT bench.time_fingerprint('$payment', ${\ scaled(1500, 20)})";
	my $series = rounds($title, scaled(5, 1), [ @EDITIONS, 'released' ],
		sub ($contender, $) { (microseconds => sql_in($contender, $timing)) });
	my @times = map { $series->{$_}{microseconds} } @EDITIONS, 'released';

	return [ $title, @times, ratio(@times[ 1, 2 ]) ];
}

sub growth_rows ($name, $title, @scales)
{
	my %fingerprint;
	my $turn = sub ($edition, $) {
		my %figures;
		for my $i (keys @scales)
		{
			(@figures{ "ms$i", "kB$i" }, my $found) =
			  split /[|]/x, sql_in($edition, "SELECT * FROM bench.input_cost('$name', $scales[$i])");
			expect("the $edition edition's fingerprint", $found, $fingerprint{$i} //= $found);
		}
		return %figures;
	};
	my $series = rounds($name, scaled(2, 1), \@EDITIONS, $turn);

	return map {
		[
			$title, $_,
			@{ $series->{$_} }{qw(ms0 ms1)},
			ratio(@{ $series->{$_} }{qw(ms1 ms0)}),
			@{ $series->{$_} }{qw(kB0 kB1)}
		]
	} @EDITIONS;
}

set_up();
by_size();

record_table(
	'Microseconds to fingerprint a payment',
	[ 'payment', @EDITIONS, 'portable 1.0', 'portable against 1.0' ],
	map { payment_row(@{$_}) } pairs @PAYMENTS);

my @scales = map { $_ * scaled(1000, 20) } 1, 10;
sql_in($_, map { "CALL bench.add_inputs($_)" } 10, @scales) for @EDITIONS;
record_table(
	'Fingerprints at ten times the size',
	[ 'input', 'edition', 'ms', 'ms at ten times', 'growth', 'peak memory, kB', 'kB at ten times' ],
	map { growth_rows(@{$_}, @scales) } pairs @INPUTS);
