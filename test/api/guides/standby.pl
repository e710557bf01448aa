# Support works on a standby, as docs/guides/support.md says.
use strict;
use warnings;

use IdempotencyTest qw(sqlstate);
use PortableTest qw(doc_block start_both_editions);
use PostgreSQL::Test::Cluster;
use Test::More;

my $primary = start_both_editions('primary', init => [ allows_streaming => 1 ]);
my $lookup = doc_block('docs/guides/support.md', 'LEFT JOIN idempotency.inspect');

$primary->safe_psql('postgres', 'CREATE ROLE help_desk');
$primary->backup('base');

my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->start;

for my $edition (qw(extension portable))
{
	my $unfinished = $primary->background_psql($edition);

	$unfinished->query_safe("BEGIN; SELECT idempotency.claim('shop', 'pay-4', NULL)");
	$primary->safe_psql($edition, doc_block('docs/guides/support.md', 'request 1'));
	$primary->safe_psql($edition, "SELECT idempotency.grant_access('help_desk', 'support')");
	$primary->wait_for_catchup($standby);

	is( $standby->safe_psql($edition, "SET ROLE help_desk; $lookup SELECT key FROM idempotency.in_doubt"),
		<<~'END' =~ s/\n\z//rx, "$edition: support sees what is committed");
		pay-1|completed|f|201|{"charge": "ch_1"}
		pay-2|failed|f|402|{"error": "account blocked"}
		pay-3|processing|t||
		pay-4||||
		pay-3
		END
	is(sqlstate($standby, $edition, "SELECT idempotency.$_"), '25006', "$edition: a standby refuses $_")
	  for 'recover_next()', "forget('shop', 'absent')", "retain('none', '1 h')", "import_key('shop', 'pay-1', NULL)";
	$unfinished->quit;
}

done_testing();
