# What the tests that compare or move editions share.
package PortableTest;

use strict;
use warnings;

use Exporter qw(import);
use IdempotencyTest qw(install_edition source_path start_node);
use PostgreSQL::Test::Utils qw(slurp_file);

our @EXPORT_OK = qw(doc_block start_both_editions);

# The one code block of a page that holds a given text.
sub doc_block
{
	my ($page, $text) = @_;
	my @blocks = grep { index($_, $text) >= 0 }
	  slurp_file(source_path($page)) =~ /^```\w[^\n]*\n(.*?)^```$/msgx;

	die "$page has no single block with: $text\n" if @blocks != 1;
	return $blocks[0];
}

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

1;
