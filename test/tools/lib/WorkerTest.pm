# What the tests of the purge worker need: backlogs, and ways to watch it.
package WorkerTest;

use strict;
use warnings;

use Exporter qw(import);
use IdempotencyTest qw(install_edition wait_until);

our @EXPORT_OK = qw(
  add_expired add_slow_backlog count_keys create_database set_settings
  launcher_pid wait_for_empty wait_for_round wait_for_worker);

# Create a database with the extension in it.
sub create_database
{
	my ($node, $database) = @_;

	$node->safe_psql('postgres', "CREATE DATABASE $database");
	install_edition($node, $database, 'extension');
	return;
}

# Change settings, named without their prefix, and reload.
sub set_settings
{
	my ($node, %settings) = @_;

	$node->append_conf('postgresql.conf', "idempotency.$_ = '$settings{$_}'")
	  for sort keys %settings;
	$node->reload;
	return;
}

# Add records whose expires_at has passed.  Options: state, takeover, and age
# (how long ago, one hour by default).  The state is also their scope.
sub add_expired
{
	my ($node, $database, $rows, %options) = @_;
	my $state = $options{state} // 'completed';
	my $takeover = $options{takeover} ? 'true' : 'false';
	my $age = $options{age} // '1 hour';

	$node->safe_psql($database, <<"SQL");
INSERT INTO idempotency.idempotency_keys
       (created_at, purge_after, lease_until, expires_at, token, attempt,
        takeover, erased, scope, key, state, operation)
SELECT expiry - interval '1 day', expiry, expiry - interval '1 day', expiry, batch, 1,
       $takeover, false, '$state', batch || '-' || n, '$state', ''
  FROM (SELECT now() - interval '$age' AS expiry, gen_random_uuid() AS batch) _,
       generate_series(1, $rows) n
SQL
	return;
}

# Give a database a backlog that outlasts any test and costs little CPU time.
sub add_slow_backlog
{
	my ($node, $database) = @_;

	$node->safe_psql($database, <<"SQL");
ALTER DATABASE $database SET idempotency.purge_batch_size = 1;
CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_sleep(0.05); RETURN OLD; END';
CREATE TRIGGER dawdle BEFORE DELETE ON idempotency.idempotency_keys
    FOR EACH ROW EXECUTE FUNCTION dawdle();
SQL

	# A worker that has connected already would take a batch of the old size.
	my $altered = $node->safe_psql('postgres', 'SELECT now()');
	wait_until($node, 'postgres', <<"SQL");
SELECT count(*) = 0 FROM pg_stat_activity
 WHERE backend_type = 'pg_idempotency worker' AND backend_start < '$altered'
   AND wait_event IS DISTINCT FROM 'PgSleep'
SQL
	add_expired($node, $database, 10_000);
	return;
}

# How many records a database holds, expired or not.
sub count_keys
{
	my ($node, $database) = @_;

	return $node->safe_psql($database,
		'SELECT count(*) FROM idempotency.idempotency_keys');
}

# Wait until a database holds no records.
sub wait_for_empty
{
	my ($node, $database) = @_;

	wait_until($node, $database,
		'SELECT NOT EXISTS (SELECT FROM idempotency.idempotency_keys)');
	return;
}

# Wait until a whole round has passed: three visits to the database
# "postgres", which must hold no other records, enclose one.
sub wait_for_round
{
	my ($node) = @_;

	for (1 .. 3)
	{
		add_expired($node, 'postgres', 1);
		wait_for_empty($node, 'postgres');
	}
	return;
}

# Wait for a process that meets a condition, and return its pid.
sub wait_for_process
{
	my ($node, $condition) = @_;
	my $from = "FROM pg_stat_activity WHERE $condition";
	my $pid;

	while (!$pid)
	{
		wait_until($node, 'postgres', "SELECT count(*) > 0 $from");
		$pid = $node->safe_psql('postgres', "SELECT min(pid) $from");
	}
	return $pid;
}

# The pid of the launcher, once there is one.
sub launcher_pid
{
	my ($node) = @_;

	return wait_for_process($node, "backend_type = 'pg_idempotency launcher'");
}

# The pid of the worker, once it is at work on a database's slow backlog.
sub wait_for_worker
{
	my ($node, $database) = @_;

	return wait_for_process($node,
			"backend_type = 'pg_idempotency worker' "
		  . "AND datname = '$database' AND wait_event = 'PgSleep'");
}

1;
