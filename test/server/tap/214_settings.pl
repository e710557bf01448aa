# The settings, against their table in docs/operations.md; and log_conflicts.
use strict;
use warnings;

use IdempotencyTest qw(source_path sqlstate start_node);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

my $node = start_node('main', init => [ extra => [ '--encoding=UTF8', '--no-locale' ] ]);
my $ours = q{FROM pg_settings WHERE name LIKE 'idempotency.%'};

my %who = (user => 'anyone', superuser => 'superuser', sighup => 'reload', postmaster => 'restart');
my %documented = slurp_file(source_path('docs/operations.md')) =~
  /^\|\ `(idempotency\.\w+)`\ \|\ (`\w+`\ \|\ \w+)\ \|/gmx;
my %actual = map { /^(\S+)\|(\S+)\|(\w+)$/x ? ($1 => "`$2` | $who{$3}") : () } split /\n/x,
  $node->safe_psql('postgres', "SELECT name, current_setting(name), context $ours");
is(scalar keys %actual, 10, 'there are ten settings');
is_deeply(\%documented, \%actual, 'the manual has each, with its default and context');

is($node->safe_psql('postgres', "SELECT name $ours AND short_desc !~ '^[A-Z].+\\.\$'"),
	q{}, 'each is described by a sentence');
is( $node->safe_psql('postgres',
		"SELECT string_agg(substr(name, 13) || ':' || unit, ' ' ORDER BY name COLLATE \"C\") $ours"),
	'default_lease:s default_message_ttl:s default_ttl:s max_result_size:B purge_interval:s purge_time_budget:s',
	'times and sizes have units');

for my $row (split /\n/x,
	$node->safe_psql('postgres', "SELECT name, min_val, max_val $ours AND vartype <> 'bool'"))
{
	my ($name, $min, $max) = split /\|/x, $row;

	ok($min >= 0 && $max < 1e10, "$name has a range");
	is(sqlstate($node, 'postgres', "ALTER SYSTEM SET $name = '$_'"), '22023', "and refuses $_")
	  for -1, 2 * $max, 'NaN';
}

# What the server logs while it runs a script.
sub log_of
{
	my ($script) = @_;
	my $start = -s $node->logfile;

	$node->psql('postgres', $script);
	return slurp_file($node->logfile, $start);
}

# A claim whose scope, key and operation all end in the given SQL string.
sub claim
{
	my ($tail, $payload) = @_;
	return "SELECT idempotency.claim('tenant' || $tail, 'order' || $tail, "
	  . "sha256('$payload'), 'refund' || $tail);";
}

my $on = 'SET idempotency.log_conflicts = on;';

is(log_of(claim(q{''}, 'a') . claim(q{''}, 'b')), q{}, 'mismatches are not logged by default');
is(log_of($on . claim(q{''}, 'a')), q{}, 'other duplicates never are');
like(log_of($on . claim(q{''}, 'b')),
	qr/LOG:(?=.*"tenant")(?=.*"order")(?=.*"refund")/sx,
	'log_conflicts logs scope, key and operation');
unlike(log_of($on . claim(q{''}, 'secret')), qr/secret/x,
	'but not the statement, which may hold the payload');

my $forgery = q{E'"\n2030-01-01 FATAL:  forged\r\x1b[2J\\\\'};
my $log = log_of($on . claim($forgery, 'a') . claim($forgery, 'b'));
like($log, qr/"order\\"\\n2030-01-01\ FATAL:\ \ forged\\r\\u001b\[2J\\\\"/x,
	'a hostile key is escaped');
unlike($log, qr/^\s*2030|[\r\x1b]/mx, 'so that it cannot forge a line');

$node->safe_psql('postgres', 'CREATE ROLE application');
is(sqlstate($node, 'postgres', "SET ROLE application; SET idempotency.log_conflicts = off"),
	'42501', 'an application cannot switch it off');

$node->stop;
done_testing();
