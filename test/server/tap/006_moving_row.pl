# The extension finds a key while its row moves from version to version.  One
# scan with a dirty snapshot would not, in a gap too narrow for an isolation spec.
use strict;
use warnings;

use IPC::Run;
use IdempotencyTest qw(start_node wait_until);
use Test::More;

my $node = start_node('main', conf => 'synchronous_commit = off');

$node->safe_psql(
	'postgres', <<~'SQL');
	-- With this index, no update of the lease is HOT.
	CREATE INDEX ON idempotency.idempotency_keys (lease_until);
	CREATE TABLE owner AS SELECT token FROM idempotency.claim('s', 'k', NULL, lease => '1 day');
	CREATE SEQUENCE finished MINVALUE 0;

	CREATE PROCEDURE watch() LANGUAGE plpgsql AS $$
	BEGIN
	    WHILE (SELECT last_value FROM finished) = 0 LOOP
	        ASSERT (SELECT outcome FROM idempotency.verify('s', 'k', NULL)) = 'in_progress';
	        ASSERT (SELECT outcome FROM idempotency.claim('s', 'k', NULL)) = 'in_progress';
	        COMMIT;
	    END LOOP;
	END $$;

	CREATE PROCEDURE move() LANGUAGE plpgsql AS $$
	BEGIN
	    FOR i IN 1..5000 LOOP
	        PERFORM idempotency.extend('s', 'k', token, '1 day') FROM owner;
	        COMMIT;
	    END LOOP;
	END $$;
	SQL

my @psql = (qw(psql -Xq -c), 'CALL watch()', $node->connstr('postgres'));
my @errors = (q{}) x 2;
my @watchers = map { IPC::Run::start(\@psql, '2>', \$_) } @errors;

wait_until($node, 'postgres', q{SELECT count(*) = 2 FROM pg_stat_activity WHERE query = 'CALL watch()'});
$node->safe_psql('postgres', q{CALL move(); SELECT setval('finished', 1)});
$_->finish for @watchers;
is($_, q{}, 'a duplicate always finds the running owner') for @errors;

# An old snapshot keeps every dead version's index entry in the way.
my $reader = $node->background_psql('postgres');
$reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
is( $node->safe_psql(
		'postgres', <<~'SQL'),
		DO $$ BEGIN
		    FOR i IN 1..300 LOOP
		        ASSERT idempotency.first_time('s', 'gone') AND idempotency.forget('s', 'gone');
		        COMMIT;
		    END LOOP;
		END $$;
		SELECT outcome FROM idempotency.claim('s', 'gone', NULL);
		SQL
	'acquired',
	'a key is free behind hundreds of dead versions');
$reader->quit;

done_testing();
