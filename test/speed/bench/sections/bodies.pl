#!/usr/bin/env perl
# What the fingerprint of a request costs in each edition, for a payment and for
# the largest body that the middleware takes by default.
use v5.28;
use utf8;
use warnings;
use experimental 'signatures';

use List::Util qw(pairs);

use Bench::Cluster qw(host_of load_editions sql expect);
use Bench::Process qw(output_of);
use Bench::Section qw(scaled rounds record_table);

my @EDITIONS = qw(extension portable);
my ($JSON, $FORM) = qw(application/json application/x-www-form-urlencoded);

# Each body is a list of one item.
my @BODIES = (
	'order items, each with a nested price' =>
	  [ $JSON, '{"sku":"A-1001","count":2,"price":{"amount":1999,"currency":"EUR"}}' ],
	'`[{"id":1234},…]`'             => [ $JSON, '{"id":1234}' ],
	'`[{},…]`'                      => [ $JSON, '{}' ],
	'arrays nested four deep'       => [ $JSON, '[[[[]]]]' ],
	'`[1e30,…]`, the slowest known' => [ $JSON, '1e30' ],
	'a form of short escaped pairs' => [ $FORM, '%41=%42' ]);

sub sql_in ($edition, @statements)
{
	local $ENV{PGHOST} = host_of($edition);
	return sql(@statements);
}

sub body_row ($title, $body)
{
	my ($type, $item) = @{$body};
	my $expected;

	sql_in($_, "INSERT INTO bench.bodies VALUES ('$item', '$type', bench.body('$type', '$item', ${\ scaled(2**20, 2**13)}))")
	  for @EDITIONS;
	my $series = rounds($item, scaled(3, 1), \@EDITIONS, sub ($edition, $) {
		my ($ms, $mb, $fingerprint) = split /[|]/x, sql_in($edition, "SELECT * FROM bench.body_cost('$item')");
		expect("the $edition edition's fingerprint", $fingerprint, $expected //= $fingerprint);
		return (ms => $ms, MB => $mb);
	});
	return [ $title, map { @{ $series->{$_} }{qw(ms MB)} } @EDITIONS ];
}

load_editions('bodies.sql');

my $timing = "CALL bench.time_payment('${\ output_of(qw(cat payment.json))}', ${\ scaled(2000, 20)})";
my $payment = rounds('payment', scaled(5, 1), \@EDITIONS, sub ($edition, $) { (microseconds => sql_in($edition, $timing)) });
record_table("Microseconds to fingerprint the routes' payment", \@EDITIONS, [ map { $payment->{$_}{microseconds} } @EDITIONS ]);

record_table(
	'Fingerprinting a body of 1 MiB',
	[ 'body', 'extension, ms', 'peak memory, MB', 'portable, ms', 'peak memory, MB' ],
	map { body_row(@{$_}) } pairs @BODIES);
