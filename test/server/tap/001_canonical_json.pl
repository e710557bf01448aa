# canonical_json against each rule of RFC 8785, against random documents whose
# canonical form is known by construction, and against the RFC's published
# vectors, where they are at hand.
use strict;
use warnings;

use Digest::SHA qw(sha256_hex);
use Encode qw(decode encode);
use File::Basename qw(basename);
use IdempotencyTest qw(start_node install_edition);
use List::Util qw(shuffle);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

my $seed = $ENV{SEED} // 8785;
srand $seed;

my %short_escape = ("\b" => 'b', "\t" => 't', "\n" => 'n', "\f" => 'f', "\r" => 'r', q{"} => q{"}, q{\\} => q{\\});

# Few characters, so that names share prefixes, from each side of every
# boundary in UTF-8, UTF-16 and JSON's escapes.
my @alphabet = (
	(sort keys %short_escape),
	map { chr } 0x01, 0x1f, 0x20, 0x2f, 0x31, 0x41, 0x61, 0x7f, 0x80, 0x7ff, 0x800,
	0xd7ff, 0xe000, 0xfffd, 0x10000, 0x1f600, 0x10fffd);

sub pick
{
	my (@choices) = @_;
	return $choices[ rand @choices ];
}

sub utf16_escape
{
	my ($character) = @_;
	return join q{}, map { sprintf pick('\u%04x', '\u%04X'), $_ } unpack 'n*', encode('UTF-16BE', $character);
}

sub canonical_character
{
	my ($character) = @_;
	return "\\$short_escape{$character}" if $short_escape{$character};
	return ord $character < 0x20 ? sprintf('\u%04x', ord $character) : $character;
}

sub random_text
{
	return join q{}, map { pick(@alphabet) } 1 .. rand 4;
}

# Each of the following returns a pair: some spelling, and the canonical one.

sub string_pair
{
	my ($text) = @_;
	my @characters = split //x, $text;

	return [
		join(q{}, q{"}, map({ pick(canonical_character($_), utf16_escape($_)) } @characters), q{"}),
		join(q{}, q{"}, map({ canonical_character($_) } @characters), q{"})
	];
}

# ECMAScript's Number::toString, for 0.DIGITS times ten to the POINT.
sub ecmascript_number
{
	my ($digits, $point) = @_;
	my $count = length $digits;

	return sprintf '%se%+d', $digits =~ s/^(.)(?=.)/$1./rx, $point - 1 if $point > 21 || $point <= -6;
	return '0.' . '0' x -$point . $digits if $point <= 0;
	return $digits . '0' x ($point - $count) if $point >= $count;
	return substr($digits, 0, $point) . q{.} . substr $digits, $point;
}

sub number_pair
{
	my $sign = pick(q{}, q{-});
	my $digits = join(q{}, 1 + int rand 9, map { pick(0, int rand 10) } 1 .. rand 25) =~ s/0+$//rx;
	my $point = int(rand 40) - 12;
	my $padded = $digits . '0' x rand 6;

	return [
		$sign . pick("0.${padded}e$point", $padded . 'E' . ($point - length $padded)),
		$sign . ecmascript_number($digits, $point)
	];
}

sub container_pair
{
	my ($opening, $closing, @pairs) = @_;

	return [
		$opening . join(q{,}, map { pick(q{}, q{ }, "\n\t") . $_->[0] } $opening eq '{' ? shuffle(@pairs) : @pairs) . $closing,
		$opening . join(q{,}, map { $_->[1] } @pairs) . $closing
	];
}

sub member_pair
{
	my ($name, $value) = @_;
	return [ "$name->[0] : $value->[0]", "$name->[1]:$value->[1]" ];
}

sub value_pair
{
	my ($depth) = @_;
	my $kind = pick(qw(literal number number string), $depth > 0 ? qw(array object object object) : ());

	return [ (pick(qw(null true false))) x 2 ] if $kind eq 'literal';
	return number_pair() if $kind eq 'number';
	return string_pair(random_text()) if $kind eq 'string';
	return container_pair('[', ']', map { value_pair($depth - 1) } 1 .. rand 5) if $kind eq 'array';

	my %names = map { encode('UTF-16BE', $_) => $_ } map { random_text() } 1 .. rand 8;
	return container_pair('{', '}',
		map { member_pair(string_pair($names{$_}), value_pair($depth - 1)) } sort keys %names);
}

# Both functions give each pair's canonical form.
sub check_pairs
{
	my ($node, $database, $name, @pairs) = @_;
	my $inputs = join q{,}, map { q{'} . unpack('H*', encode('UTF-8', $_->[0])) . q{'} } @pairs;
	my $answers = $node->safe_psql(
		$database, <<~"SQL");
		SELECT encode(idempotency.fingerprint(payload), 'hex') || ' ' || idempotency.canonical_json(payload)
		  FROM unnest(ARRAY[$inputs]) WITH ORDINALITY i (hex, n),
		       CAST(convert_from(decode(hex, 'hex'), 'UTF8') AS jsonb) payload ORDER BY n
		SQL

	is_deeply(
		[ split /\n/x, $answers ],
		[ map { sha256_hex($_) . " $_" } map { encode('UTF-8', $_->[1]) } @pairs ],
		"$database: $name");
	return;
}

# For each rule, by its section: some spellings, each with the canonical one.
my %rules = (
	'3.2.1, no space between tokens' => [
		[ qq< {\t"a" :\r\n[ 1 , { } ] } >, '{"a":[1,{}]}' ],
		[ '[ " a  b " ]', '[" a  b "]' ],
		[ "\n7\n", '7' ] ],
	'3.2.2.1, literals' => [
		[ '[ null, true, false ]', '[null,true,false]' ],
		[ '{"true": "null", "null": false}', '{"null":false,"true":"null"}' ] ],
	'3.2.2.2, escapes' => [
		[ '"\u0008\u0009\u000A\u000C\u000D"', '"\b\t\n\f\r"' ],
		[ '"\u0001\u000B\u001F"', '"\u0001\u000b\u001f"' ],
		[ '"\u0022\u005C\/\u0027\u003C"', q{"\"\\\\/'<"} ] ],
	'3.2.2.2, other characters as they are' => [
		[ '"\u007F\u00A3\u2028\uD83D\uDCB6"', qq{"\x7f\xa3\x{2028}\x{1f4b6}"} ],
		[ '["\u00F1", "n\u0303"]', qq{["\xf1","n\x{303}"]} ] ],
	'3.2.2.3, numbers' => [
		[ '[-0, 0.0, 0E5, -0e-5]', '[0,0,0,0]' ],
		[ '[12.50, 125E-1, 0.125e+2, 1200e0]', '[12.5,12.5,12.5,1200]' ],
		[ '[9e20, 10e20, -25E21]', '[900000000000000000000,1e+21,-2.5e+22]' ],
		[ '[10e-7, 9e-7, 0.00000012]', '[0.000001,9e-7,1.2e-7]' ],
		[ '[5e-324, 1.7976931348623157E308]', '[5e-324,1.7976931348623157e+308]' ] ],
	'3.2.3, names in the order of their UTF-16 code units' => [
		[ '{"b": 0, "ab": 0, "a": 0, "Z": 0, "": 0, "2": 0, "10": 0}', '{"":0,"10":0,"2":0,"Z":0,"a":0,"ab":0,"b":0}' ],
		[ '{"\uFF04": 0, "\uD83D\uDCB6": 0, "\u20AC": 0}', qq<{"\x{20ac}":0,"\x{1f4b6}":0,"\x{ff04}":0}> ],
		[ '{"c\u00F4te": 0, "cot\u00E9": 0, "coup": 0}', qq<{"cot\xe9":0,"coup":0,"c\xf4te":0}> ],
		[ '{"A": 0, "\t": 0, "\u0042": 0}', '{"\t":0,"A":0,"B":0}' ] ],
	'3.2.3, at every depth, and never in arrays' => [
		[ '[3, 1, {"y": [{"b": 2, "a": 1}, "b", "a"], "x": {}}, 2]', '[3,1,{"x":{},"y":[{"a":1,"b":2},"b","a"]},2]' ],
		[ '{"b": [[], [[]]], "a": {"d": {"f": 1, "e": 2}, "c": 3}}', '{"a":{"c":3,"d":{"e":2,"f":1}},"b":[[],[[]]]}' ] ]);

my @random = map { value_pair(3) } 1 .. 400;
my @published;
for my $input ($ENV{TEST_VECTORS} ? glob "$ENV{TEST_VECTORS}/rfc8785/input/*.json" : ())
{
	my $output = slurp_file("$ENV{TEST_VECTORS}/rfc8785/output/" . basename($input));

	# The one number there that a double cannot hold keeps its digits.
	$output =~ s/333333333[.]3333333,/333333333.33333329,/x;
	push @published, [ map { decode('UTF-8', $_) } slurp_file($input), $output ];
}

my $node = start_node('main', edition => 'none', init => [ extra => [ '--encoding=UTF8', '--no-locale' ] ]);
for my $edition (qw(extension portable))
{
	$node->safe_psql('postgres', "CREATE DATABASE $edition");
	install_edition($node, $edition, $edition);
	check_pairs($node, $edition, $_, @{ $rules{$_} }) for sort keys %rules;
	check_pairs($node, $edition, "random documents, SEED=$seed", @random);
  SKIP:
	{
		skip 'TEST_VECTORS is not set', 1 if !$ENV{TEST_VECTORS};
		check_pairs($node, $edition, @published . ' published vectors', @published);
	}
}

done_testing();
