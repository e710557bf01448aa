# What every TAP test needs: a server with the product installed.
package IdempotencyTest;

use strict;
use warnings;

use Cwd qw(abs_path);
use Exporter qw(import);
use File::Basename qw(dirname);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils qw(slurp_file);

our @EXPORT_OK = qw(source_path start_node install_edition sqlstate wait_until);

my $top = abs_path(dirname(__FILE__) . '/../../..');

# The absolute path of a file in the source tree.
sub source_path
{
	my ($relative) = @_;
	return "$top/$relative";
}

# Install 'extension' or 'portable' in a database; 'none' installs nothing.
sub install_edition
{
	my ($node, $database, $edition) = @_;

	return if $edition eq 'none';
	$node->safe_psql($database,
		$edition eq 'portable'
		? slurp_file(source_path('sql/portable.sql'))
		: 'CREATE EXTENSION pg_idempotency');
	return;
}

# Start a server.  Options: edition (for the database "postgres"), preload
# (true unless the edition is portable), conf (lines for postgresql.conf) and
# init (arguments for PostgreSQL::Test::Cluster's init).
sub start_node
{
	my ($name, %options) = @_;
	my $edition = $options{edition} // 'extension';
	my $node = PostgreSQL::Test::Cluster->new($name);

	$node->init(@{ $options{init} // [] });
	$node->append_conf('postgresql.conf', 'log_statement = none');
	$node->append_conf('postgresql.conf',
		"shared_preload_libraries = 'pg_idempotency'")
	  if $options{preload} // $edition ne 'portable';
	$node->append_conf('postgresql.conf', $options{conf} // q{});
	$node->start;
	install_edition($node, 'postgres', $edition);
	return $node;
}

# The SQLSTATE with which a script fails, or 00000.
sub sqlstate
{
	my ($node, $database, $sql, @psql_options) = @_;
	my (undef, undef, $stderr) =
	  $node->psql($database, "\\set VERBOSITY sqlstate\n$sql", @psql_options);

	return $stderr =~ /(?:ERROR|FATAL):\s+(\w{5})/x ? $1 : '00000';
}

# Wait until a query answers true, or die.
sub wait_until
{
	my ($node, $database, $query) = @_;

	$node->poll_query_until($database, $query)
	  or die "timed out waiting for: $query\n";
	return;
}

1;
