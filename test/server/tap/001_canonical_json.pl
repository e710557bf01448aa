# canonical_json against RFC 8785's published vectors, where they are at hand,
# and against random documents whose canonical form is known by construction.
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
	check_pairs($node, $edition, "random documents, SEED=$seed", @random);
  SKIP:
	{
		skip 'TEST_VECTORS is not set', 1 if !$ENV{TEST_VECTORS};
		check_pairs($node, $edition, @published . ' published vectors', @published);
	}
}

done_testing();
