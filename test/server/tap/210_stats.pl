# What each counter in the view "stats" counts, and what ttl_report makes of it.
use strict;
use warnings;

use IdempotencyTest qw(sqlstate start_node);
use Test::More;

my $node = start_node('main', conf => 'idempotency.purge_interval = 0');

sub sql
{
	my ($script) = @_;
	return $node->safe_psql('postgres', $script);
}

# The counters of an operation that are not zero.
sub counters
{
	my ($operation) = @_;

	return sql(<<"SQL");
SELECT string_agg(key || '=' || value, ' ' ORDER BY key COLLATE "C")
  FROM idempotency.stats s, jsonb_each(to_jsonb(s))
 WHERE operation = '$operation' AND jsonb_typeof(value) = 'number' AND value <> '0'
SQL
}

# Move all of a key's times into the past.
sub age
{
	my ($key, $by) = @_;
	my $shifts = join ', ',
	  map { "$_ = $_ - interval '$by'" }
	  qw(created_at purge_after lease_until expires_at);

	return "UPDATE idempotency.idempotency_keys SET $shifts WHERE key = '$key';";
}

# In these scripts, OP is the case's name: both its key and its operation.
my $claim = q{SELECT idempotency.claim('s', 'OP', NULL, 'OP');};
my $own = q{SELECT token FROM idempotency.claim('s', 'OP', NULL, 'OP') \gset} . "\n";
my $first_time = q{SELECT idempotency.first_time('s', 'OP', NULL, 'OP', wait => '0');};
my $other_request = q{SELECT idempotency.claim('s', 'OP', sha256('x'), 'OP');};
my $lapse = age('OP', '1 hour');
my %call = map { $_ => "SELECT idempotency.$_('s', 'OP', :'token');" }
  qw(complete fail release extend);

for my $case (
	[ claim => $claim, 'acquired=1' ],
	[ rollback => "BEGIN; $own $call{complete} ROLLBACK;", 'acquired=1 completed=1' ],
	[ replay => "$own $call{complete} $claim $claim", 'acquired=1 completed=1 replayed=2' ],
	[ fail => "$own $call{fail} $claim", 'acquired=1 failed=1 replayed=1' ],
	[ release => "$own $call{release} $claim", 'acquired=2 released=1' ],
	[ heartbeat => "$own $call{extend}", 'acquired=1' ],
	[ running => "$claim $claim", 'acquired=1 in_progress=1' ],
	[
		waiting => "$claim SELECT idempotency.claim('s', 'OP', NULL, 'OP', wait => '100 ms');",
		'acquired=1 in_progress=1'
	],
	[ mismatch => "$claim $other_request", 'acquired=1 mismatched=1' ],
	[ doubt => "$claim $lapse $claim", 'acquired=1 in_doubt=1' ],
	[
		takeover => "SELECT idempotency.claim('s', 'OP', NULL, 'OP', takeover => true); $lapse $claim",
		'acquired=2 takeovers=1'
	],
	[
		stale => "$claim SELECT idempotency.complete('s', 'OP', gen_random_uuid());",
		'acquired=1 stale_tokens=1', 'ID001'
	],
	[ repeat => "$own $call{complete} $call{complete}", 'acquired=1 completed=1', 'ID005' ],
	[
		late => "$own $call{complete}" . age('OP', '2 days') . $claim,
		'acquired=2 completed=1 late_retries=1'
	],
	[ consumer => "$first_time $first_time", 'acquired=1 completed=1 replayed=1' ],
	[ unfinished => "$claim $first_time", 'acquired=1 in_progress=1', 'ID003' ],
	[ conflict => "$other_request $first_time", 'acquired=1 mismatched=1', 'ID004' ],
	[ verify => "$claim SELECT idempotency.verify('s', 'OP', NULL, 'OP');", 'acquired=1' ])
{
	my ($name, $script, $expected, $error) = @{$case};
	my $state = sqlstate($node, 'postgres', $script =~ s/'OP'/'$name'/grx);

	is("$state " . counters($name), ($error // '00000') . " $expected", "$name: $expected");
}

# Each time is known to within the few minutes that a test may take.
for my $hours (1, 3)
{
	sql(<<"SQL");
SELECT token FROM idempotency.claim('s', 'slow$hours', NULL, 'slow') \\gset
@{[ age("slow$hours", "$hours hours") ]}
SELECT idempotency.complete('s', 'slow$hours', :'token');
SQL
}
is( sql(<<'SQL'), '02:00:00|03:00:00', 'mean and longest time to finish');
SELECT date_trunc('hour', mean_finish_time), date_trunc('hour', max_finish_time)
  FROM idempotency.stats WHERE operation = 'slow'
SQL

for my $age ('11 minutes', '2 hours', '3 hours', '7 hours', '2 days', '8 days')
{
	my $call = "SELECT idempotency.first_time('s', '$age', NULL, 'aged', '30 days');";
	sql($call . age($age, $age) . $call);
}
is( sql(<<'SQL'), '{0,0,0,0,1,2,1,1,1}|8 days', 'replays are counted by age');
SELECT replay_age_histogram, date_trunc('hour', justify_hours(max_replay_age))
  FROM idempotency.stats WHERE operation = 'aged'
SQL

sql(q{INSERT INTO idempotency.policies VALUES ('replay', '7 days'), ('unused', NULL)});
is( sql(<<'SQL'), <<'ROWS' =~ s/\n$//rx, 'ttl_report sets the ttl beside late retries');
SELECT operation, extract(epoch FROM ttl)::int / 86400,
       floor(extract(epoch FROM coalesce(oldest_replay, '0')) / 86400), replayed, late_retries
  FROM idempotency.ttl_report WHERE operation IN ('aged', 'late', 'replay', 'unused') ORDER BY 1
SQL
aged|30|8|6|0
late|1|0|0|1
replay|7|0|2|0
unused|1|0|0|0
ROWS

$node->stop;
done_testing();
