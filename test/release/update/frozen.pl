# The copies of release 1.0 are that release, byte for byte.
use strict;
use warnings;

use Digest::SHA qw(sha256_hex);
use DocBlocks qw(source_text);
use File::Find;
use IdempotencyTest qw(source_path);
use Test::More;

my %released = (
	'sql/released/pg_idempotency--1.0.sql' => '90ef97e36c1a6a64e8b131f2764baa1a3aaa12deaf8fabc0f1472adb46971727',
	'sql/released/portable--1.0.sql' => '51fe5062e4bdb73e6d9735cc35fcba124dcac3d23f2e2047aabfa09a5ee7db51');

is(sha256_hex(source_text($_)), $released{$_}, "$_ is as it was released") for sort keys %released;

my $copies = 'test/release/1.0';
my @files;

find(sub { push @files, substr $File::Find::name, 1 + length source_path($copies) if -f }, source_path($copies));
is( sha256_hex(map { sha256_hex(source_text("$copies/$_")) . "  $_\n" } sort @files),
	'a25b45fdaba78b023ae80efcf4d89a36f48fd25c18c0ab85b8373c6313e39512',
	'and so are its tests, its library and its recipes');

done_testing();
