# A streaming standby, and its promotion after the primary is lost.
use strict;
use warnings;

use EveryState qw(add_every_state every_outcome $OUTCOMES $TOKEN);
use IdempotencyTest qw(start_node sqlstate wait_until);
use IPC::Run;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils qw(append_to_file);
use Test::More;

my $primary = start_node(
	'primary',
	init => [ allows_streaming => 1 ],
	conf => 'idempotency.purge_interval = 0');
$primary->backup('base');

my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->append_conf('postgresql.conf', "idempotency.purge_interval = '1s'");
$standby->start;

$primary->safe_psql('postgres', q{CREATE FUNCTION echo(jsonb) RETURNS jsonb RETURN $1});
add_every_state($primary, 'postgres');
$primary->safe_psql('postgres', 'CREATE TABLE orders (key text)');
$primary->wait_for_catchup($standby);
is(every_outcome($standby, 'postgres'), $OUTCOMES, 'verify answers on a standby');

for my $call (
	"claim('states', 'new', NULL)",
	"claim('states', 'completed', sha256('request'), 'pay')",
	"first_time('states', 'new')",
	"first_time_batch('states', '{new}')",
	"run('states', 'new', '1', 'echo')",
	"recover('states', 'in_doubt')",
	"complete('states', 'running', '$TOKEN')",
	"fail('states', 'running', '$TOKEN')",
	"release('states', 'running', '$TOKEN')",
	"extend('states', 'running', '$TOKEN')",
	"checkpoint('states', 'running', '$TOKEN', '1')",
	"erase('states', 'completed')",
	'purge()')
{
	is(sqlstate($standby, 'postgres', "SELECT idempotency.$call"), '25006', "a standby refuses $call");
}

# A commit elsewhere flushes the open transaction's WAL to the standby.
my $unfinished = $primary->background_psql('postgres');
$unfinished->query_safe("BEGIN; SELECT idempotency.claim('shop', 'open', NULL)");
$primary->safe_psql('postgres', "SELECT idempotency.first_time('shop', 'flush')");
$primary->wait_for_catchup($standby);
is($standby->safe_psql('postgres', "SELECT outcome FROM idempotency.verify('shop', 'open', NULL)"),
	'in_progress', 'the standby sees a claim that is open on the primary');
$unfinished->quit;

$primary->safe_psql('postgres', "SELECT idempotency.run('shop', 'ran', '[1]', 'echo')");
$primary->wait_for_catchup($standby);
is($standby->safe_psql('postgres', "SELECT outcome, result FROM idempotency.verify('shop', 'ran', idempotency.fingerprint('[1]'))"),
	'replay|[1]', 'the standby replays what run has stored');

$primary->safe_psql('postgres', "ALTER SYSTEM SET synchronous_standby_names = '*'");
$primary->restart;
wait_until($primary, 'postgres', "SELECT sync_state = 'sync' FROM pg_stat_replication");

# psql prints a key only once its transaction has been acknowledged.
my $script = $primary->basedir . '/orders.sql';
append_to_file(
	$script, q{
	SELECT format($$WITH claim AS (SELECT token FROM idempotency.claim('shop', %1$L, NULL)),
						 work AS (INSERT INTO orders VALUES (%1$L))
					SELECT %1$L FROM claim, idempotency.complete('shop', %1$L, token, %1$L)$$, i)
	  FROM generate_series(1, 200000) i \gexec});
my $client = IPC::Run::start(
	[ qw(psql -XAtq -v ON_ERROR_STOP=1 -f), $script, $primary->connstr('postgres') ],
	'>', \my $acknowledged, '2>', \my $errors);
wait_until($standby, 'postgres', 'SELECT count(*) >= 200 FROM orders');

my $expired = "SELECT count(*) FROM idempotency.idempotency_keys WHERE key = 'expired'";
is($standby->safe_psql('postgres', "$expired; SELECT last_purge_at, last_error FROM idempotency.health"),
	"1\n|", 'no purge is tried on a standby');

$primary->stop('immediate');
ok(!$client->finish, 'the primary was lost while the client worked');
$standby->promote;

my @keys = split /\n/x, $acknowledged;
cmp_ok(scalar @keys, '>=', 199, 'keys were acknowledged');
is( $standby->safe_psql(
		'postgres', qq{
		SELECT count(*) FROM unnest('{@{[ join ',', @keys ]}}'::text[]) key, idempotency.claim('shop', key, NULL)
		 WHERE outcome = 'replay' AND result::text = key}),
	scalar @keys,
	'every acknowledged key replays after promotion');
is( $standby->safe_psql(
		'postgres', qq{
		SELECT count(*) FROM generate_series(1, @{[ @keys + 10 ]}) i, idempotency.verify('shop', i::text, NULL)
		 WHERE (outcome = 'replay') <> (i::text IN (SELECT key FROM orders))}),
	0,
	'a key has a record exactly if its work survived');

is(every_outcome($standby, 'postgres'), $OUTCOMES, 'promotion changes no outcome');
is(sqlstate($standby, 'postgres', "SELECT idempotency.complete('states', 'running', '$TOKEN')"),
	'00000', 'a token from the old primary finishes its claim');
is($standby->safe_psql('postgres', "SELECT outcome FROM idempotency.claim('shop', 'open', NULL)"),
	'acquired', 'a claim that never committed is free');
ok($standby->poll_query_until('postgres', $expired, '0'), 'the purge starts after promotion');

done_testing();
