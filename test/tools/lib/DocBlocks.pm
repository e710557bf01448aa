# The code blocks of the manual's pages.
package DocBlocks;

use strict;
use warnings;

use Exporter qw(import);
use File::Basename qw(dirname);
use File::Spec;

our @EXPORT_OK = qw(pages blocks_in doc_block source_text);

my $top = File::Spec->rel2abs(dirname(__FILE__) . '/../../..');

# Every page, named from the top of the source tree.
sub pages
{
	return map { File::Spec->abs2rel($_, $top) } glob qq{"$top/{*,docs/*,docs/*/*,client/*/README}.md"};
}

# The bytes of a file in the source tree.
sub source_text
{
	my ($path) = @_;

	open my $file, '<', "$top/$path" or die "cannot read $path: $!\n";
	my $text = do { local $/ = undef; <$file> };
	close $file;
	return $text;
}

# A page's blocks: line, language, tested_by and code.  A ```text block directly
# after one is what that prints, and becomes its "shown".
sub blocks_in
{
	my ($page) = @_;
	my $text = source_text($page);
	my $rest_of_block = qr/ (.*?) ^[ ]*```$ /msx;
	my @blocks;

	while ($text =~ / ^([ ]*)```(\w*) ([^\n]*) \n $rest_of_block (?: \s* ^[ ]*```text \n $rest_of_block )? /gmsx)
	{
		my ($start, $indent, $attributes, %block) = ($-[0], $1, $3, language => $2, code => $4, shown => $5);

		s/^$indent//gmx for grep { defined } @block{qw(code shown)};
		($block{tested_by}) = $attributes =~ /tested-by=(\S+)/x;
		$block{line} = 1 + substr($text, 0, $start) =~ tr/\n//;
		push @blocks, \%block;
	}
	return @blocks;
}

# The code of the one block of a page that holds a given text.
sub doc_block
{
	my ($page, $text) = @_;
	my @code = grep { index($_, $text) >= 0 } map { $_->{code} } blocks_in($page);

	die "$page has no single block with: $text\n" if @code != 1;
	return $code[0];
}

1;
