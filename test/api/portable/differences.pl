# Each difference in the table of docs/portable.md, on both editions, and what
# the portable edition's locks must still achieve.
use strict;
use warnings;


use IdempotencyTest qw(sqlstate wait_until);
use PortableTest qw(start_both_editions);
use Test::More;

# A call that blocked would end in 57014.
my $node = start_both_editions(
	'differences',
	init => [ allows_streaming => 1 ],
	conf => "search_path = 'idempotency, public'\nstatement_timeout = 120s\nautovacuum = off");

# Runs a function for each edition, and expects one value of each.
sub compare
{
	my ($name, $extension, $portable, $observe) = @_;

	is($observe->('extension'), $extension, "extension: $name");
	is($observe->('portable'), $portable, "portable: $name");
	return;
}

# The output of a script, or the SQLSTATE that ended it.  "MEANWHILE sql;" runs
# on another connection, and commits.
sub answer
{
	my ($edition, $script) = @_;
	my $connection = $node->connstr($edition);

	$script =~ s/MEANWHILE\ (.*?);/\n\\! psql -Xqo \/dev\/null -d "$connection" -c "$1"\n/gx;
	my (undef, $stdout, $stderr) = $node->psql($edition, "\\set VERBOSITY sqlstate\n$script");
	return $stderr =~ /ERROR:\s+(\w{5})/x ? $1 : $stdout;
}

sub compare_script
{
	my ($name, $extension, $portable, $script) = @_;
	return compare($name, $extension, $portable, sub { answer($_[0], $script) });
}

# Calls a function while another transaction has run some SQL and is still open.
sub while_open
{
	my ($edition, $sql, $observe) = @_;
	my $session = $node->background_psql($edition);

	$session->query_safe("BEGIN; $sql");
	my $observed = $observe->();
	$session->query_safe('ROLLBACK');
	$session->quit;
	return $observed;
}

sub compare_behind
{
	my ($name, $extension, $portable, $sql, $script) = @_;

	return compare(
		$name, $extension, $portable,
		sub {
			my ($edition) = @_;
			return while_open($edition, $sql, sub { answer($edition, $script) });
		});
}

my $token = q{'00000000-0000-4000-8000-000000000001'};
my $snapshot = 'BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT \gset' . "\n";

# Counters and purge.
is(sqlstate($node, 'portable', 'SELECT stats_reset()'), '55000', 'portable: stats_reset()');
is( answer(
		'portable', q{
		SELECT count(first_time('old', i::text, ttl => '1 us')) FROM generate_series(1, 5) i;
		SELECT preloaded, purge_lag > '0' FROM health}),
	"5\nf|t",
	'portable: health works without a worker');
is( while_open(
		'portable',
		q{SELECT FROM idempotency_keys WHERE scope = 'old' AND key <= '2' FOR UPDATE},
		sub { answer('portable', 'SELECT purge(1), purge(), purge()') }),
	'1|2|0',
	'portable: purge() reaches past locked records');

# Settings.
my $load = q{SELECT derive_key('load', 'the library') \gset} . "\n";
compare_script('a bad setting, unused', '22023', q{}, "$load SET idempotency.default_ttl = soon");
is(answer('portable', q{SET idempotency.default_ttl = soon; SELECT first_time('s', 'bad setting')}),
	'22007', 'portable: a bad setting, used');
compare_script(
	'settings and their units', "00:01:30|48:00:00\n54000", "00:01:30|48:00:00\n54000", qq{$load
	SET idempotency.default_ttl = '2d'; SET idempotency.default_lease = 90; SET idempotency.max_result_size = '1kB';
	SELECT token FROM claim('s', 'settings', NULL) \\gset
	SELECT lease_until - created_at, extract(epoch FROM expires_at - lease_until) * interval '1 s'
	  FROM idempotency_keys WHERE key = 'settings';
	DO \$\$ BEGIN
		PERFORM complete('s', 'settings', $token, body => repeat('x', 1025)::bytea);
	EXCEPTION WHEN OTHERS THEN PERFORM set_config('test.state', SQLSTATE, false);
	END \$\$;
	SHOW test.state});
$node->safe_psql('postgres', 'CREATE ROLE app; ALTER DATABASE portable OWNER TO app');
compare_script('any role raises max_result_size',
	'42501', q{}, "$load SET ROLE app; SET idempotency.max_result_size = '32MB'");
is(answer('portable', q{SET ROLE app; ALTER DATABASE portable SET idempotency.default_ttl = '1h'}),
	'42501', 'portable: only a superuser stores a setting');
compare(
	'log_conflicts', 1, 0,
	sub {
		my $offset = -s $node->logfile;

		answer($_[0], qq{$load SET idempotency.log_conflicts = on; SELECT claim('s', 'settings', NULL, 'other')});
		return 0 + $node->log_contains(qr/reused\ for\ another\ request/x, $offset);
	});

# Isolation.
compare_script(
	'a record created after the snapshot', 'replay', '40001', qq{$snapshot
	MEANWHILE SELECT first_time('s', 'newer');
	SELECT outcome FROM claim('s', 'newer', NULL)});
compare_script('the retry', 'replay', 'replay', qq{$snapshot SELECT outcome FROM claim('s', 'newer', NULL)});
compare_script(
	'a record changed after the snapshot', 'replay', '40001', qq{
	SELECT FROM claim('s', 'changed', NULL, token => $token); $snapshot
	MEANWHILE SELECT complete('s', 'changed', $token);
	SELECT outcome FROM claim('s', 'changed', NULL)});
compare_script(
	'finishing a record created after the snapshot', '40001', '40001', qq{$snapshot
	MEANWHILE SELECT claim('s', 'elsewhere', NULL, token => $token);
	SELECT complete('s', 'elsewhere', $token)});
compare_script('finishing no record', 'ID001', 'ID001', qq{$snapshot SELECT complete('s', 'nowhere', $token)});
compare_script(
	'verify of a newer record', 'replay', 'available', qq{$snapshot
	MEANWHILE SELECT first_time('s', 'verified');
	SELECT outcome FROM verify('s', 'verified', NULL)});
compare(
	'a newer record that is being finished', 'in_progress', 'in_progress',
	sub {
		my ($edition) = @_;
		my $late = $node->background_psql($edition);

		$late->query_safe($snapshot . 'SELECT');
		$node->safe_psql($edition, "SELECT claim('s', 'hidden', NULL, token => $token)");
		my $outcome = while_open($edition, "SELECT complete('s', 'hidden', $token)",
			sub { $late->query_safe(q{SELECT outcome FROM claim('s', 'hidden', NULL)}) });
		$late->quit;
		return $outcome;
	});
compare(
	'neighbouring keys under SERIALIZABLE', 't', '40001',
	sub {
		my ($edition) = @_;
		return answer(
			$edition, q{BEGIN ISOLATION LEVEL SERIALIZABLE;
			SELECT FROM verify('s', 'left', NULL);
			MEANWHILE SET default_transaction_isolation = serializable" -c "SELECT first_time('s', 'right');
			SELECT first_time('s', 'left'); COMMIT});
	});

# A recheck.  The isolation specs "recheck" and "recheck_refused" have real ones.
$node->safe_psql($_, 'CREATE TABLE public.accounts AS SELECT 0 AS balance FROM generate_series(1, 2)') for qw(extension portable);
compare_script(
	'an UPDATE that has one key for two rows', '1', '1', q{
	UPDATE accounts SET balance = 1 WHERE first_time('s', 'two rows');
	SELECT sum(balance) FROM accounts});
compare_script(
	'such a statement, while another transaction commits', '1', '40001', q{
	BEGIN; DECLARE c CURSOR FOR SELECT 1 FROM accounts WHERE first_time('s', 'two rows again') FOR UPDATE;
	MEANWHILE SELECT first_time('s', 'unrelated');
	FETCH ALL c});

# Triggers, and the work of run().
my $trigger = q{BEGIN;
	CREATE FUNCTION public.who() RETURNS trigger LANGUAGE plpgsql
	    AS $$ BEGIN PERFORM set_config('test.who', current_user, false); RETURN NULL; END $$;
	CREATE TRIGGER who AFTER INSERT ON idempotency_keys %s FOR EACH ROW EXECUTE FUNCTION public.who();
	SELECT grant_access('app', 'application') \gset
	SET ROLE app; SELECT first_time('s', 'trigger'), current_setting('test.who') = session_user};
compare_script('a trigger runs as the owner', 't|f', 't|t', sprintf $trigger, q{});
compare_script('a row trigger with a transition table', '55000', 't|t', sprintf $trigger, 'REFERENCING NEW TABLE AS n');
compare_script(
	'the work of run() looks at its own key', '[]', '["processing"]', q{
	CREATE FUNCTION public.peek(jsonb) RETURNS jsonb RETURN to_jsonb(ARRAY(SELECT state FROM inspect('s', 'peek')));
	SELECT result FROM run('s', 'peek', '1', 'peek')});
compare_script(
	'the work of run() has an overload with defaults', '1', '42725', q{
	CREATE FUNCTION public.twin(jsonb) RETURNS jsonb RETURN jsonb '1';
	CREATE FUNCTION public.twin(jsonb, integer DEFAULT 0) RETURNS jsonb RETURN jsonb '2';
	SELECT result FROM run('s', 'twin', '1', 'twin')});

# Plans made for an empty table must not cost a scan for each key.
$node->safe_psql($_, 'TRUNCATE idempotency_keys; VACUUM ANALYZE idempotency_keys') for qw(extension portable);
compare_script(
	'table scans by a batch', 0, 0, q{BEGIN;
	SELECT count(complete('scan', i::text, token))
	  FROM generate_series(1, 20) i, claim('scan', i::text, NULL) \gset
	SELECT seq_scan FROM pg_stat_xact_user_tables WHERE relname = 'idempotency_keys'});

# Locks.
my $batch = q{SELECT count(first_time('batch' || i % 50, i::text)) FROM generate_series(1, 20000) i};
compare_behind('locks kept by a batch', 0, 48, $batch, q{SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'});

$batch = q{SELECT count(first_time('b', i::text)) FROM generate_series(1, 40) i};
compare_behind('a duplicate of the 32nd key', 'in_progress|in_progress', 'in_progress|in_progress', $batch,
	q{SELECT v.outcome, c.outcome FROM verify('b', '32', NULL) v, claim('b', '32', NULL) c});
compare_behind('a duplicate of the 33rd key', 'in_progress|in_progress|t', 'available|in_progress|t', $batch,
	q{SELECT v.outcome, c.outcome, pg_current_xact_id_if_assigned() IS NULL
	    FROM verify('b', '33', NULL) v, claim('b', '33', NULL) c});
compare_behind('a new key beside a batch', 't', 't', $batch, q{SELECT first_time('b', 'new')});
compare_behind('a batch that meets an open claim', 'in_progress', 'in_progress', q{SELECT claim('b', 'open', NULL)},
	qq{BEGIN; $batch \\gset\nSELECT outcome FROM claim('b', 'open', NULL)});
compare_behind('a batch that meets another batch', 'in_progress', 'in_progress', $batch,
	q{BEGIN; SELECT count(first_time('b', 'x' || i)) FROM generate_series(1, 40) i \gset
	SELECT outcome FROM claim('b', '40', NULL)});
compare_script(
	'locks kept by replays', 0, 0, qq{$batch \\gset\nBEGIN; $batch \\gset
	SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()});

# Any role can take an advisory lock.  That delays no call for long, and turns
# away only the claims of the one key that it stands for.
my ($key_lock, $batch_lock) = split /[|]/x, answer('portable', q{SELECT _key_lock('h', 'k'), _batch_lock('h')});
my $claims = q{BEGIN; SELECT outcome FROM claim('h', 'k', NULL);
	SELECT count(*) FROM first_time_batch('h', ARRAY(SELECT generate_series(1, 100)::text))};
compare_behind(q{another role has a key's lock}, "acquired\n100", "in_progress\n100",
	"SET ROLE app; SELECT pg_advisory_xact_lock($key_lock)", $claims);
compare_behind("another role has $_", "acquired\n100", "acquired\n100", "SET ROLE app; SELECT pg_advisory_xact_$_", $claims)
  for "lock_shared($key_lock)", "lock($batch_lock)";

# A standby.
$node->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($node, 'base', has_streaming => 1);
$standby->start;
compare(
	'verify of an uncommitted claim on a standby', 'in_progress', 'available',
	sub {
		my ($edition) = @_;
		return while_open(
			$edition,
			q{SELECT claim('s', 'uncommitted', NULL)},
			sub {
				$node->safe_psql($edition, 'SELECT pg_switch_wal()');
				$node->wait_for_catchup($standby, 'replay', $node->lsn('flush'));
				return $standby->safe_psql($edition, q{SELECT outcome FROM verify('s', 'uncommitted', NULL)});
			});
	});

done_testing();
