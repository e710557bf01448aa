# What the tests that compare or move editions share.
package PortableTest;

use strict;
use warnings;

use DocBlocks qw(doc_block);
use Exporter qw(import);
use IdempotencyTest qw(install_edition source_path start_node);
use PostgreSQL::Test::Utils qw(slurp_file);

our @EXPORT_OK = qw(create_database doc_block start_both_editions);

# A server with the databases "extension" and "portable".  The library is not
# preloaded, so that the portable edition runs as on a server without it.
sub start_both_editions
{
	my ($name, %options) = @_;
	my $node = start_node(
		$name,
		edition => 'none',
		preload => 0,
		init => [ extra => [ '--encoding=UTF8', '--no-locale' ] ],
		%options);

	for my $edition (qw(extension portable))
	{
		$node->safe_psql('postgres', "CREATE DATABASE $edition");
		install_edition($node, $edition, $edition);
	}
	return $node;
}

# Creates a database with an edition, or with the portable edition of 1.1 for
# "released", and returns its name.
sub create_database
{
	my ($node, $edition, $encoding) = @_;
	my $database = lc "${edition}_$encoding";

	$node->safe_psql('postgres', "CREATE DATABASE $database ENCODING $encoding TEMPLATE template0");
	if ($edition eq 'released')
	{
		$node->safe_psql($database, slurp_file(source_path('sql/released/portable--1.1.sql')));
	}
	else
	{
		install_edition($node, $database, $edition);
	}
	return $database;
}

1;
