# Access levels and policies survive a dump.
use strict;
use warnings;

use IdempotencyTest qw(start_node install_edition sqlstate);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('main', edition => 'none');
my $directory = PostgreSQL::Test::Utils::tempdir;
$node->safe_psql('postgres', 'CREATE ROLE app; CREATE ROLE "On Call"; CREATE ROLE former');

my $rights = <<~'SQL';
	SELECT relname, grantee::regrole::text, privilege_type FROM pg_class, aclexplode(relacl)
	 WHERE relnamespace = 'idempotency'::regnamespace AND grantee <> relowner
	UNION ALL
	SELECT proname, grantee::regrole::text, privilege_type
	  FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner)))
	 WHERE pronamespace = 'idempotency'::regnamespace AND grantee <> proowner
	ORDER BY 1, 2, 3
	SQL

for my $edition (qw(extension portable))
{
	my $restored = "${edition}_restored";

	$node->safe_psql('postgres', "CREATE DATABASE $edition; CREATE DATABASE $restored");
	install_edition($node, $edition, $edition);
	$node->safe_psql(
		$edition, <<~'SQL');
		SELECT idempotency.grant_access('app', 'application');
		SELECT idempotency.grant_access('"On Call"', level) FROM unnest('{monitor,operator}'::text[]) level;
		SELECT idempotency.grant_access('former', 'operator'), idempotency.revoke_access('former', 'operator');
		INSERT INTO idempotency.policies VALUES ('pay', '5 h', '2 h');
		SQL

	$node->command_ok([ 'pg_dump', '-Fc', '-f', "$directory/$edition", $edition ], "$edition: dump");
	$node->command_ok([ 'pg_restore', '--exit-on-error', '-d', $restored, "$directory/$edition" ],
		"$edition: restore");

	is($node->safe_psql($restored, $rights), $node->safe_psql($edition, $rights), "$edition: same privileges");
	is( $node->safe_psql($restored, 'SELECT * FROM idempotency.access ORDER BY level'),
		qq{app|application\n"On Call"|monitor\n"On Call"|operator},
		"$edition: same levels");
	is( $node->safe_psql(
			$restored, q{SET ROLE app; SELECT expires_at - created_at FROM idempotency.claim('s', 'k', NULL, 'pay')}),
		'07:00:00',
		"$edition: the application claims under the restored policy");

	$node->safe_psql($restored, q{SELECT idempotency.revoke_access('"On Call"', 'operator')});
	is_deeply(
		[ map { sqlstate($node, $restored, qq{SET ROLE "On Call"; TABLE idempotency.$_}) } qw(health in_doubt) ],
		[qw(00000 42501)],
		"$edition: revoking one restored level leaves the other");
}

done_testing();
