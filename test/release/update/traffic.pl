# A database in use is updated: no call fails, no record changes, and no
# request runs twice.
use strict;
use warnings;

use EveryState qw(add_every_state every_outcome $OUTCOMES $TOKEN);
use IdempotencyTest qw(wait_until);
use IPC::Run;
use PostgreSQL::Test::Utils qw(append_to_file);
use Test::More;
use UpdateTest qw(start_server new_database start_waiting finish @EDITIONS %INSTALL_OLD %UPDATE $FROM $RELEASE);

my $node = start_server('traffic');
my $script = $node->basedir . '/traffic.sql';

$node->safe_psql('postgres', 'CREATE ROLE app');

# Each request is sent three times, so duplicates race.
append_to_file($script, <<'SQL');
SELECT nextval('requests') / 3 AS key \gset
WITH owned AS MATERIALIZED (
    SELECT token FROM idempotency.claim('traffic', :key, idempotency.fingerprint('{"amount": [10.0]}'), wait => '1 s')
     WHERE outcome = 'acquired'
), charge AS (INSERT INTO charges SELECT :key FROM owned)
SELECT idempotency.complete('traffic', :key, token, '{}', 201) FROM owned;
SELECT idempotency.metrics();
SQL

my $users_own = <<'SQL';
SELECT idempotency.grant_access('app', 'operator');
CREATE SEQUENCE requests;
CREATE TABLE charges (key text);
CREATE TABLE audit (key text);
GRANT ALL ON requests, charges, audit TO app;
CREATE INDEX by_subject ON idempotency.idempotency_keys (scope, subject);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN INSERT INTO public.audit VALUES (NEW.key); RETURN NULL; END';
CREATE TRIGGER audit AFTER INSERT ON idempotency.idempotency_keys
    FOR EACH ROW WHEN (NEW.scope = 'traffic') EXECUTE FUNCTION audit();
CREATE VIEW doubts AS SELECT key FROM idempotency.in_doubt;
SQL

my $rows = q{
	SELECT ctid, xmin, md5(k::text) FROM idempotency.idempotency_keys k WHERE scope = 'states' ORDER BY key;
	SELECT ctid, xmin, * FROM idempotency.policies;
	SELECT relname, relfilenode FROM pg_class
	 WHERE relnamespace = 'idempotency'::regnamespace AND relkind IN ('r', 'i') AND relname !~ '^_' ORDER BY 1};

sub wait_for_more_charges
{
	my ($database) = @_;
	my $so_far = $node->safe_psql($database, 'SELECT count(*) FROM charges');

	return wait_until($node, $database, "SELECT count(*) > $so_far + 50 FROM charges");
}

for my $edition (@EDITIONS)
{
	my $database = new_database($node, $edition, 'busy', "$INSTALL_OLD{$edition} $users_own");

	add_every_state($node, $database);
	my $before = $node->safe_psql($database, $rows);

	my $open = $node->background_psql($database);
	$open->query_safe("SET ROLE app;
		PREPARE finish AS SELECT count(*) FROM idempotency.complete('open', 'k', '$TOKEN');
		BEGIN; SELECT idempotency.claim('open', 'k', NULL, token => '$TOKEN')");

	my $traffic = IPC::Run::start(
		[ qw(pgbench -n -M prepared -c 4 -T 600 -f), $script, $node->connstr($database) . " options='-c role=app'" ],
		'>&', \my $report);
	wait_for_more_charges($database);
	is( $node->safe_psql($database, "SET ROLE $edition; BEGIN; $UPDATE{$edition}" . <<'SQL'),
SELECT DISTINCT mode FROM pg_locks JOIN pg_class c ON c.oid = relation
 WHERE pid = pg_backend_pid() AND relnamespace = 'idempotency'::regnamespace AND relkind IN ('r', 'i') AND relname !~ '^_';
SELECT sum(seq_scan + idx_scan) FROM pg_stat_xact_user_tables WHERE schemaname = 'idempotency' AND relname !~ '^_';
COMMIT;
SELECT idempotency.api_version() FROM idempotency.update_access();
SQL
		"AccessShareLock\n0\n$RELEASE",
		"$edition: the update passes an open claim, locks no writer out and scans no table");
	wait_for_more_charges($database);

	# This is how pgbench learns that its time is up.
	$traffic->signal('ALRM');
	ok($traffic->finish, "$edition: no call failed") or diag($report);
	unlike($report, qr/failed\ transactions:\ [1-9]/x, "$edition: nor met a deadlock");
	is( $node->safe_psql(
			$database, q{
			SELECT ARRAY(SELECT key FROM charges ORDER BY 1) = keys, ARRAY(SELECT key FROM audit ORDER BY 1) = keys
			  FROM (SELECT array_agg(key ORDER BY key) FROM idempotency.idempotency_keys
			         WHERE scope = 'traffic' AND state = 'completed') k (keys)}),
		't|t',
		"$edition: each key has one charge, and the user's trigger saw it");

	is($node->safe_psql($database, $rows), $before, "$edition: no row was written, and no table or index rebuilt");
	is(every_outcome($node, $database), $OUTCOMES, "$edition: each record gives its outcome");
	is($node->safe_psql($database, 'TABLE doubts'), 'in_doubt', "$edition: the user's view works");
	is($node->safe_psql($database, q{SELECT outcome FROM idempotency.claim('open', 'k', NULL)}),
		'in_progress', "$edition: the open claim holds its key");
	is($open->query_safe('EXECUTE finish; COMMIT'), 1, "$edition: and finishes, by a statement prepared before");
	$open->quit;
	is( $node->safe_psql(
			$database, "SET ROLE app; SELECT outcome FROM idempotency.complete('states', 'running', '$TOKEN') done,
			LATERAL idempotency.verify('states', 'running' || done, sha256('request'), 'pay')"),
		'replay',
		"$edition: an open lease can be finished");
}

# Stop each call at its first write, or while it sleeps, and update meanwhile.
my %calls = (
	new => [ q{outcome FROM claim('s', 'new', NULL)}, 'acquired' ],
	released => [ q{attempt FROM claim('s', 'released', NULL)}, 2 ],
	message => [ q{first_time('s', 'message')}, 't' ],
	doubt => [ q{outcome FROM recover('s', 'doubt')}, 'acquired' ],
	complete => [ "count(*) FROM complete('s', 'complete', '$TOKEN', '1')", 1 ],
	checkpoint => [ "count(*) FROM checkpoint('s', 'checkpoint', '$TOKEN', '1')", 1 ],
	extend => [ "extend('s', 'extend', '$TOKEN') > now()", 't' ],
	erase => [ q{erase('s', 'erase')}, 1 ],
	purge => [ 'purge()', 1 ]);
my $path = 'SET search_path = idempotency;';

for my $edition (@EDITIONS)
{
	my $database = new_database($node, $edition, 'in_flight', "$INSTALL_OLD{$edition} $path" . <<"SQL");
SELECT claim('s', key, NULL, token => '$TOKEN', lease => '1 h')
  FROM unnest('{released,complete,checkpoint,extend,erase}'::text[]) key;
SELECT release('s', 'released', '$TOKEN'), first_time('s', 'old', ttl => '1 us');
SELECT claim('s', 'doubt', NULL, lease => '1 us');
SQL
	my $waiter = start_waiting($node, $database, "$path SELECT outcome FROM claim('s', 'complete', NULL, wait => '3 min')",
		$edition eq 'portable' ? 'Timeout' : 'Extension');
	my $gate = $node->background_psql($database);

	$gate->query_safe('BEGIN; LOCK idempotency.idempotency_keys IN EXCLUSIVE MODE');
	my %sessions = map { $_ => start_waiting($node, $database, "$path SELECT $calls{$_}[0]") } keys %calls;
	$node->safe_psql($database, $UPDATE{$edition});
	$gate->quit;

	is(finish($sessions{$_}), $calls{$_}[1], "$edition: a call begun in $FROM ends well: $_") for sort keys %calls;
	is(finish($waiter), 'replay', "$edition: and so does a duplicate that was waiting");
}

done_testing();
