# When the portable script must do nothing, and what it and the extension say
# when they refuse.
use strict;
use warnings;

use Test::More;
use UpdateTest qw(start_server new_database catalog @EDITIONS %INSTALL_OLD %INSTALL %UPDATE $RELEASE);

my $node = start_server('refusals');
$node->safe_psql('postgres', 'CREATE ROLE stranger');

sub refused
{
	my ($database, $script, $expected, $name) = @_;
	my $before = catalog($node, $database);

	$node->psql($database, "\\set VERBOSITY verbose\n\\set SHOW_CONTEXT never\n$script", stderr => \my $stderr);
	like($stderr, $expected, "$name is refused");
	unlike($stderr, qr/drop|rename/ix, "$name: no advice would lose the keys");
	is_deeply(catalog($node, $database), $before, "$name: nothing changes");
	return;
}

my $current = new_database($node, 'portable', 'current', $INSTALL{portable});
is( $node->safe_psql(
		$current, "REVOKE ALL ON FUNCTION idempotency.api_version FROM PUBLIC;
		SET ROLE stranger; BEGIN READ ONLY; SET LOCAL search_path = mine; $INSTALL{portable}
		SHOW search_path;
		SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"),
	"mine\n0",
	'with nothing to do, the script needs no rights, writes nothing and takes no lock');

for my $newer ("${RELEASE}0", '10.0')
{
	$node->safe_psql($current, "CREATE OR REPLACE FUNCTION idempotency.api_version() RETURNS text RETURN '$newer'");
	refused($current, $INSTALL{portable}, qr/55000:.*\ \Q$newer\E,\ which\ is\ newer/x, "release $newer");
}

my $old = new_database($node, 'portable', 'old', $INSTALL_OLD{portable});
refused($old, "SET ROLE stranger; $UPDATE{portable}", qr/42501:\ only\ role\ portable\ can\ update/x, 'another role');
refused($_, $INSTALL{extension}, qr/55000:.*holds\ the\ portable\ edition/sx, "the extension over $_") for $old, $current;

refused(new_database($node, 'extension', $_->[0], $_->[1]),
	$INSTALL{portable}, qr/55000:.*has\ the\ extension.*ALTER\ EXTENSION/sx, "the script over the $_->[0] extension")
  for [ old => $INSTALL_OLD{extension} ], [ current => $INSTALL{extension} ];

my %unsafe = (
	'already holds objects' => 'CREATE TABLE idempotency.idempotency_keys ()',
	'is owned by role stranger' => 'RESET ROLE; ALTER SCHEMA idempotency OWNER TO stranger',
	'may create objects' => 'GRANT CREATE ON SCHEMA idempotency TO stranger');

for my $edition (@EDITIONS)
{
	for my $problem (sort keys %unsafe)
	{
		refused(
			new_database($node, $edition, $problem =~ tr/ /_/r, "CREATE SCHEMA idempotency; $unsafe{$problem}"),
			"SET ROLE $edition; $INSTALL{$edition}",
			qr/55000:.*\Q$problem\E/sx, "$edition: a schema ($problem)");
	}
}

done_testing();
