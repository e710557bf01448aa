# fingerprint_request() gives one value in both editions, in the portable edition
# of 1.1 and in every database encoding, for seeded random requests, whole and
# damaged.
use strict;
use warnings;

use Encode qw(encode_utf8);
use PortableTest qw(create_database start_both_editions);
use PostgreSQL::Test::Utils qw(slurp_file);
use RandomJson qw(compact everyday pick some value);
use Test::More;

my $seed = $ENV{SEED} // 1;
my $count = $ENV{CASES} // 3000;
srand $seed;

my @alphabet = (
	(map { ord } split //, q{aaab0~/\\"[u}),
	1, 10, 127, 0x80, 0xe9, 0x7ff, 0x800, 0x20ac, 0xe000, 0xfffd, 0x10000, 0x10ffff);
my @json_damage = (
	(split //, q<[]{},:"\\ -+.eE01ut> . "\0\t\r\n\f\x7f\x80\xff"),
	qw(\u0000 \ud800 \udc00 \u00 \U0041 \x \177 null NaN e131072 e-16383 e1073741822 e1073741823),
	"\xef\xbb\xbf", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80");
my @form_parts = (qw(a a b & & & = = + % %2 %41 %61 %2b %26 %3D %3d %5c %25 %00 %fF %zz ? / ~ \\ \\101 ;), q{ });

sub damaged
{
	my ($bytes, @debris) = @_;

	substr $bytes, rand length $bytes, pick(0, 0, 1, 1, 3), pick(q{}, @debris) for 1 .. pick(0, 0, 0, 1, 1, 2);
	return $bytes;
}

sub form
{
	my (@more) = @_;
	return join q{}, some(14, sub { pick(@form_parts, @more) });
}

sub json_request
{
	my $body = pick((q{}) x 5, "\xef\xbb\xbf", "\r\n") . encode_utf8(rand() < 0.3 ? everyday(3) : value(\@alphabet, 3));

	# In a long text, the portable edition counts the levels and sorts in another way.
	$body .= q{ } x 2000 if rand() < 0.3;
	if (rand() < 0.015)
	{
		my $levels = pick(996 .. 1000);
		$body = '[[],"[\\"]]",' x $levels . $body . ']' x $levels;
	}
	return (damaged($body, @json_damage),
		pick(('application/json') x 4, ' Application/JSON ;charset=utf-16', 'a/b+Json', 'application/jsonx'));
}

sub form_request
{
	return (form("\0", "\xe9"), pick('application/x-www-form-urlencoded', 'APPLICATION/x-www-form-urlencoded; a=b'));
}

sub multipart_request
{
	my $boundary = pick('b', 'B', '-', 'x y', 'a=\\', '1');
	my $body = join q{}, some(12, sub { pick("--$boundary", "\r\n--$boundary", "\n", '--', "\0", "\\", '0') });
	my $type = pick('multipart/form-data; boundary=%s', 'Multipart/Mixed;a=b; BOUNDARY = "%s" ;boundary=c');

	return ($body, damaged(sprintf($type, $boundary), qw(; = "), q{ }, "\n", '; boundary;'));
}

sub pointer
{
	return join q{}, some(3, sub { q{/} . pick(qw(a a b aa 0 0 1 2 01 -1 - ~0 ~1 \\), q{}, "\x7f", "\xe9") });
}

sub text_literal
{
	my ($text) = @_;
	return encode_utf8("\$q\$$text\$q\$");
}

sub request
{
	my ($n) = @_;
	my ($body, $type) = pick((\&json_request) x 4, \&form_request, \&multipart_request)->();
	my $target = pick(q{}, q{}, '/p', '/p?' . form("\xe9"), form());

	return sprintf q{(%d, '\x%s'::bytea, %s, %s, ARRAY[%s]::text[])}, $n, unpack('H*', $body), text_literal($type),
	  text_literal($target), join q{,}, map { text_literal($_) } some(pick(0, 12), \&pointer);
}

sub compact_request
{
	my ($n) = @_;

	return sprintf q{(%d, '\x%s'::bytea, 'application/json', '/p', '{}'::text[])}, $n,
	  unpack 'H*', damaged(encode_utf8('[' . compact(2) . ']' . pick(q{}, "\n")), @json_damage);
}

# What jsonb refuses makes the body count as bytes, even in a member that is then dropped.
sub hidden_value
{
	my ($n, $value) = @_;

	return sprintf q{(%d, '\x%s'::bytea, 'application/json', '', '{/b}'::text[])}, $n,
	  unpack 'H*', $n % 2 ? qq/{"a": $value, "a": 1}/ : qq/{"b": $value}/;
}

my @at_the_limits = map { ($_, $_) } (
	qw(1e131071 1e131072 0e-16383 0e-16384 0e1073741822 0e1073741823 "\u0000" "\ud800" "\ud800\"" "\ud800\udc00"),
	(map { '1' x $_ } 131_072, 131_073), (map { '0.' . '1' x $_ } 16_383, 16_384));

my $node = start_both_editions('requests');
my @cases = map { request($_) } 0 .. $count - 1;
push @cases, compact_request(scalar @cases) for 1 .. $count / 2;
push @cases, hidden_value(scalar @cases, $_) for @at_the_limits;
my $requests = '(VALUES ' . join(",\n", @cases) . ') requests (n, body, type, target, ignore)';

sub answers
{
	my ($database) = @_;
	return split /\n/x, $node->safe_psql($database, <<"SQL");
SET client_encoding = UTF8;
SELECT idempotency.fingerprint_request(body, type, target, ignore) FROM $requests ORDER BY n
SQL
}

my @expected = answers('extension');
is(scalar @expected, scalar @cases, 'every request is answered');

for my $edition (qw(extension portable released))
{
	for my $encoding ($edition eq 'released' ? qw(UTF8 LATIN1) : qw(UTF8 LATIN1 EUC_JP SQL_ASCII))
	{
		my $database = create_database($node, $edition, $encoding);

		my @answers = answers($database);
		my ($first) = grep { $answers[$_] ne $expected[$_] } 0 .. $#expected;

		is($first, undef, "$database agrees, with seed $seed") or diag $cases[$first];
	}
}

# The extension has a parser of its own, which jsonb's holds to account.
my ($good, $bad, $wrong) = split /[|]/x, $node->safe_psql('extension', <<"SQL");
CREATE FUNCTION by_jsonb(body bytea) RETURNS bytea LANGUAGE plpgsql AS \$\$
BEGIN
    RETURN idempotency.fingerprint(regexp_replace(convert_from(body, 'UTF8'), U&'^\\FEFF', '')::jsonb);
EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
    RETURN NULL;
END \$\$;
SELECT count(parsed), count(*) - count(parsed),
       count(*) FILTER (WHERE idempotency.fingerprint_request(body, 'application/json')
                              <> coalesce(parsed, idempotency.fingerprint_request(body)))
  FROM $requests, by_jsonb(body) parsed WHERE type = 'application/json' AND position('1073741823' IN body) = 0
SQL
cmp_ok($_, '>', $count / 20, 'both good and bad JSON were tried') for $good, $bad;
is($wrong, 0, 'good JSON has the value of fingerprint(), and bad JSON that of its bytes');

my $padded = $node->safe_psql('portable', <<"SQL");
CREATE FUNCTION is_padded(body bytea) RETURNS boolean LANGUAGE plpgsql AS \$\$
BEGIN
    RETURN idempotency._canonical_compact(convert_from(body, 'UTF8')) LIKE '%":%":%';
EXCEPTION WHEN data_exception THEN
    RETURN false;
END \$\$;
SELECT count(*) FROM $requests WHERE n >= $count AND is_padded(body)
SQL
cmp_ok($padded, '>', $count / 30, 'many objects were sorted by padding their names');

unlike(slurp_file($node->logfile), qr/ERROR|WARNING|CONTEXT|STATEMENT/x, 'nothing is logged');

done_testing();
