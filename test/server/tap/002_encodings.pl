# Fingerprints and derived keys are hashes of UTF-8, whatever the database's
# encoding and collation.
use strict;
use warnings;

use Digest::SHA qw(sha256_hex);
use Encode qw(encode);
use IdempotencyTest qw(start_node install_edition sqlstate);
use Test::More;

local $ENV{PGCLIENTENCODING} = 'UTF8';

# Two member names in canonical order.  Except in LATIN1 and SQL_ASCII, the
# database's own bytes sort the other way round.
my %names = (
	LATIN1 => [ "\x{e8}", "\x{e9}" ],
	WIN1252 => [ "\x{e9}", "\x{20ac}" ],
	KOI8R => [ "\x{430}", "\x{44e}" ],
	EUC_JP => [ "\x{4e00}", "\x{4e9c}" ],
	SQL_ASCII => [ "\x{1f600}", "\x{fb33}" ]);

my $node = start_node('main', edition => 'none', init => [ extra => ['--no-locale'] ]);

for my $edition (qw(extension portable))
{
	for my $encoding (sort keys %names)
	{
		my $database = lc "${edition}_$encoding";
		my ($low, $high) = map { encode('UTF-8', $_) } @{ $names{$encoding} };
		my $payload = qq[{"$high": 1.0, "$low": "$high"}];
		my $canonical = qq[{"$low":"$high","$high":1}];
		my $derived = substr sha256_hex(pack '(N/a*)3', $low, $high, $low), 0, 32;

		substr $derived, 12, 1, '8';
		substr $derived, 16, 1, sprintf '%x', 8 | 3 & hex substr $derived, 16, 1;

		$node->safe_psql('postgres', "CREATE DATABASE $database TEMPLATE template0 ENCODING '$encoding'");
		install_edition($node, $database, $edition);

		is( $node->safe_psql(
				$database, <<~"SQL"),
				SELECT idempotency.canonical_json('$payload');
				SELECT encode(idempotency.fingerprint('$payload'), 'hex');
				SELECT encode(idempotency.fingerprint('$payload', '{$low}'), 'hex');
				SELECT replace(idempotency.derive_key('$low', '$high', '$low')::text, '-', '');
				SELECT idempotency.first_time('$low', '$high'), idempotency.first_time('$low', '$high');
				SQL
			join("\n", $canonical, sha256_hex($canonical), sha256_hex(qq[{"$high":1}]), $derived, 't|f'),
			$database);
	}

	is( sqlstate($node, "${edition}_sql_ascii", q{SELECT idempotency.fingerprint(to_jsonb(E'\xe9'::text))}),
		'22021', "$edition: bytes that are not UTF-8 have no fingerprint");
}

done_testing();
