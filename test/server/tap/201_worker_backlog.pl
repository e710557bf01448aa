# What the worker deletes, what it leaves, and how it gets through a backlog.
use strict;
use warnings;

use IdempotencyTest qw(start_node wait_until);
use Test::More;
use WorkerTest qw(
  add_expired add_slow_backlog count_keys create_database set_settings
  wait_for_empty wait_for_round);

my $node = start_node('main', conf => 'idempotency.purge_interval = 100ms');
create_database($node, $_) for qw(shop slow);

my $survivors = <<'SQL';
SELECT string_agg(scope || ':' || n, ' ' ORDER BY scope)
  FROM (SELECT scope, count(*) AS n FROM idempotency.idempotency_keys GROUP BY 1) _
SQL

add_expired($node, 'shop', 2, state => $_)
  for qw(completed failed released processing);
add_expired($node, 'shop', 3, state => 'processing', takeover => 1);
$node->safe_psql('shop', <<'SQL');
SELECT idempotency.first_time('live', 'k');
-- Its purge_after has passed, but the long lease has moved its expiry.
SELECT token FROM idempotency.claim('extended', 'k', NULL, ttl => '1 ms', lease => '1 ms') \gset
SELECT idempotency.extend('extended', 'k', :'token', '1 hour');
SQL
wait_for_round($node);
is( $node->safe_psql('shop', $survivors),
	'extended:1 live:1 processing:2',
	'live and in-doubt records stay, and expired ones of every state go');

# One expired record is locked, and another reclaimed, by an open transaction.
$node->safe_psql('shop', <<'SQL');
TRUNCATE idempotency.idempotency_keys;
ALTER DATABASE shop SET idempotency.purge_enabled = off;
SQL
wait_for_round($node);
add_expired($node, 'shop', 1, state => $_, age => '2 hours')
  for qw(failed released);
add_expired($node, 'shop', 10);

my $session = $node->background_psql('shop');
$session->query_safe(<<'SQL');
BEGIN;
SELECT 1 FROM idempotency.idempotency_keys WHERE scope = 'failed' FOR UPDATE;
SELECT idempotency.first_time(scope, key) FROM idempotency.idempotency_keys WHERE scope = 'released';
SQL
$node->safe_psql('postgres',
	'ALTER DATABASE shop RESET idempotency.purge_enabled');
wait_for_round($node);
is( $node->safe_psql('shop', $survivors),
	'failed:1 released:1',
	'locked records are skipped, not waited for');
$session->query_safe('COMMIT');
$session->quit;
wait_for_round($node);
is($node->safe_psql('shop', $survivors),
	'released:1', 'once they are free, the reclaimed one survives');

# With a budget of one batch, every visit starts behind the in-doubt keys.
# There is no second round, so the backlog alone brings the worker back.
$node->append_conf('postgresql.conf', 'idempotency.purge_interval = 0');
$node->restart;
$node->safe_psql('shop', 'TRUNCATE idempotency.idempotency_keys');
add_expired($node, 'shop', 100_000, state => 'processing', age => '2 hours');
add_expired($node, 'shop', 5_000);
add_slow_backlog($node, 'slow');
add_expired($node, 'postgres', 1_000);
$node->safe_psql('postgres', <<'SQL');
CREATE TABLE deletions (xact xid8);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN INSERT INTO public.deletions VALUES (pg_current_xact_id()); RETURN NULL; END';
CREATE TRIGGER note AFTER DELETE ON idempotency.idempotency_keys
    FOR EACH ROW EXECUTE FUNCTION note();
ALTER DATABASE postgres SET idempotency.purge_batch_size = 300;
SQL
$node->append_conf('postgresql.conf', <<'CONF');
idempotency.purge_interval = 1h
idempotency.purge_time_budget = 1ms
CONF
$node->restart;

wait_for_empty($node, 'postgres');
is( $node->safe_psql('postgres', <<'SQL'),
SELECT array_agg(n ORDER BY xact)
  FROM (SELECT xact, count(*) AS n FROM deletions GROUP BY 1) _
SQL
	'{300,300,300,100}',
	'a backlog is drained within one round, a transaction for each batch');

wait_until($node, 'shop', 'SELECT purged = 5000 FROM idempotency.health');
is($node->safe_psql('shop', $survivors),
	'processing:100000', '100,000 in-doubt keys do not stall the purge');
cmp_ok(count_keys($node, 'slow'),
	'>', 0, 'neither database waited for the endless backlog of a third');

# That backlog must not keep the next round from beginning, either.
add_expired($node, 'postgres', 10);
set_settings($node, purge_interval => '100ms');
wait_for_empty($node, 'postgres');
cmp_ok(count_keys($node, 'slow'), '>', 0, 'a shorter interval applies at once');

$node->stop;
done_testing();
