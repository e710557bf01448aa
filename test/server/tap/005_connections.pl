# One effect for each key, when connections drop and when they race.
use strict;
use warnings;

use IPC::Run;
use IdempotencyTest qw(start_node install_edition wait_until);
use PostgreSQL::Test::Utils qw(append_to_file);
use Test::More;

my $clients = 32;
my $node = start_node('main', edition => 'none', conf => "max_connections = 50\nshared_buffers = 16MB");

# Run a script, and kill the client while the server is idle in the given state.
sub drop_connection_after
{
	my ($database, $script, $state) = @_;
	my $input = "$script\nSET application_name = doomed;\n";
	my $session = q{FROM pg_stat_activity WHERE application_name = 'doomed'};
	my $psql = IPC::Run::start([ 'psql', '-Xq', '-o', '/dev/null', '-d', $node->connstr($database) ], '<', \$input);

	$psql->pump_nb while length $input;
	wait_until($node, $database, "SELECT state = '$state' $session");
	$psql->signal('KILL');
	$psql->finish;
	wait_until($node, $database, "SELECT count(*) = 0 $session");
	return;
}

# Start together, and pay.  Consecutive requests share a key, so all
# connections meet on a few.  Returns the errors that they saw.
sub race
{
	my ($database, $level) = @_;
	my $start = <<~"SQL";
		SET default_transaction_isolation = '$level';
		DO \$\$ BEGIN
		    PERFORM nextval('arrivals');
		    WHILE (SELECT last_value FROM arrivals) % $clients <> 0 LOOP
		        PERFORM pg_sleep(0.05);
		    END LOOP;
		END \$\$;
		SQL
	my $request = "SELECT pay('$level', (n / 16)::text, n % 2 * interval '20 ms') FROM nextval('requests') n;\n";
	my $script = $node->basedir . "/$database $level.sql";
	my @psql = (qw(psql -Xq -v VERBOSITY=sqlstate -o /dev/null -f), $script, $node->connstr($database));
	my @errors = (q{}) x $clients;

	append_to_file($script, $start . $request x 30);
	$_->finish for map { IPC::Run::start(\@psql, '2>', \$_) } @errors;
	return map { split /\n/x } @errors;
}

for my $edition (qw(extension portable))
{
	$node->safe_psql('postgres', "CREATE DATABASE $edition");
	install_edition($node, $edition, $edition);
	$node->safe_psql(
		$edition, <<~'SQL');
		CREATE TABLE charges (scope text, key text, id serial);
		CREATE TABLE answers (scope text, key text, outcome text, status integer);
		CREATE SEQUENCE requests;
		CREATE SEQUENCE arrivals;

		-- One first attempt in three finds the card reader busy, and lets go.
		CREATE FUNCTION pay(scope text, key text, wait interval = NULL) RETURNS text LANGUAGE plpgsql AS $$
		DECLARE
		    c idempotency.claim_result;
		BEGIN
		    SELECT * INTO STRICT c FROM idempotency.claim(scope, key, NULL, wait => wait);
		    IF c.outcome = 'acquired' AND c.attempt = 1 AND key ~ '[147]$' THEN
		        PERFORM idempotency.release(scope, key, c.token);
		        RETURN 'released';
		    ELSIF c.outcome = 'acquired' THEN
		        INSERT INTO charges VALUES (scope, key) RETURNING id INTO c.status;
		        PERFORM pg_sleep(0.001), idempotency.complete(scope, key, c.token, status => c.status);
		    END IF;
		    INSERT INTO answers VALUES (scope, key, c.outcome, c.status);
		    RETURN c.outcome;
		END $$;
		SQL

	drop_connection_after($edition, q{BEGIN; SELECT pay('drop', 'before');}, 'idle in transaction');
	drop_connection_after($edition, q{BEGIN; SELECT pay('drop', 'after'); COMMIT;}, 'idle');
	is( $node->safe_psql($edition, q{SELECT pay('drop', 'before'), pay('drop', 'after'); SELECT count(*) FROM charges}),
		"acquired|replay\n2",
		"$edition: a retry runs after a drop before COMMIT, and replays after a drop behind it");

	for my $level ('read committed', 'repeatable read', 'serializable')
	{
		my @errors = race($edition, $level);

		@errors = grep { !/40001/x } @errors if $level ne 'read committed';
		is("@errors", q{}, "$edition, $level: $clients connections race without an error");

		is( $node->safe_psql(
				$edition, <<~"SQL"),
				SELECT count(*) > 10, count(*) = count(DISTINCT key) FROM charges WHERE scope = '$level';
				SELECT bool_or(outcome = 'in_progress'), bool_and(outcome = 'in_progress' OR status IS NOT DISTINCT FROM id)
				  FROM answers LEFT JOIN charges USING (scope, key) WHERE scope = '$level';
				SQL
			"t|t\nt|t",
			"$edition, $level: each key is charged once, and every answer names that charge");
	}
}

done_testing();
