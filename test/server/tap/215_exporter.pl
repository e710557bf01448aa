# The manual's files for prometheus-sql-exporter and Prometheus, from a key in
# doubt to a firing alert, in both editions.
use strict;
use warnings;

use HTTP::Tiny;
use IdempotencyTest qw(install_edition source_path start_node);
use IPC::Run;
use JSON::PP qw(decode_json);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils qw(append_to_file slurp_file);
use Test::More;
use Time::HiRes qw(sleep);
use WorkerTest qw(add_expired);

my @editions = qw(extension portable);
my $node = start_node('main', edition => 'none', conf => 'idempotency.purge_interval = 0');
my $directory = PostgreSQL::Test::Utils::tempdir;
my ($exporter, $prometheus) = map { '127.0.0.1:' . PostgreSQL::Test::Cluster::get_free_port() } 1 .. 2;

$node->safe_psql('postgres', 'CREATE ROLE exporter LOGIN');
for my $edition (@editions)
{
	$node->safe_psql('postgres', "CREATE DATABASE $edition");
	install_edition($node, $edition, $edition);
	$node->safe_psql($edition, <<'SQL');
SELECT idempotency.grant_access('exporter', 'monitor');
SELECT idempotency.first_time('s', 'k', NULL, 'POST "/pay"') FROM generate_series(1, 3);
SQL
}

# Copy a file of the manual, changing only its addresses and its patience.
sub adapt
{
	my ($name, %replacements) = @_;
	my $text = slurp_file(source_path("docs/$name"));

	for my $old (keys %replacements)
	{
		$text =~ s/\Q$old\E/$replacements{$old}/gx or die "docs/$name has no \"$old\"\n";
	}
	append_to_file("$directory/$name", $text);
	return;
}

adapt(
	'sql-exporter.yml',
	'interval: 1m' => 'interval: 200ms',
	'postgres://exporter@localhost:5432/shop?sslmode=disable' => join "\n      - ",
	map { "postgres://exporter@/$_?sslmode=disable&host=" . $node->host . '&port=' . $node->port }
	  @editions);
adapt(
	'prometheus.yml',
	'localhost:9237' => $exporter,
	'rule_files:' => "global: {scrape_interval: 500ms, evaluation_interval: 500ms}\nrule_files:");
adapt('alerts.yml', 'for: 15m' => 'for: 1s');

my @programs = map { IPC::Run::start($_, '>&', "$PostgreSQL::Test::Utils::log_path/$_->[0].log") } (
	[ 'prometheus-sql-exporter', "-config.file=$directory/sql-exporter.yml", "-web.listen-address=$exporter" ],
	[
		'prometheus', "--config.file=$directory/prometheus.yml",
		"--storage.tsdb.path=$directory/data", "--web.listen-address=$prometheus"
	]);
END { local $? = $?; $_->kill_kill for @programs }

# What an expression gives, as "database=value ...".
sub ask
{
	my ($expression) = @_;
	my $reply = HTTP::Tiny->new(http_proxy => undef, proxy => undef)
	  ->post_form("http://$prometheus/api/v1/query", { query => $expression });

	return 'no answer' if !$reply->{success};
	return join q{ },
	  sort map { "$_->{metric}{database}=$_->{value}[1]" } @{ decode_json($reply->{content})->{data}{result} };
}

sub becomes
{
	my ($expression, $expected, $name) = @_;
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;

	sleep 0.1 while ask($expression) ne $expected && time < $deadline;
	return is(ask($expression), $expected, $name);
}

sub firing
{
	my ($alert) = @_;
	return qq{max by (database) (ALERTS{alertstate="firing", alertname="Idempotency$alert"})};
}

my $both = 'extension=1 portable=1';
becomes('idempotency_keys_in_doubt', 'extension=0 portable=0', 'both editions are scraped');
becomes('idempotency_table_size_bytes > bool 0', $both, 'with their size');
becomes(q{idempotency_replayed_total{operation='POST "/pay"', col=""}},
	'extension=2', 'and the extension with its counters, named as in metrics()');
becomes('max by (database) (sql_exporter_last_scrape_failed)', 'extension=0 portable=0', 'no query fails');
is(ask('ALERTS'), q{}, 'and no alert is raised');

for my $edition (@editions)
{
	$node->safe_psql($edition, q{SELECT idempotency.claim('s', 'silent', NULL, lease => '1 ms')});
	add_expired($node, $edition, 1, age => '2 hours');
}
becomes(firing('KeysInDoubt'), $both, 'an alert fires for a key in doubt');
becomes(firing('PurgeLagging'), $both, 'and one for a purge that lags');

$node->safe_psql($_, <<'SQL') for @editions;
SELECT idempotency.release('s', 'silent', token) FROM idempotency.recover('s', 'silent')
SQL
becomes(firing('KeysInDoubt'), q{}, 'settling the key ends its alert');

$node->stop;
becomes(firing('ExporterFailing'), $both, 'a server that cannot be read is an alert too');

done_testing();
