# A Citus cluster on loopback, set up by the commands of docs/citus.md.
package CitusTest;

use strict;
use warnings;

use Exporter qw(import);
use IdempotencyTest qw(source_path start_node);
use PortableTest qw(doc_block);
use PostgreSQL::Test::Utils qw(run_command slurp_file);

our @EXPORT_OK = qw(citus_is_installed start_citus start_cluster run_as set_up_keys);

sub citus_is_installed
{
	my ($sharedir) = run_command([qw(pg_config --sharedir)]);
	return -e "$sharedir/extension/citus.control";
}

# A server that has Citus, and is in no cluster yet.
sub start_citus
{
	my ($name, $conf) = @_;
	my $node = start_node($name, edition => 'none', preload => 0, conf => <<'CONF' . ($conf // q{}));
shared_preload_libraries = citus
listen_addresses = '127.0.0.1'
wal_level = logical
max_wal_senders = 10
citus.local_hostname = '127.0.0.1'
citus.enable_statistics_collection = off
citus.shard_count = 4
CONF

	$node->safe_psql('postgres', 'CREATE EXTENSION citus');
	return $node;
}

# Returns the coordinator, and then two workers.
sub start_cluster
{
	my ($conf) = @_;
	my @nodes = map { start_citus($_, $conf) } qw(coordinator worker1 worker2);

	$nodes[0]->safe_psql('postgres',
		sprintf q{SELECT citus_set_coordinator_host('127.0.0.1', %d);
		SELECT citus_add_node('127.0.0.1', port) FROM unnest(ARRAY[%d, %d]) port},
		map { $_->port } @nodes);
	return @nodes;
}

# Runs a script as a role, and returns what it prints.
sub run_as
{
	my ($node, $role, $sql) = @_;
	return $node->safe_psql('postgres', "SET ROLE $role; SET client_min_messages = error; $sql");
}

# Follows the page as the role "owner", who is no superuser, for the role "app".
# Given an old release, it installs that, and leaves out the calls it lacks.
sub set_up_keys
{
	my ($coordinator, $release) = @_;
	my $script = $release ? "sql/released/portable--$release.sql" : 'sql/portable.sql';
	my $invokers = doc_block('docs/citus.md', 'SECURITY INVOKER');

	$invokers =~ s/\ name\ \\gexec/ name WHERE to_regproc('idempotency.' || name) IS NOT NULL \\gexec/x if $release;
	$coordinator->safe_psql(
		'postgres', 'CREATE ROLE owner LOGIN; CREATE ROLE app LOGIN;
		GRANT CREATE ON DATABASE postgres TO owner; GRANT CREATE ON SCHEMA public TO owner');
	run_as($coordinator, 'owner', $_)
	  for doc_block('docs/citus.md', 'CREATE TABLE'), slurp_file(source_path($script)),
	  doc_block('docs/citus.md', 'colocate_with'), $invokers, doc_block('docs/citus.md', 'grant_access');
	return;
}

1;
