# The grammar of the Idempotency-Key header, in both editions.
use strict;
use warnings;

use DocBlocks qw(source_text);
use Encode qw(encode);
use JSON::PP qw(decode_json);
use PortableTest qw(start_both_editions);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

my $node = start_both_editions('keys');

# A header, and its key or "!" and the problem's code.
my @cases = map { [ map { s/%([0-9A-F]{2})/chr hex $1/gerx } split /\t/x, $_, -1 ] }
  grep { !/^(?:\#|$)/x } split /\n/x, source_text('test/clients/http/keys.tsv');

push @cases, [ 'k' x 255, 'k' x 255 ], [ 'k' x 256, '!key_too_long' ], [ q{"} . '\\\\' x 255 . q{"}, '\\' x 255 ],
  [ q{"} . '\\"' x 256 . q{"}, '!key_too_long' ], [ 'k' x 1_000_000, '!key_too_long' ],
  [ '"k"' . ';a="b"' x 100_000, 'k' ], [ '"k"' . ';a=1' x 100_000 . q{;}, '!key_malformed' ],
  [ "k\n", 'k' ], [ "a\nb", '!key_not_ascii' ], [ "k\x7f", '!key_not_ascii' ];

# The published cases for a Structured Field string, where they are at hand.
if ($ENV{TEST_VECTORS})
{
	push @cases, map { [ $_->{raw}[0], $_->{must_fail} ? undef : $_->{expected}[0] ] }
	  grep { @{ $_->{raw} } == 1 && $_->{raw}[0] =~ /\A"/x && ($_->{must_fail} || $_->{expected}[0] =~ /\A.{1,255}\z/x) }
	  @{ decode_json(slurp_file("$ENV{TEST_VECTORS}/structured-fields/string.json")) };
}

# Text cannot hold a NUL, so a middleware sends DEL in its place.
my $script = join q{}, map {
	sprintf "SELECT coalesce('=' || key, '!' || outcome) FROM idempotency.http_begin('s', convert_from('\\x%s', 'UTF8'), 'POST', '/');\n",
	  unpack 'H*', encode('UTF-8', $_->[0] =~ tr/\0/\x7f/r)
} @cases;

for my $edition (qw(extension portable))
{
	my @answers = split /\n/x, $node->safe_psql($edition, "$script SELECT 'end'");

	for my $case (@cases)
	{
		my ($header, $expected) = @{$case};
		my $name = "$edition: " . substr($header, 0, 40) =~ s/[^ -~]/./grx;

		if (defined $expected) { is(shift(@answers) =~ s/\A=//rx, $expected, $name) }
		else                   { like(shift @answers, qr/\A!key_/x, $name) }
	}
}

done_testing();
