# Runs the ```sql blocks of each page, in order, in one psql session on a fresh
# database that has the extension, and some pages again on the portable edition.
# A ```text block directly after one must be its output.  A block opened as
# ```sql tested-by=PATH is left to that test: see tested_by.pl.
use strict;
use warnings;

use DocBlocks qw(blocks_in pages);
use IdempotencyTest qw(source_path start_node);
use IPC::Run;
use Test::More;

my $separator = '--- end of example ---';

# Editors strip the blanks that psql leaves at the ends of lines and tables.
sub trimmed
{
	my ($output) = @_;
	return $output =~ s/[ ]+$//gmrx =~ s/\s+\z//rx;
}

# Pages may create roles and change the server's settings, so each has its own.
sub run_examples
{
	my ($page, $edition, @examples) = @_;
	my $node = start_node(
		"$page $edition" =~ s/\W/_/grx,
		edition => $edition,
		init => [ extra => [ '--encoding=UTF8', '--no-locale' ] ]);
	my $script = join q{}, map { "$_->{code}\\echo '$separator'\n" } @examples;

	# The page that tells how to install starts from nothing.
	$node->safe_psql('postgres', 'DROP EXTENSION pg_idempotency')
	  if $script =~ /^CREATE [ ] EXTENSION [ ] pg_idempotency/mx;

	IPC::Run::run([ qw(psql -X -v ON_ERROR_STOP=1 -d), $node->connstr('postgres') ],
		'<', \$script, '>&', \my $output);
	$node->stop;
	$node->clean_node;
	return split /^\Q$separator\E\n/mx, $output, -1;
}

sub check_page
{
	my ($page, $edition) = @_;
	my @examples = grep { $_->{language} eq 'sql' && !defined $_->{tested_by} } blocks_in($page);

	return if !@examples;

	# An example that failed has no separator after its output.
	my @outputs = run_examples($page, $edition, @examples);
	for my $example (@examples)
	{
		my $output = shift @outputs;
		my $name = "$page:$example->{line} ($edition)";

		return diag($output) if !ok(scalar @outputs, "$name runs");
		is(trimmed($output), trimmed($example->{shown}), "$name prints what is shown")
		  if defined $example->{shown};
	}
	return;
}

chdir source_path(q{.}) or die "cannot enter the source tree: $!\n";
check_page($_, 'extension') for pages();
check_page($_, 'portable') for grep { m{/guides/|recipes|sql-reference}x } pages();

done_testing();
