# A block opened as ```LANGUAGE tested-by=PATH is what that file runs.  Either
#
# - its paragraphs stand in the file, in order, however they are indented; or
# - the file takes it from the page, by a call that spells its arguments out:
#   doc_block('PAGE', 'TEXT') in Perl, test/tools/doc-block PAGE 'TEXT' in any
#   language, or code_in PAGE LANGUAGE in shell.
#
# Every block in a client's language must name such a file.
use strict;
use warnings;

use DocBlocks qw(blocks_in pages source_text);
use List::Util qw(any pairvalues);
use Test::More;

my %needs_a_test = map { $_ => 1 } qw(c java javascript js python py typescript ts);

sub unindented
{
	my ($code) = @_;
	return "\n" . $code =~ s/^\h+|\h+$//gmrx =~ s/\n*\z/\n/rx;
}

sub stands_in
{
	my ($block, $test) = @_;
	my $position = 0;

	for my $paragraph (split /\n\s*\n/x, $block->{code})
	{
		$position = index unindented($test), unindented($paragraph), $position;
		return 0 if $position < 0;
		$position += length(unindented($paragraph)) - 1;
	}
	return 1;
}

sub is_taken_by
{
	my ($page, $block, $test) = @_;
	my @texts = pairvalues $test =~ /doc[-_]block \W+ \Q$page\E ['"]? [,\s]+ (['"]) (.+?) \g1/gx;

	return 1 if any { index($block->{code}, $_) >= 0 } @texts;
	return $test =~ /code_in \s+ \S* \Q$page\E "? \s+ $block->{language}\b/x;
}

sub is_run_by
{
	my ($page, $block, $test) = @_;
	return stands_in($block, $test) || is_taken_by($page, $block, $test);
}

my $sample = { language => 'c', code => "a();\n  b();\n\nc(1);\n" };

ok(is_run_by('x.md', $sample, $_), 'the check accepts: ' . tr/\n/ /r)
  for "{\n\ta();\n\tb();\n\tcheck();\n\tc(1);\n}", q{doc_block('x.md', 'c(1)')},
  q{run(["test/tools/doc-block", "x.md", "b()"])}, 'code_in "$top/x.md" c';
ok(!is_run_by('x.md', $sample, $_), 'the check refuses: ' . tr/\n/ /r)
  for "a();\nb();\nc(2);", "c(1);\na();\nb();", "a();\ncheck();\nb();\nc(1);", "// a();\nb();\nc(1);",
  q{doc_block('x.md', 'c(2)')}, q{doc_block('y.md', 'c(1)')}, 'code_in x.md cpp';

for my $page (pages())
{
	for my $block (blocks_in($page))
	{
		my ($name, $test) = ("$page:$block->{line}", $block->{tested_by});

		if (defined $test)
		{
			ok(is_run_by($page, $block, source_text($test)), "$name is what $test runs");
		}
		elsif ($needs_a_test{ $block->{language} })
		{
			fail("$name says tested-by=PATH");
		}
	}
}

done_testing();
