# The portable edition's totals agree with the extension's counters, cost the
# caller nothing that it could notice, and its health tells of the purge.
use strict;
use warnings;

use IdempotencyTest qw(sqlstate wait_until);
use PortableTest qw(start_both_editions);
use Test::More;

my $node = start_both_editions(
	'counters',
	preload => 1,
	conf => "search_path = 'idempotency, public'\nidempotency.purge_interval = 0");
my $token = q{'00000000-0000-4000-8000-000000000001'};

my $calls = <<"SQL";
SELECT claim('s', key, NULL, token => $token) FROM unnest('{done,failed,released,running}'::text[]) key;
SELECT complete('s', 'done', $token), fail('s', 'failed', $token), release('s', 'released', $token);
SELECT claim('s', key, NULL, lease => '1 us', takeover => key = 'lapsed') FROM unnest('{doubt,lapsed}'::text[]) key;
SELECT first_time('s', 'old', ttl => '1 us');
SELECT first_time_batch('s', '{a,b}');
SELECT claim('s', key, NULL) FROM unnest('{done,failed,released,running,doubt,lapsed,old}'::text[]) key;
SELECT claim('s', 'running', NULL, token => $token), claim('s', 'done', NULL, 'other');
SELECT claim('s', key, NULL, wait => '10 ms') FROM unnest('{done,running,doubt,new}'::text[]) key;
SELECT verify('s', 'done', NULL), verify('s', 'running', NULL), recover('s', 'done'), recover('s', 'doubt');
SELECT first_time('s', 'a'), erase('s', 'b');
SELECT claim('s', 'b', NULL);
SELECT http_finish('s', key, token, 'external', 201) FROM http_begin('s', 'http', 'POST', '/');
SELECT http_begin('s', 'http', 'POST', '/', operation => 'pay'), http_begin('s', 'http', 'POST', '/other');
BEGIN; SELECT claim('s', 'undone', NULL); ROLLBACK;
SELECT complete('s', 'lapsed', $token);
SQL
my $totals = 'SELECT concat_ws($$ $$, ' . join(', ',
	map { "sum($_)" } qw(acquired replayed in_progress mismatched in_doubt takeovers completed failed released stale_tokens late_retries))
  . ') FROM stats';
my $expected = '17 5 2 2 2 2 5 1 1 1 1';

is(sqlstate($node, $_, $calls), 'ID001', "$_: the calls run up to the stale token") for qw(extension portable);
is($node->safe_psql('extension', $totals), $expected, 'the extension counts each outcome once');
ok($node->poll_query_until('portable', $totals, $expected), 'and so does the portable edition');

$node->command_ok([ 'pg_dump', '-f', $node->basedir . '/dump', 'portable' ], 'a dump reads every table');
$node->safe_psql('portable', q{VACUUM ANALYZE; SELECT claim('s', 'done', NULL), claim('s', 'done', NULL, 'other')});
ok($node->poll_query_until('portable', $totals, $expected =~ s/\ 5\ 2\ 2/ 6 2 3/rx), 'neither it nor VACUUM disturbs the totals');
like($node->safe_psql('portable', 'SELECT metrics()'), qr/^idempotency_mismatched_total\{.*\}\ 3$/mx, 'metrics() has them');

is( $node->safe_psql(
		'portable', q{
		CREATE SEQUENCE public.mine; SELECT nextval('mine');
		BEGIN;
		SELECT count(*) FROM claim('s', 'done', NULL), claim('s', 'done', NULL, 'other') c, claim('s', 'running', NULL) d;
		SELECT pg_current_xact_id_if_assigned(), lastval();
		SELECT DISTINCT mode FROM pg_locks WHERE relation::regclass::text ~ '_tally'}),
	"1\n1\n|1\nAccessShareLock",
	'a count takes no transaction id, no sequence value and only a reader\'s lock');

my $health = q{SELECT last_purge_at > now() - interval '1 h', purged, last_error IS NOT NULL FROM health};
is($node->safe_psql('portable', $health), '|0|f', 'no purge has run');
$node->safe_psql('portable', q{SELECT first_time('s', n::text, ttl => '1 us') FROM generate_series(1, 3) n; SELECT purge(2); SELECT purge()});
is($node->safe_psql('portable', $health), 't|3|f', 'health has the last purge, and the sum of all');

my $other = $node->background_psql('portable');
$other->query_safe('BEGIN; SELECT purge()');
is($node->safe_psql('portable', q{SET lock_timeout = '1min'; SELECT purge()}), 0, 'a purge does not wait for another');
$other->query_safe('LOCK idempotency_keys');
is(sqlstate($node, 'portable', q{SET lock_timeout = '1ms'; SELECT purge()}), '55P03', 'a purge fails');
$other->query_safe('COMMIT');
$other->quit;
wait_until($node, 'portable', 'SELECT last_error IS NOT NULL FROM health');
$node->safe_psql('portable', 'SELECT purge()');
is($node->safe_psql('portable', $health), 't|3|f', 'health says so until the next one succeeds');

done_testing();
