# The work of purge() does not depend on the number of scopes, and a series of
# calls reads each record a bounded number of times while a snapshot keeps them.
use strict;
use warnings;

use PortableTest qw(start_both_editions);
use Test::More;

my $node = start_both_editions('series', conf => 'autovacuum = off');
my $records = 5000;

sub fill
{
	my ($edition) = @_;

	return $node->safe_psql($edition, <<"SQL");
INSERT INTO idempotency.idempotency_keys
       (scope, key, operation, state, token, attempt, takeover, erased, created_at, purge_after, lease_until, expires_at)
SELECT n, 'k', '', 'completed', gen_random_uuid(), 1, false, false, at, at, at, at
  FROM generate_series(1, $records) n, date_trunc('second', now() - interval '1 day' + n * interval '1 s') at
SQL
}

# What a purge of 100 deletes, and how many scans and index entries it takes.
my $batch = <<'SQL';
SELECT sum(pg_stat_get_xact_numscans(indexrelid)), sum(pg_stat_get_xact_tuples_returned(indexrelid))
  FROM pg_index WHERE indrelid = 'idempotency.idempotency_keys'::regclass;
SQL
$batch = "BEGIN; $batch SELECT idempotency.purge(100); $batch COMMIT;";

for my $edition (qw(extension portable))
{
	fill($edition);
	my ($reader, $locker) = map { $node->background_psql($edition) } 1 .. 2;

	$reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
	$locker->query_safe(q{BEGIN; SELECT FROM idempotency.idempotency_keys WHERE scope = '1' FOR UPDATE});

	my $purger = $node->background_psql($edition);
	my ($purged, $scans, $entries) = (0, 0, 0);
	for my $call (1 .. $records / 100 + 1)
	{
		my @numbers = split /\D+/x, $purger->query_safe($batch);

		$purged += $numbers[2];
		$scans += $numbers[3] - $numbers[0];
		$entries += $numbers[4] - $numbers[1];
		$locker->query_safe('COMMIT') if $call == 1;
	}
	$_->quit for $reader, $locker, $purger;

	is($purged, $records, "$edition: every record goes, also one that was locked at first");
	cmp_ok($scans, '<', $records / 10, "$edition: there is no scan for each scope");
	cmp_ok($entries, '<', 5 * $records, "$edition: nor one from the start for each batch");
}

done_testing();
