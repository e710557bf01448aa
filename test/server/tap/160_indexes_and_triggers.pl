# Indexes and triggers that a user adds to the keys table see every write.
use strict;
use warnings;

use EveryState qw(add_every_state every_outcome $OUTCOMES $TOKEN);
use IdempotencyTest qw(start_node sqlstate);
use Test::More;

my $node = start_node('added', conf => 'idempotency.purge_interval = 0');
$node->safe_psql('postgres', q{CREATE FUNCTION echo(jsonb) RETURNS jsonb RETURN $1});
my $keys = 'idempotency.idempotency_keys';

# The connection has used the table before anything is added to it.
my $session = $node->background_psql('postgres');
$session->query_safe("SELECT idempotency.first_time('queue', 'before', ttl => '1 day')");

$node->safe_psql(
	'postgres', qq{
	CREATE EXTENSION amcheck;
	CREATE INDEX by_subject ON $keys (scope, subject);
	CREATE INDEX CONCURRENTLY by_state ON $keys (state, expires_at);
	CREATE INDEX by_id ON $keys ((result ->> 'id')) WHERE state = 'completed';
	CREATE INDEX by_result ON $keys USING gin (result);
	CREATE INDEX by_expiry ON $keys USING brin (expires_at);
	CREATE UNIQUE INDEX one_receipt ON $keys ((result ->> 'receipt'));

	CREATE TABLE audit (n serial, key text, change text);
	CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS \$\$
	BEGIN
		INSERT INTO public.audit (key, change)
		VALUES (coalesce(new.key, old.key), concat_ws(' ', tg_when, tg_op, old.state, new.state));
		RETURN coalesce(new, old);
	END \$\$;
	CREATE TRIGGER audit_before BEFORE INSERT OR UPDATE OR DELETE ON $keys FOR EACH ROW EXECUTE FUNCTION audit();
	CREATE TRIGGER audit_after AFTER INSERT OR UPDATE OR DELETE ON $keys FOR EACH ROW EXECUTE FUNCTION audit();});

add_every_state($node, 'postgres');
is(every_outcome($node, 'postgres'), $OUTCOMES, 'the additions change no outcome');
$session->query_safe(
	q{
	SELECT count(idempotency.complete('shop', i::text, token, jsonb_build_object('id', i % 10, 'receipt', i)))
	  FROM generate_series(1, 1000) i, idempotency.claim('shop', i::text, NULL, subject => 's' || i % 4);
	SELECT idempotency.erase('shop', subject => 's0'), idempotency.purge();
	SELECT outcome FROM idempotency.recover('states', 'in_doubt');});
$session->quit;

my %queries = (
	by_subject => [ "scope = 'shop' AND subject = 's1'", 250 ],
	by_state => [ "state = 'completed'", 1003 ],
	by_id => [ "result ->> 'id' = '7' AND state = 'completed'", 101 ],
	by_result => [ q{result @> '{"id": 2}'}, 50 ],
	by_expiry => [ "expires_at > now() + '2 days'", 7 ]);
for my $index (sort keys %queries)
{
	my ($condition, $count) = @{ $queries{$index} };
	my $others = join ', ', map { "idempotency.$_" } grep { $_ ne $index } keys %queries;
	my $query = "SELECT count(*) FROM $keys WHERE $condition";

	like(
		$node->safe_psql('postgres', "BEGIN; DROP INDEX $others; SET enable_seqscan = off; EXPLAIN $query; $query; ROLLBACK"),
		qr/\b$index\b.*\n$count\z/xs, "$index finds its $count rows");
}
is( $node->safe_psql(
		'postgres', qq{
		SELECT count(bt_index_parent_check(indexrelid, heapallindexed => true))
		  FROM pg_index WHERE indrelid = '$keys'::regclass AND pg_get_indexdef(indexrelid) ~ 'btree'}),
	6,
	'amcheck passes every B-tree');
is(sqlstate($node, 'postgres', qq{SELECT idempotency.complete('states', 'running', '$TOKEN', '{"receipt": 1}')}),
	'23505', 'an added unique index is enforced');

is( $node->safe_psql('postgres', "SELECT change FROM audit WHERE key = 'expired' ORDER BY n"),
	join("\n",
		map { ("BEFORE $_", "AFTER $_") } 'INSERT processing', 'UPDATE processing processing',
		'UPDATE processing completed', 'DELETE completed'),
	'row triggers fire for the claim, the checkpoint, the finish and the purge');

$node->safe_psql(
	'postgres', qq{
	CREATE TRIGGER audit_state AFTER UPDATE OF state ON $keys FOR EACH ROW EXECUTE FUNCTION audit();
	ALTER TABLE $keys DISABLE TRIGGER audit_before, DISABLE TRIGGER audit_after;
	SELECT idempotency.claim('shop', 'column', NULL, token => '$TOKEN');
	SELECT idempotency.checkpoint('shop', 'column', '$TOKEN', '1');
	SELECT idempotency.complete('shop', 'column', '$TOKEN');
	DROP TRIGGER audit_state ON $keys;
	ALTER TABLE $keys ENABLE TRIGGER audit_before, ENABLE TRIGGER audit_after;
	SELECT idempotency.run('shop', 'run', '1', 'echo');});
is( $node->safe_psql('postgres', "SELECT change FROM audit WHERE key = 'column'"),
	'AFTER UPDATE processing completed',
	'a trigger on a column fires when that column changes');
is( $node->safe_psql('postgres', "SELECT change FROM audit WHERE key = 'run' ORDER BY n"),
	"BEFORE INSERT completed\nAFTER INSERT completed",
	'run writes a new key once');

my (undef, undef, $refusal) = $node->psql(
	'postgres', qq{
	\\set VERBOSITY verbose
	BEGIN;
	CREATE TRIGGER referring AFTER INSERT ON $keys REFERENCING NEW TABLE AS added FOR EACH ROW EXECUTE FUNCTION audit();
	SELECT idempotency.first_time('shop', 'referring');});
like($refusal, qr/55000.*Row\ trigger\ "referring"\ has\ a\ REFERENCING/xs, 'a row trigger with a transition table is refused by name');

# A trigger that swallows or refuses a write must never yield a phantom owner.
my %vetoes = ('RETURN NULL' => '55000', 'RAISE check_violation' => '23514');
for my $veto (sort keys %vetoes)
{
	$node->safe_psql('postgres',
		"CREATE OR REPLACE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN $veto; END'");
	for my $call (
		"claim('shop', 'vetoed', NULL)",
		"first_time('shop', 'vetoed')",
		"first_time_batch('shop', '{vetoed}')",
		"run('shop', 'vetoed', '1', 'echo')",
		"import_key('shop', 'vetoed', NULL)",
		"claim('states', 'released', sha256('request'), 'pay')",
		"complete('states', 'running', '$TOKEN')")
	{
		is(sqlstate($node, 'postgres', "SELECT idempotency.$call"), $vetoes{$veto}, "$veto in a trigger fails $call");
	}
}

done_testing();
