# A record in every state, for tests that carry the table to another place.
package EveryState;

use strict;
use warnings;

use Exporter qw(import);

our @EXPORT_OK = qw(add_every_state every_outcome stored_rows $OUTCOMES $TOKEN);

# The token of every record.
our $TOKEN = '00000000-0000-4000-8000-000000000001';

# What every_outcome() gives wherever the records have arrived intact.
our $OUTCOMES = join "\n",
  'completed|replay|1|201|{"id": 7}|t',
  'erased|erased|1|||',
  'expired|available|1|||',
  'failed|replay|1|402||',
  'in_doubt|in_doubt|1|||',
  'lapsed|available|2|||',
  'released|available|2|||',
  'running|in_progress|1|||';

# Too large to stay in the row, and with every byte value.
my $body = q{(SELECT string_agg(sha256(int4send(i)), '' ORDER BY i) FROM generate_series(1, 2000) i)};
my $keys = q{unnest('{completed,erased,expired,failed,in_doubt,lapsed,released,running}'::text[]) key};

sub add_every_state
{
	my ($node, $database) = @_;

	$node->safe_psql(
		$database, qq{
		INSERT INTO idempotency.policies VALUES ('pay', '3 days', '1 day');
		SELECT idempotency.claim('states', key, sha256('request'), 'pay', token => '$TOKEN',
				subject => 'ann', takeover => key = 'lapsed',
				ttl => CASE WHEN key = 'expired' THEN interval '1 us' END,
				lease => CASE WHEN key IN ('in_doubt', 'lapsed') THEN interval '1 us' END)
		  FROM $keys;
		SELECT idempotency.checkpoint('states', key, '$TOKEN', '{"step": 2}') FROM $keys;
		SELECT idempotency.complete('states', key, '$TOKEN', '{"id": 7}', 201, $body)
		  FROM unnest('{completed,erased,expired}'::text[]) key;
		SELECT idempotency.fail('states', 'failed', '$TOKEN', status => 402);
		SELECT idempotency.release('states', 'released', '$TOKEN');
		SELECT idempotency.erase('states', 'erased');});
	return;
}

sub every_outcome
{
	my ($node, $database) = @_;

	return $node->safe_psql(
		$database, qq{
		SELECT key, outcome, attempt, status, result, body = $body
		  FROM $keys, idempotency.verify('states', key, sha256('request'), 'pay') ORDER BY key});
}

# A digest of each row of both tables.
sub stored_rows
{
	my ($node, $database) = @_;

	return $node->safe_psql(
		$database, q{
		SELECT key, md5(k::text) FROM idempotency.idempotency_keys k ORDER BY scope, key;
		SELECT * FROM idempotency.policies ORDER BY operation});
}

1;
