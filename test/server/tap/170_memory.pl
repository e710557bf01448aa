# A backend's memory, as the sum of its contexts, does not grow with its calls.
use strict;
use warnings;

use IdempotencyTest qw(start_node);
use Test::More;

# An ANALYZE at a time of its own choosing would have the caches filled again.
my $node = start_node('memory', conf => "idempotency.purge_interval = 0\nautovacuum = off");

# Two bytes leaked for each call are more than this.
my $tolerance = 64 * 1024;

$node->safe_psql(
	'postgres', q{
	INSERT INTO idempotency.policies VALUES ('op1', '1 h', '1 h');
	CREATE FUNCTION echo(request jsonb) RETURNS jsonb LANGUAGE sql AS 'SELECT request';
	CREATE FUNCTION memory() RETURNS bigint VOLATILE
		RETURN (SELECT sum(used_bytes) FROM pg_backend_memory_contexts);

	-- Ten calls for each key, and some rarer ones for each hundred keys.
	CREATE PROCEDURE make_calls(first integer, last integer) LANGUAGE plpgsql AS $$
	DECLARE
		hash bytea;
		owner uuid;
		op text;
	BEGIN
		FOR i IN first .. last LOOP
			op := 'op' || i % 3;
			hash := idempotency.fingerprint(jsonb_build_object('n', i));
			SELECT token INTO owner FROM idempotency.claim('shop', i::text, hash, op);
			PERFORM idempotency.checkpoint('shop', i::text, owner, '1'),
					idempotency.extend('shop', i::text, owner),
					idempotency.derive_key('shop', i::text),
					idempotency.claim('shop', i::text, hash, op);
			PERFORM idempotency.complete('shop', i::text, owner, '{}', 200, hash);
			PERFORM idempotency.claim('shop', i::text, hash, op),
					idempotency.verify('shop', i::text, NULL),
					idempotency.first_time('queue', i::text, ttl => '1 ms');
			CONTINUE WHEN i % 100 <> 0;

			PERFORM idempotency.run('run', i::text, '1', 'echo'),
					idempotency.first_time_batch('many', ARRAY[i::text, 'old']);
			PERFORM idempotency.claim('doubt', i::text, NULL, lease => '1 us');
			UPDATE idempotency.policies SET ttl = ttl;
			COMMIT;
			SELECT token INTO owner FROM idempotency.recover('doubt', i::text);
			PERFORM idempotency.release('doubt', i::text, owner), idempotency.purge(100);
			BEGIN
				PERFORM idempotency.fail('doubt', i::text, owner);
			EXCEPTION WHEN SQLSTATE 'ID002' THEN
			END;
			COMMIT;
		END LOOP;
	END $$;});

sub is_flat
{
	my ($sql, $name) = @_;
	my ($before, $after) = split /\n/x, $node->safe_psql('postgres', $sql);

	note "$name: from $before to $after bytes";
	return ok($after && $after - $before < $tolerance, $name);
}

is_flat(
	q{
	SELECT memory() \gset
	CALL make_calls(1, 1000);
	SELECT memory();
	CALL make_calls(1001, 101000);
	SELECT memory();}, 'a million calls on one connection');

# Measured from inside the statement, whose own memory is freed when it ends.
sub during_statement
{
	my ($condition) = @_;
	return qq{
		SELECT memory() \\gset
		SELECT memory() FROM (SELECT generate_series(1, 50000) i) keys
		 WHERE CASE WHEN $condition THEN i IN (1000, 50000) END};
}

is_flat(during_statement("idempotency.first_time('batch', i::text)"), 'first_time of 50,000 new keys in one statement');
is_flat(during_statement("NOT idempotency.first_time('batch', i::text)"), 'and of the same keys again');
is_flat(during_statement("(SELECT outcome = 'acquired' FROM idempotency.claim('claims', i::text, NULL))"),
	'50,000 claims in one statement');
is_flat(during_statement("(SELECT outcome = 'acquired' FROM idempotency.run('runs', i::text, '1', 'echo'))"),
	'50,000 runs in one statement');

is( $node->safe_psql(
		'postgres', q{
		BEGIN;
		SELECT count(*) FROM generate_series(1, 50000) i WHERE idempotency.first_time('locks', i::text);
		SELECT count(*) FROM generate_series(1, 100000) i, idempotency.run('run locks', i::text, '1', 'echo')
		 WHERE outcome = 'acquired';
		SELECT count(*) < 20 FROM pg_locks WHERE pid = pg_backend_pid();
		COMMIT;}),
	"50000\n100000\nt",
	'neither first_time nor run keeps a lock for each key');

is( $node->safe_psql(
		'postgres', q{
		SET idempotency.max_result_size = '16MB';
		ALTER TABLE idempotency.idempotency_keys ALTER body SET STORAGE EXTERNAL;
		SELECT count(idempotency.complete('large', 'k', token, body => repeat('x', 16000000)::bytea))
		  FROM idempotency.claim('large', 'k', NULL);
		SET temp_file_limit = 0;
		SELECT outcome, length(body) FROM idempotency.claim('large', 'k', NULL);
		SELECT length((idempotency.verify('large', 'k', NULL)).body);}),
	"1\nreplay|16000000\n16000000",
	'a replay of 16 MB writes no temporary file');

done_testing();
