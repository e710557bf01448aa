# Runs the ```sql blocks of each page, in order, in one psql session on a fresh
# database that has the extension.  A ```text block directly after one must be
# its output.  A block opened as ```sql tested-by=PATH is left to that test.
use strict;
use warnings;

use IdempotencyTest qw(source_path start_node);
use IPC::Run;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

my $separator = '--- end of example ---';

# A page's SQL blocks: line, attributes, sql, and the output shown, if any.
sub examples_in
{
	my ($page) = @_;
	my $text = slurp_file(source_path($page));
	my $rest_of_block = qr/ (.*?) ^[ ]*```$ /msx;
	my @examples;

	while ($text =~ / ^([ ]*)```sql ([^\n]*) \n $rest_of_block (?: \s* ^[ ]*```text \n $rest_of_block )? /gmsx)
	{
		my ($start, $indent, %example) = ($-[0], $1, attributes => $2, sql => $3, shown => $4);

		s/^$indent//gmx for grep { defined } @example{qw(sql shown)};
		$example{line} = 1 + substr($text, 0, $start) =~ tr/\n//;
		push @examples, \%example;
	}
	return @examples;
}

# Editors strip the blanks that psql leaves at the ends of lines and tables.
sub trimmed
{
	my ($output) = @_;
	return $output =~ s/[ ]+$//gmrx =~ s/\s+\z//rx;
}

# Pages may create roles and change the server's settings, so each has its own.
sub run_examples
{
	my ($page, @examples) = @_;
	my $node = start_node($page =~ s/\W/_/grx, init => [ extra => [ '--encoding=UTF8', '--no-locale' ] ]);
	my $script = join q{}, map { "$_->{sql}\\echo '$separator'\n" } @examples;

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
	my ($page) = @_;
	my @examples;

	for my $example (examples_in($page))
	{
		if ($example->{attributes} =~ /tested-by=(\S+)/x)
		{
			my $test = $1;
			ok(-e source_path($test), "$page:$example->{line} is tested by $test");
			next;
		}
		push @examples, $example;
	}
	return if !@examples;

	# An example that failed has no separator after its output.
	my @outputs = run_examples($page, @examples);
	for my $example (@examples)
	{
		my $output = shift @outputs;
		my $name = "$page:$example->{line}";

		return diag($output) if !ok(scalar @outputs, "$name runs");
		is(trimmed($output), trimmed($example->{shown}), "$name prints what is shown")
		  if defined $example->{shown};
	}
	return;
}

chdir source_path(q{.}) or die "cannot enter the source tree: $!\n";
check_page($_) for glob '*.md docs/*.md';

done_testing();
