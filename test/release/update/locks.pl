# An update waits for readers of its views, and for another update, without
# deadlock and without holding up claims.
use strict;
use warnings;

use IdempotencyTest qw(sqlstate);
use Test::More;
use UpdateTest qw(start_server new_database catalog start_waiting finish @EDITIONS %INSTALL_OLD %INSTALL %UPDATE $RELEASE);

my $node = start_server('locks');
my $version = 'SELECT idempotency.api_version();';

for my $edition (@EDITIONS)
{
	my $database = new_database($node, $edition, 'read', $INSTALL_OLD{$edition});
	my $reader = $node->background_psql($database);

	for my $views ([qw(in_doubt health)], [qw(access in_doubt)])
	{
		my ($first, $second) = @{$views};

		$reader->query_safe("BEGIN; TABLE idempotency.$first");
		my $update = start_waiting($node, $database, "BEGIN; $UPDATE{$edition} $version SHOW lock_timeout; ROLLBACK");

		is($node->safe_psql($database, "SELECT idempotency.first_time('s', '$first')"),
			't', "$edition: claims go on while the update waits for $first");
		is($reader->query_safe("SELECT count(*) >= 0 FROM idempotency.$second; COMMIT"),
			't', "$edition: whose reader goes on to $second");
		is(finish($update), "$RELEASE\n0", "$edition: and then it ends, with lock_timeout as it was");
	}

	$reader->query_safe('BEGIN; TABLE idempotency.in_doubt');
	is(sqlstate($node, $database, "SET lock_timeout = '20ms'; $UPDATE{$edition}"), '55P03', "$edition: it heeds lock_timeout");
	$reader->quit;
}

# The second run has taken its snapshot, and looked, before the first commits.
my $fresh = catalog($node, new_database($node, 'portable', 'fresh', $INSTALL{portable}));
my $races = 0;

for my $start ([ install => q{} ], [ update => $INSTALL_OLD{portable} ])
{
	for my $isolation ('READ COMMITTED', 'SERIALIZABLE')
	{
		my $name = "two runs $start->[0] at once, $isolation";
		my $database = new_database($node, 'portable', 'race' . ++$races, $start->[1]);
		my $run = "SET ROLE portable; BEGIN ISOLATION LEVEL $isolation; $UPDATE{portable}";
		my $gate = $node->background_psql($database);

		$gate->query_safe('SELECT pg_advisory_lock(1)');
		my $first = start_waiting($node, $database, "$run SELECT pg_advisory_lock(1); COMMIT; $version");
		my $second = start_waiting($node, $database, "$run COMMIT; $version");
		$gate->quit;

		is_deeply([ finish($first), finish($second) ], [ $RELEASE, $RELEASE ], "$name: both succeed");
		is_deeply(catalog($node, $database), $fresh, "$name: the catalog is a fresh one");
	}
}

done_testing();
