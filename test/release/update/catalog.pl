# An updated database has the catalog of a fresh one, whoever updates it.
use strict;
use warnings;

use Test::More;
use UpdateTest qw(start_server new_database catalog @EDITIONS %INSTALL_OLD %INSTALL %UPDATE $FROM $RELEASE);

my $node = start_server('catalog');
$node->safe_psql('postgres', 'CREATE ROLE deployer IN ROLE portable; CREATE ROLE admin SUPERUSER; CREATE ROLE app');

my $generous = 'ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO app WITH GRANT OPTION;
	ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO app, PUBLIC;';
my %updaters = (extension => [qw(extension admin)], portable => [qw(portable deployer admin)]);

my $odd_settings = q{SET standard_conforming_strings = off; SET escape_string_warning = off; SET array_nulls = off;
	SET IntervalStyle = sql_standard; SET quote_all_identifiers = on; SET transform_null_equals = on;};

# All that a caller depends on: a line for each name of a function, type, table
# or view.  The columns of _levels are the levels, and only the planner called
# _claim_support.
my $signatures = q{
	SELECT proname, string_agg(pg_get_function_arguments(oid) || pg_get_function_result(oid), ' or ')
	  FROM pg_proc WHERE pronamespace = 'idempotency'::regnamespace AND proname <> '_claim_support' GROUP BY proname;
	SELECT relname, array_agg((attname, atttypid::regtype) ORDER BY attnum)
	  FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
	 WHERE relnamespace = 'idempotency'::regnamespace AND relname <> '_levels' GROUP BY relname};

# A query chooses how to call each function as it starts, and reads the body only
# at the call.  Left out are what the release no longer calls, and _worker_status,
# which is behind a view that an update locks.
my $manners = q{
	SELECT proname, lanname, prosecdef FROM pg_proc p JOIN pg_language l ON l.oid = prolang
	 WHERE pronamespace = 'idempotency'::regnamespace AND proname NOT IN ('_claim_support', '_worker_status')};
my $still_called = q{ AND obj_description(p.oid, 'pg_proc') NOT LIKE 'internal: for calls of %'};

for my $edition (@EDITIONS)
{
	my $fresh = new_database($node, $edition, 'fresh', $INSTALL{$edition});
	my $expected = catalog($node, $fresh);

	is($node->safe_psql($fresh, 'SET ROLE app; SELECT idempotency.api_version()'), $RELEASE, "$edition: api_version");

	for my $role (@{ $updaters{$edition} })
	{
		my $database = new_database($node, $edition, "by_$role", $INSTALL_OLD{$edition});

		$node->safe_psql($database, "SET ROLE $role; $generous $UPDATE{$edition}");
		is_deeply(catalog($node, $database), $expected, "$edition: updated by $role, it equals a fresh one");
	}

	my $odd = new_database($node, $edition, 'odd', $INSTALL_OLD{$edition});
	$node->safe_psql($odd, "SET ROLE $edition; $odd_settings $UPDATE{$edition} $UPDATE{$edition}");
	is_deeply(catalog($node, $odd), $expected, "$edition: and so it does under a session's odd settings");

	# A call that is running as an update commits goes on to call the older
	# release's internal functions.
	my $old = new_database($node, $edition, 'old', $INSTALL_OLD{$edition});
	my %now = map { $_ => 1 } split /\n/x, $node->safe_psql($fresh, "$signatures; $manners");
	is_deeply([ grep { !$now{$_} } split /\n/x, $node->safe_psql($old, $signatures) ],
		[], "$edition: every name of $FROM, internal ones too, keeps its one signature");
	is_deeply([ grep { !$now{$_} } split /\n/x, $node->safe_psql($old, $manners . $still_called) ],
		[], "$edition: and each function keeps its language, and whose rights it runs with");

	my $before = catalog($node, $old);
	$node->safe_psql($old, "SET ROLE $edition; BEGIN; $UPDATE{$edition} ROLLBACK");
	is_deeply(catalog($node, $old), $before, "$edition: an update rolls back with its transaction");

	my %names = map { /^(?:function|type)\|idempotency\."?([a-z]\w*)/x ? ($1 => 1) : () } @{$expected};
	delete @names{ map { /^\w+\|idempotency\."?(\w+)/x } @{$before} };
	cmp_ok(scalar keys %names, '>', 0, "$edition: there are new names");
	for my $name (sort keys %names)
	{
		$node->psql($old, "BEGIN; CREATE FUNCTION idempotency.$name(text, text) RETURNS boolean RETURN true; $UPDATE{$edition}",
			stderr => \my $stderr);
		like($stderr, qr/needs\ the\ name\ idempotency\.$name,/x, "$edition: a user's own $name is not replaced");
	}
}

done_testing();
