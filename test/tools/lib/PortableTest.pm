# What the tests that compare or move editions share.
package PortableTest;

use strict;
use warnings;

use DocBlocks qw(doc_block);
use Exporter qw(import);
use IdempotencyTest qw(install_edition start_node);

our @EXPORT_OK = qw(doc_block start_both_editions);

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
