# The scripts of earlier releases are as they were released, byte for byte.
use strict;
use warnings;

use Digest::SHA qw(sha256_hex);
use DocBlocks qw(source_text);
use File::Basename qw(basename);
use IdempotencyTest qw(source_path);
use Test::More;

my %released = (
	'pg_idempotency--1.0--1.1.sql' => '63972497fa5230786730feeb1ff60b7682d59f376dbf053189ba02004a70eb67',
	'pg_idempotency--1.0.sql' => '90ef97e36c1a6a64e8b131f2764baa1a3aaa12deaf8fabc0f1472adb46971727',
	'pg_idempotency--1.1.sql' => '6f0cf36a247f1e86fcc4ff0a1b83f9224db55da10e568740d9700d40233a2dd9',
	'portable--1.0.sql' => '51fe5062e4bdb73e6d9735cc35fcba124dcac3d23f2e2047aabfa09a5ee7db51',
	'portable--1.1.sql' => '9802570332506c0e187478a95447ba67c970789c40bedbc12dacd2ff9cc592d4');

is(sha256_hex(source_text("sql/released/$_")), $released{$_}, "$_ is as it was released")
  for map { basename($_) } glob source_path('sql/released/*');

done_testing();
