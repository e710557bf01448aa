# The optional index of docs/guides/reconciler.md spares every reader of the
# keys in doubt its scan of the table.
use strict;
use warnings;

use PortableTest qw(doc_block start_both_editions);
use Test::More;

my $node = start_both_editions('index', conf => "autovacuum = off\nfsync = off");

# Each query counts 3 keys.
my %READERS = (
	in_doubt => 'SELECT count(*) FROM idempotency.in_doubt',
	health => 'SELECT in_doubt FROM idempotency.health WHERE oldest_in_doubt < now()',
	metrics => q{SELECT substring(idempotency.metrics() FROM 'idempotency_keys_in_doubt\{.*?\} (\d)')},
	recover_next => 'SELECT count(*) FROM idempotency.recover_next(max_keys => 5)',
	'recover_next of one operation' => q{SELECT count(*) FROM idempotency.recover_next('pay', 5)},);

# What a query answers, and how many rows of the table it reads, by any plan.
sub answer_and_rows
{
	my ($edition, $query) = @_;

	return split /\n/x, $node->safe_psql(
		$edition, qq{
		BEGIN;
		$query;
		SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'idempotency_keys';
		ROLLBACK});
}

for my $edition (qw(extension portable))
{
	$node->safe_psql(
		$edition, q{
		SELECT count(idempotency.import_key('shop', n::text, NULL, 'pay',
		                                    state => CASE WHEN n % 1000 = 0 THEN 'in_doubt' ELSE 'completed' END))
		  FROM generate_series(1, 3000) n;
		ANALYZE idempotency.idempotency_keys});

	for my $indexed (0, 1)
	{
		$node->safe_psql($edition, doc_block('docs/guides/reconciler.md', 'CREATE INDEX')) if $indexed;
		for my $reader (sort keys %READERS)
		{
			my ($answer, $rows) = answer_and_rows($edition, $READERS{$reader});
			my $name = "$edition, " . ($indexed ? 'with' : 'without') . " the index: $reader";

			is($answer, 3, "$name finds the keys");
			ok($indexed ? $rows < 100 : $rows >= 3000, "$name reads $rows rows");
		}
	}

	is( $node->safe_psql(
			$edition, q{
			SELECT count(idempotency.complete(scope, key, token)) FROM idempotency.recover_next();
			SELECT pg_sleep(0.01) FROM idempotency.claim('shop', 'new', NULL, lease => '1 ms') \gset
			SELECT string_agg(key, ' ' ORDER BY key) FROM idempotency.in_doubt}),
		"1\n2000 3000 new",
		"$edition: claims and finishes keep the index right");
}

done_testing();
