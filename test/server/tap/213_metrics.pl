# metrics() and docs/alerts.yml, as promtool judges them.
use strict;
use warnings;

use IdempotencyTest qw(source_path start_node);
use IPC::Run qw(run);
use PostgreSQL::Test::Utils qw(command_ok slurp_file);
use Test::More;
use WorkerTest qw(add_expired);

# Backslashes, quotes and line ends that try to end a label or add a sample.
my @operations = (
	q{}, 'POST /pay', 'back\\slash\\', 'literal\\n', '",le="1',
	"x\"} 1\nidempotency_forged 1\n# ", "carriage\rreturn", '%s %1$s', "caf\xc3\xa9",
	'overflow', 'a' x 255);

my $node = start_node(
	'main',
	init => [ extra => [ '--encoding=UTF8', '--no-locale' ] ],
	conf => "idempotency.purge_interval = 0\n"
	  . 'idempotency.stats_max_operations = ' . @operations);

# The samples of a database by name and labels, once promtool accepts them.
sub scrape
{
	my ($database, $when) = @_;
	my ($text, $complaints);

	run([ 'psql', '-XAt', '-d', $node->connstr($database), '-c', 'SELECT idempotency.metrics()' ],
		'>', \$text) or die "metrics() failed\n";
	ok(run([qw(promtool check metrics)], '<', \$text, '>&', \$complaints),
		"promtool accepts the output $when")
	  or diag $complaints;

	my @lines = grep { /^[^\#]/x } split /\n/x, $text;
	my %samples = map { /^idempotency_(.*)\ (\S+)$/x } @lines;
	is(scalar keys %samples, scalar @lines, 'and no series comes twice');
	return \%samples;
}

my $here = 'database="postgres"';
my $samples = scrape('postgres', 'of a new installation');
is($samples->{"preloaded{$here}"}, 1, 'it is preloaded');

for my $operation (@operations, 'past the cap')
{
	my $hex = unpack 'H*', $operation;
	$node->safe_psql('postgres', <<"SQL");
SELECT idempotency.first_time('s', md5('$hex'), NULL, convert_from('\\x$hex', 'UTF8'))
  FROM generate_series(1, 3)
SQL
}
$node->safe_psql('postgres', <<'SQL');
UPDATE idempotency.idempotency_keys
   SET created_at = created_at - interval '2 hours', lease_until = lease_until - interval '2 hours';
SELECT idempotency.first_time(scope, key, NULL, operation)
  FROM idempotency.idempotency_keys WHERE operation = 'POST /pay';
SQL
add_expired($node, 'postgres', 3, state => 'processing');
add_expired($node, 'postgres', 10);
$node->safe_psql('postgres', 'SELECT idempotency.purge(4)');

$samples = scrape('postgres', 'with hostile operations');
my @labels = map { /^acquired_total\{\Q$here\E,operation="((?:[^"\\]|\\.)*)"\}$/x } keys %{$samples};
is_deeply([ sort map { s/\\(.)/$1 eq 'n' ? "\n" : $1/gerx } @labels ],
	[ sort @operations ], 'each of which reads back as it was given');
ok(!(grep { /^forged/x } keys %{$samples}), 'and adds no sample');

my $pay = qq{$here,operation="POST /pay"};
my %expected = (
	"acquired_total{$pay}" => 1,
	"completed_total{$pay}" => 1,
	"replayed_total{$pay}" => 3,
	"mismatched_total{$pay}" => 0,
	"finish_seconds_count{$pay}" => 1,
	qq{replay_age_seconds_bucket{$pay,le="3600"}} => 2,
	qq{replay_age_seconds_bucket{$pay,le="21600"}} => 3,
	qq{replay_age_seconds_bucket{$pay,le="+Inf"}} => 3,
	"replay_age_seconds_count{$pay}" => 3,
	qq{replayed_total{$here,overflow="true"}} => 2,
	"keys_in_doubt{$here}" => 3,
	"purged_total{$here}" => 4,
	"purge_failing{$here}" => 0);
is_deeply({ %{$samples}{ keys %expected } }, \%expected, 'the values are right');
cmp_ok($samples->{"purge_lag_seconds{$here}"}, '>=', 3600, 'times are in seconds');

my %exported = map { /^(\w+)/x ? ($1 => 1) : () } keys %{$samples};
my %alerted = map { $_ => 1 }
  slurp_file(source_path('docs/alerts.yml')) =~ /\bidempotency_(\w+)/gx;
is_deeply([ grep { $exported{$_} } sort keys %alerted ],
	[ sort keys %alerted ], 'the alert rules use only metrics that exist');
command_ok([ qw(promtool check rules), source_path('docs/alerts.yml') ],
	'they are well formed');
command_ok([ qw(promtool test rules), source_path('test/server/tap/alerts_test.yml') ],
	'and fire when they should');

$node->append_conf('postgresql.conf', q{shared_preload_libraries = ''});
$node->restart;
$node->safe_psql('postgres', 'CREATE DATABASE "a""b\\" TEMPLATE postgres');
$samples = scrape('a"b\\', 'without preloading');
is_deeply([ map { $samples->{ $_ . '{database="a\\"b\\\\"}' } } qw(preloaded keys_in_doubt) ],
	[ 0, 3 ], 'which has the gauges, under an escaped database name');

$node->stop;
done_testing();
