# Installing into a database that somebody else has prepared.
use strict;
use warnings;

use IdempotencyTest qw(source_path start_node install_edition sqlstate);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

my $node = start_node('main', edition => 'none');
$node->safe_psql('postgres', 'CREATE ROLE mallory; GRANT CREATE ON DATABASE postgres TO mallory');

my %script = (
	extension => 'CREATE EXTENSION pg_idempotency',
	portable => slurp_file(source_path('sql/portable.sql')));

my %unsafe = (
	'owned by another role' => 'SET ROLE mallory; CREATE SCHEMA idempotency',
	'open to another role' => 'CREATE SCHEMA idempotency; GRANT CREATE ON SCHEMA idempotency TO mallory',
	'open to everyone' => 'CREATE SCHEMA idempotency; GRANT CREATE ON SCHEMA idempotency TO PUBLIC',
	'holding an overload' => <<~'SQL');
		SET ROLE mallory;
		CREATE SCHEMA idempotency;
		CREATE FUNCTION idempotency.claim(text, text, text) RETURNS text RETURN 'acquired';
		RESET ROLE;
		ALTER SCHEMA idempotency OWNER TO CURRENT_USER;
		SQL

my $drop = 'DROP SCHEMA idempotency CASCADE';

is(sqlstate($node, 'postgres', "SET ROLE mallory; $script{extension}"), '42501', 'the extension is not trusted');

for my $edition (sort keys %script)
{
	for my $case (sort keys %unsafe)
	{
		$node->safe_psql('postgres', $unsafe{$case});
		is(sqlstate($node, 'postgres', $script{$edition}), '55000', "$edition: a schema $case is refused");

		# As psql does by default, go on after the error.
		$node->psql('postgres', $script{$edition}, on_error_stop => 0);
		is($node->safe_psql('postgres', q{SELECT to_regclass('idempotency.idempotency_keys')}),
			q{}, "$edition: and nothing is installed in it");
		$node->safe_psql('postgres', $drop);
	}

	$node->safe_psql('postgres', 'CREATE SCHEMA idempotency');
	install_edition($node, 'postgres', $edition);
	is($node->safe_psql('postgres', q{SELECT idempotency.first_time('s', 'k')}),
		't', "$edition: one's own empty schema will do");
	$node->safe_psql('postgres', $drop);
}

# Many databases hand every new object to the application.
$node->safe_psql(
	'postgres', <<~'SQL');
	ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO mallory, PUBLIC;
	ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO mallory WITH GRANT OPTION;
	SQL
for my $edition (sort keys %script)
{
	install_edition($node, 'postgres', $edition);
	is( $node->safe_psql(
			'postgres', <<~'SQL'),
			SELECT relname FROM pg_class
			 WHERE relnamespace = 'idempotency'::regnamespace AND relkind IN ('r', 'v')
			   AND has_table_privilege('mallory', oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER')
			UNION
			SELECT proname FROM pg_proc
			 WHERE pronamespace = 'idempotency'::regnamespace AND (proname !~ '^_' OR provolatile <> 'i')
			   AND has_function_privilege('mallory', oid, 'EXECUTE')
			ORDER BY 1
			SQL
		"_parse_json\napi_version\ncanonical_json\nderive_key\nfingerprint\nfingerprint_request\nmax_result_size",
		"$edition: default privileges give nothing away");
	$node->safe_psql('postgres', $drop);
}

done_testing();
