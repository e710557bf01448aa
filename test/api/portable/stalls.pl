# Calls beside REINDEX, LOCK and foreign keys, and the race that a shortcut runs.
use strict;
use warnings;

use IdempotencyTest qw(start_node wait_until);
use Test::More;

# A call that blocked would end in 57014.
my $node = start_node(
	'stalls',
	edition => 'portable',
	preload => 0,
	conf => "search_path = 'idempotency, public'\nstatement_timeout = 60s\nautovacuum = off");
my $token = q{'00000000-0000-4000-8000-000000000001'};

sub sql
{
	my ($sql) = @_;
	return $node->safe_psql('postgres', $sql);
}

sub session
{
	my ($sql) = @_;
	my $session = $node->background_psql('postgres', on_error_stop => 0);

	$session->query_until(qr/started/, "\\echo started\n$sql;\n");
	return $session;
}

# Waits for a session's statement to end, and gives its SQLSTATE.
sub ending
{
	my ($session) = @_;
	my ($state) = $session->query('\echo :SQLSTATE') =~ /(\w{5})\z/x;

	$session->quit;
	return $state;
}

sub await_blocked
{
	my ($count) = @_;
	return wait_until($node, 'postgres', "SELECT count(*) = $count FROM pg_locks WHERE NOT granted");
}

sql('CREATE FUNCTION public.echo(request jsonb) RETURNS jsonb RETURN request');

# A claim reads the policies between its look at the keys and its write.
sql(qq{SELECT claim('s', 'released', NULL, token => $token); SELECT release('s', 'released', $token)});
for my $call (q{claim('s', 'new', NULL)}, q{claim('s', 'released', NULL)}, q{first_time('s', 'message')},
	q{run('s', 'job', '1', 'echo')})
{
	my $gate = session('BEGIN');
	$gate->query_safe('LOCK policies');
	my $claim = session("SELECT FROM $call");
	await_blocked(1);
	my $reindex = session('REINDEX TABLE idempotency_keys');
	await_blocked(2);
	$gate->quit;
	is(ending($claim) . ending($reindex), '0000000000', "REINDEX comes in the middle of $call");
}

sql(qq{SELECT claim('s', 'slow', NULL, token => $token, lease => '1 h')});
my $waiter = session(q{SELECT outcome FROM claim('s', 'slow', NULL, wait => '1 h') \gset} . "\n");
wait_until($node, 'postgres', q{SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep'});
is(ending(session('BEGIN; LOCK idempotency_keys; COMMIT')), '00000', 'a duplicate that waits holds no lock on the table');
sql(qq{SELECT complete('s', 'slow', $token)});
is($waiter->query_safe(q{SELECT :'outcome'}), 'replay', 'and gets the result');
$waiter->quit;

# The key is claimed, and its owner begins to finish, after a look found nothing.
my $snapshot = sql('SELECT _snapshot()');
sql(qq{SELECT claim('s', 'raced', NULL, token => $token)});
my $owner = session('BEGIN');
$owner->query_safe(qq{SELECT complete('s', 'raced', $token)});
is( sql(qq{SET lock_timeout = '5 s';
		SELECT outcome IS NULL FROM _acquire_at_once('claim', 's', 'raced', NULL, '', NULL, NULL, false, NULL, NULL, '$snapshot')}),
	't', 'the shortcut for a new key does not wait for a record that came after its look');
$owner->quit;

# The same at the last moment: this _announce() pauses before it has the key's lock.
for my $wait ('NULL', q{'0'})
{
	$owner = session('SELECT pg_advisory_lock(1)');
	wait_until($node, 'postgres', q{SELECT count(*) = 1 FROM pg_locks WHERE locktype = 'advisory'});
	my $late = session(
		qq{BEGIN; SET LOCAL idempotency_portable.keys_locked = 1;
		CREATE OR REPLACE FUNCTION _announce(scope text, key text) RETURNS boolean LANGUAGE plpgsql
			AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN true; END';
		SELECT claim('late', \$\$$wait\$\$, NULL, wait => $wait)});
	await_blocked(1);
	sql(qq{SELECT claim('late', \$\$$wait\$\$, NULL, token => $token)});
	$owner->query_safe(qq{BEGIN; SELECT complete('late', \$\$$wait\$\$, $token); SELECT pg_advisory_unlock(1)});
	is(ending($late), '00000', "nor for one that came just before its lock, with wait $wait");
	$owner->quit;
}

for my $timing (q{}, 'ON DELETE RESTRICT', 'DEFERRABLE INITIALLY DEFERRED')
{
	is( sql(qq{TRUNCATE idempotency_keys;
			SELECT count(first_time('old', i::text, ttl => '1 us')) FROM generate_series(1, 20) i \\gset
			CREATE TABLE public.receipts (scope text, key text, FOREIGN KEY (scope, key) REFERENCES idempotency_keys $timing);
			INSERT INTO receipts SELECT 'old', generate_series(1, 12);
			SELECT purge(3), purge(), purge(); SELECT count(*) FROM idempotency_keys; DROP TABLE receipts}),
		"3|5|0\n12", "purge() steps over what a foreign key refers to $timing");
}

done_testing();
