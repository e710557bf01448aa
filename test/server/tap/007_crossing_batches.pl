# Consumers get the same messages in different orders.  No two batches wait for
# each other, and each message is handled once.
use strict;
use warnings;

use IdempotencyTest qw(start_node install_edition);
use Test::More;

my $node = start_node('crossing', edition => 'none');

for my $edition (qw(extension portable))
{
	$node->safe_psql('postgres', "CREATE DATABASE $edition");
	install_edition($node, $edition, $edition);
	$node->safe_psql($edition, 'CREATE TABLE handled (key text)');

	$node->pgbench(
		"--no-vacuum --client=4 --transactions=40 --define=round=0 --random-seed=1 $edition",
		0,
		[qr{processed:\ 160/160}x],
		[qr/\A(?!.*error)/xsi],
		"$edition: batches in opposite orders all finish",
		{
			"007_$edition" => <<~'SQL'
				\set round :round + 1
				\set direction 1 - 2 * (:client_id % 2)
				INSERT INTO handled SELECT key FROM idempotency.first_time_batch('queue',
				    ARRAY(SELECT concat(:round, '-', n) FROM generate_series(1, 100) n ORDER BY n * :direction), wait => '1 min');
				SQL
		});
	is($node->safe_psql($edition, 'SELECT count(*), count(DISTINCT key) FROM handled'),
		'4000|4000', "$edition: each message is handled once");
}

done_testing();
