# The worker's rights and settings are its own, whatever a database asks for.
use strict;
use warnings;

use IdempotencyTest qw(start_node);
use Test::More;
use WorkerTest qw(add_expired wait_for_empty);

my $node = start_node(
	'main',
	init => [ allows_streaming => 1 ],
	conf => 'idempotency.purge_interval = 0');

# The trigger reports what it runs as, then leaves a setting for the next batch.
$node->safe_psql('postgres', <<'SQL');
CREATE ROLE keeper;
ALTER TABLE idempotency.idempotency_keys OWNER TO keeper;
CREATE TABLE seen (who text, path text, isolation text, lock_timeout text, restricted boolean);
GRANT INSERT ON seen TO keeper;
CREATE FUNCTION report() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    restricted boolean := false;
BEGIN
    BEGIN
        RESET SESSION AUTHORIZATION;
    EXCEPTION WHEN insufficient_privilege THEN
        restricted := SQLERRM LIKE '%security-restricted operation';
    END;
    INSERT INTO public.seen
    VALUES (current_user, current_setting('search_path'), current_setting('transaction_isolation'),
            current_setting('lock_timeout'), restricted);
    SET search_path = public;
    RETURN NULL;
END $$;
CREATE TRIGGER report AFTER DELETE ON idempotency.idempotency_keys
    FOR EACH ROW EXECUTE FUNCTION report();
SQL
add_expired($node, 'postgres', 3);

# No standby will ever answer, so a commit that waited for one would hang.
$node->safe_psql('postgres', <<'SQL');
ALTER DATABASE postgres SET idempotency.purge_batch_size = 1;
ALTER DATABASE postgres SET search_path = public, pg_catalog;
ALTER DATABASE postgres SET default_transaction_isolation = serializable;
ALTER DATABASE postgres SET default_transaction_read_only = on;
ALTER DATABASE postgres SET lock_timeout = '1h';
SQL
$node->append_conf('postgresql.conf', <<'CONF');
synchronous_standby_names = 'absent'
idempotency.purge_interval = 100ms
CONF
$node->restart;

wait_for_empty($node, 'postgres');
is( $node->safe_psql(
		'postgres', 'SELECT *, count(*) FROM seen GROUP BY 1, 2, 3, 4, 5'),
	'keeper|pg_catalog, pg_temp|read committed|2s|t|3',
	'every batch runs as the table owner, restricted, with forced settings');

$node->stop;
done_testing();
