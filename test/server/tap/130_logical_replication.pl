# Logical replication of both tables to a subscriber, which then takes over.
use strict;
use warnings;

use EveryState qw(add_every_state every_outcome stored_rows $OUTCOMES $TOKEN);
use IdempotencyTest qw(start_node install_edition sqlstate wait_until);
use Test::More;

my $no_purge = 'idempotency.purge_interval = 0';
my $publisher = start_node('publisher', init => [ allows_streaming => 'logical' ], conf => $no_purge);
my $subscriber = start_node('subscriber', conf => $no_purge);

sub is_replicated
{
	my ($name) = @_;

	$publisher->wait_for_catchup('keys');
	return is(stored_rows($subscriber, 'postgres'), stored_rows($publisher, 'postgres'), $name);
}

$publisher->safe_psql(
	'postgres', q{
	SELECT idempotency.first_time('queue', 'before');
	CREATE PUBLICATION keys FOR TABLE idempotency.idempotency_keys, idempotency.policies;});
$subscriber->safe_psql('postgres',
	"CREATE SUBSCRIPTION keys CONNECTION '${\ $publisher->connstr} dbname=postgres' PUBLICATION keys");
wait_until($subscriber, 'postgres', "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel");
is_replicated('the first copy');

# This connection reads the policies before any has arrived.
my $early = $subscriber->background_psql('postgres');
my $retention = q{BEGIN;
	SELECT round(extract(epoch FROM expires_at - now()) / 86400) FROM idempotency.claim('shop', 'new', NULL, 'pay');
	ROLLBACK};
is($early->query_safe($retention), 1, 'the default ttl applies at first');

add_every_state($publisher, 'postgres');
is_replicated('inserts and updates');
is(every_outcome($subscriber, 'postgres'), $OUTCOMES, 'the subscriber gives the same outcomes');
is($early->query_safe($retention), 4, 'a replicated policy reaches an open connection');
$early->quit;

$publisher->safe_psql(
	'postgres', q{
	SELECT idempotency.claim('states', 'expired', NULL, ttl => '1 h');
	SELECT idempotency.claim('states', 'lapsed', sha256('request'), 'pay');
	SELECT idempotency.recover('states', 'in_doubt');
	SELECT idempotency.first_time('queue', 'brief', ttl => '1 us');});
is_replicated('a reclaim, a takeover and a recovery');
is($publisher->safe_psql('postgres', 'SELECT idempotency.purge()'), 1, 'the publisher purges');
is_replicated('the purge');

# An update that the subscriber could not apply is refused, as it is in SQL.
is( sqlstate(
		$publisher, 'postgres', qq{
		BEGIN;
		ALTER TABLE idempotency.idempotency_keys REPLICA IDENTITY NOTHING;
		SELECT idempotency.complete('states', 'running', '$TOKEN');}),
	'55000',
	'a published table needs its replica identity');

$publisher->safe_psql(
	'postgres', qq{
	ALTER TABLE idempotency.idempotency_keys REPLICA IDENTITY FULL;
	SELECT idempotency.extend('states', 'running', '$TOKEN');});
is_replicated('REPLICA IDENTITY FULL');

$subscriber->safe_psql('postgres', 'DROP SUBSCRIPTION keys');
is( $subscriber->safe_psql(
		'postgres', qq{
		SELECT count(*) FROM idempotency.complete('states', 'running', '$TOKEN');
		SELECT idempotency.first_time('queue', 'before'), idempotency.first_time('queue', 'after');}),
	"1\nf|t",
	'after the switch, tokens and records hold on the subscriber');

# The publisher reuses an expired key with an UPDATE, which needs the row.
for my $edition (qw(extension portable))
{
	for my $node ($publisher, $subscriber)
	{
		$node->safe_psql('postgres', "CREATE DATABASE $edition");
		install_edition($node, $edition, $edition);
	}
	$publisher->safe_psql($edition,
		q{SELECT idempotency.first_time('s', key, ttl => '1 us') FROM unnest('{reused,old}'::text[]) key;
		CREATE PUBLICATION everything FOR ALL TABLES});
	$subscriber->safe_psql($edition,
		"CREATE SUBSCRIPTION $edition CONNECTION '${\ $publisher->connstr} dbname=$edition' PUBLICATION everything");
	wait_until($subscriber, $edition, "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel");

	my $purge = 'SELECT idempotency.needs_purging(), idempotency.purge()';
	is($subscriber->safe_psql($edition, $purge), 'f|0', "$edition: a subscriber does not purge");
	$publisher->safe_psql($edition, q{SELECT idempotency.first_time('s', 'reused')});
	$publisher->wait_for_catchup($edition);
	$subscriber->safe_psql($edition, "DROP SUBSCRIPTION $edition");
	is($subscriber->safe_psql($edition, "SELECT idempotency.first_time('s', 'reused'); $purge"),
		"f\nt|1", "$edition: after the switch it knows a reused key, and purges");
	is($publisher->safe_psql($edition, "$purge; $purge"), "t|1\nt|0", "$edition: a publisher of all tables purges");
}

done_testing();
