# The purge leaves the records that a foreign key still points at, and only those.
use strict;
use warnings;

use IdempotencyTest qw(start_node wait_until);
use Test::More;
use WorkerTest qw(add_expired count_keys set_settings wait_for_empty);

my $node = start_node('references', conf => 'idempotency.purge_interval = 0');
my $keys = 'idempotency.idempotency_keys';

my %references = (
	deferred => 'DEFERRABLE INITIALLY DEFERRED',
	immediate => q{},
	restricting => 'ON DELETE RESTRICT',
	cascading => 'ON DELETE CASCADE');
add_expired($node, 'postgres', 100);
my $nth = 0;
for my $table (sort keys %references)
{
	$node->safe_psql(
		'postgres', qq{
		CREATE TABLE "$table" (scope text, key text, FOREIGN KEY (scope, key) REFERENCES $keys $references{$table});
		INSERT INTO "$table" SELECT scope, key FROM $keys ORDER BY key OFFSET @{[ $nth++ ]} LIMIT 1;});
}

is($node->safe_psql('postgres', 'BEGIN; SELECT idempotency.purge(); SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK'),
	97, 'purge() passes over the referenced records');

set_settings($node, purge_interval => '1s');
wait_until($node, 'postgres', "SELECT count(*) < 100 OR (SELECT last_error IS NOT NULL FROM idempotency.health) FROM $keys");
is(count_keys($node, 'postgres'), 3, 'so does the worker');
is($node->safe_psql('postgres', 'SELECT last_error, (SELECT count(*) FROM cascading) FROM idempotency.health'),
	'|0', 'with no error, and a cascade is followed');

$node->safe_psql('postgres', 'DELETE FROM "deferred"; DELETE FROM "immediate"; DELETE FROM restricting');
wait_for_empty($node, 'postgres');
is($node->safe_psql('postgres', 'SELECT last_error FROM idempotency.health'), q{}, 'they go once nothing points at them');

done_testing();
