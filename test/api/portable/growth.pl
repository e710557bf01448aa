# Costs that must grow no faster than the job, at one size and at ten times that.
# They are counted in index entries and temporary files, never in time.
use strict;
use warnings;

use IdempotencyTest qw(start_node);
use Test::More;

my $node = start_node(
	'growth',
	edition => 'portable',
	preload => 0,
	conf => "search_path = 'idempotency, public'\nautovacuum = off\nlog_temp_files = 0");

sub sql
{
	my ($sql) = @_;
	return $node->safe_psql('postgres', $sql);
}

sql('CREATE FUNCTION public.echo(request jsonb) RETURNS jsonb RETURN request');

# How many entries of the keys table's indexes a query reads.
sub entries_read
{
	my ($query, $before) = @_;
	my $count = q{SELECT sum(pg_stat_get_xact_tuples_returned(indexrelid)) AS n FROM pg_index
	               WHERE indrelid = 'idempotency_keys'::regclass};

	$before //= q{};
	return sql("$before; BEGIN; $count \\gset\n$query \\gset\nSELECT n - :n FROM ($count) c; COMMIT");
}

# With one key in each of many scopes, the user's index looks as good as the
# primary key.  It is made after the calls have been planned without it.
my $round = q{SELECT count(complete('%1$s', i::text, c.token)) AS completed,
                     count(first_time('%1$s', 'f' || i)) AS consumed,
                     count((SELECT fail('%1$s', 'x' || i, token) FROM claim('%1$s', 'x' || i, NULL, wait => '1 s'))) AS failed,
                     count((SELECT outcome FROM claim('%1$s', i::text, sha256('')))) AS refused,
                     count((SELECT outcome FROM run('%1$s', 'r' || i, '1', 'echo'))) AS ran
                FROM generate_series(1, %2$d) i, claim('%1$s', i::text, NULL) c};
sql(q{SELECT count(first_time('scope ' || i, lpad('k', 200))) FROM generate_series(1, 3000) i});
for my $keys (30, 300)
{
	my $before = sprintf($round, "warm $keys", 10) . q{ \gset
		CREATE INDEX by_subject ON idempotency_keys (scope, subject); ANALYZE idempotency_keys};

	cmp_ok(entries_read(sprintf($round, "hot $keys", $keys), $before),
		'<', 20 * $keys, "$keys rounds of calls in one scope, beside an index on (scope, subject)");
	sql(q{DROP INDEX by_subject; DELETE FROM idempotency_keys WHERE scope !~ '^scope'});
}

for my $locked (300, 3000)
{
	sql(qq{TRUNCATE idempotency_keys;
		SELECT count(first_time('old', i::text, ttl => '1 us')) FROM generate_series(1, $locked + 20) i;
		UPDATE idempotency_keys SET purge_after = 'epoch' WHERE key::integer <= $locked; VACUUM ANALYZE idempotency_keys});
	my $holder = $node->background_psql('postgres');

	$holder->query_safe(q{BEGIN; SELECT FROM idempotency_keys WHERE purge_after = 'epoch' FOR UPDATE});
	cmp_ok(entries_read('SELECT purge(5)', 'SET enable_seqscan = off'),
		'<', 12 * $locked, "purge(5) behind $locked locked records");
	is(sql('SELECT count(*) FROM idempotency_keys'), $locked + 15, 'deletes five');
	$holder->quit;
}

is( sql(q{BEGIN; SELECT count(*) FROM generate_series(1, 1000) i, run('many', i::text, '1', 'echo');
		SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'}),
	"1000\n33", 'the locks of run() do not grow with its calls');

# Hashes do not compress.
sql(q{SELECT complete('s', 'large', token, body => (SELECT string_agg(sha256(int4send(i)), '') FROM generate_series(1, 8000) i))
	    FROM claim('s', 'large', fingerprint('1'))});
my $offset = -s $node->logfile;
is( sql(q{SET work_mem = '64kB';
		SELECT length(body) FROM claim('s', 'large', fingerprint('1'));
		SELECT length(body), current_setting('work_mem') FROM run('s', 'large', '1', 'echo')}),
	"256000\n256000|64kB", 'a replay that is larger than work_mem');
ok(!$node->log_contains(qr/temporary\ file/x, $offset), 'writes no temporary file');

done_testing();
