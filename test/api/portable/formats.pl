# The stored formats are the same in both editions and in the portable edition
# of 1.1, for seeded random input and in several database encodings.
use strict;
use warnings;

use Encode qw(encode_utf8);
use PortableTest qw(create_database start_both_editions);
use RandomJson qw(everyday some text value);
use Test::More;

my $seed = $ENV{SEED} // 1;
srand $seed;

sub literal
{
	my ($text) = @_;
	return encode_utf8("\$q\$$text\$q\$");
}

sub random_case
{
	my ($alphabet) = @_;
	my $ignore = join q{,}, some(8, sub { rand() < 0.1 ? 'NULL' : literal(text($alphabet)) });
	my $payload = rand() < 0.3 ? everyday(3) : value($alphabet, 3);

	# The portable edition sorts the names of a long text in another way.
	$payload = qq{[$payload, "${\ ('x' x 2000)}"]} if rand() < 0.2;
	return sprintf '(%s, ARRAY[%s]::text[], %s, %s, %s)', literal($payload), $ignore,
	  map { literal($_ . text($alphabet)) } 's', 'k', q{};
}

my @ascii = (1, 8 .. 10, 12, 13, 31, 127, map { ord } split //, q{ "\/'aAbef356});
my %alphabets = (
	# UTF-16 sorts the last three before the three in front of them.
	UTF8 => [ @ascii, 0x80, 0xee, 0x2028, 0xd7ff, 0xe000, 0xfb33, 0xfffd, 0x10000, 0x1f602, 0x10fffd ],
	# Here the order of the bytes is not Unicode's.
	WIN1252 => [ @ascii, 0xa0, 0xee, 0xff, 0x152, 0x20ac, 0x2122 ],
	EUC_JP => [ @ascii, 0x3042, 0x4e9c, 0x4e00, 0xff21, 0xff71 ]);

my $node = start_both_editions('formats');

for my $encoding (sort keys %alphabets)
{
	my $count = $ENV{CASES} // ($encoding eq 'UTF8' ? 1500 : 200);
	my $cases = join ",\n", map { random_case($alphabets{$encoding}) } 1 .. $count;
	my %answers;

	for my $edition (qw(extension portable released))
	{
		my $database = create_database($node, $edition, $encoding);

		$answers{$edition} = [ split /\n/x, $node->safe_psql($database, <<"SQL") ];
SET client_encoding = UTF8;
SET search_path = idempotency;
SELECT canonical_json(payload::jsonb), fingerprint(payload::jsonb, ignore), derive_key(scope, key, step)
  FROM (VALUES $cases) cases (payload, ignore, scope, key, step)
SQL
	}
	is(scalar @{ $answers{portable} }, $count, "$encoding: every case is answered");
	is_deeply($answers{portable}, $answers{extension}, "$encoding: the editions agree, with seed $seed");
	is_deeply($answers{portable}, $answers{released}, "$encoding: 1.1 agrees");
}

# None of these is large enough to need a temporary file.
local $ENV{PGOPTIONS} = '-c temp_file_limit=0';
for my $call (split /\n/x, <<'CALLS')
fingerprint((repeat('[', 1000) || '1' || repeat(']', 1000))::jsonb)
fingerprint((repeat('{"a":', 999) || '{}' || repeat('}', 999))::jsonb)
fingerprint(('{"a":' || repeat('[', 999) || repeat(']', 999) || ',"b":1}')::jsonb, '{a}')
fingerprint('[1e131071, -1e-16383, -0.0, 1e21, 999999999999999999999.9, 1e-6, 9.9e-7]')
fingerprint('["a", {"a": 1}]', '{a}')
fingerprint('"a"', '{a}')
fingerprint('{"a": 1}', NULL)
fingerprint('{"a": 1, "b": 2, "c": 3}', '{{a}, {c}}')
fingerprint((SELECT jsonb_object_agg(i, i) FROM generate_series(1, 20000) i))
fingerprint((repeat('{"a":', 900) || '[' || repeat('7,', 20000) || '7]' || repeat('}', 900))::jsonb)
fingerprint(('[' || repeat('1e131000,', 3000) || '-1.02e-16000]')::jsonb)
fingerprint(('[' || repeat('0e-16383,', 70000) || '{"b": [{}, 1e-9], "a": "\u0001"}]')::jsonb)
fingerprint((repeat('[{"a":', 499) || '[[1e99]]' || repeat('}]', 499))::jsonb)
fingerprint(jsonb_build_object(repeat('n', 3000) || 'b', 1, repeat('n', 3000) || 'a', 2, 'o', 3))
fingerprint((SELECT jsonb_agg(jsonb_build_object('id', i, 'b', i::text)) FROM generate_series(1, 40000) i))
derive_key(repeat('s', 255), repeat('k', 255), repeat('x', 255))
CALLS
{
	is($node->safe_psql('portable', "SELECT idempotency.$call"),
		$node->safe_psql('extension', "SELECT idempotency.$call"), $call);
}

done_testing();
