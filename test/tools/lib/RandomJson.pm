# Random JSON text, whose strings draw on an alphabet of code points.  The
# caller seeds rand().
package RandomJson;

use strict;
use warnings;

use Exporter qw(import);

our @EXPORT_OK = qw(compact everyday pick some text value);

sub pick
{
	my @choices = @_;
	return $choices[ rand @choices ];
}

sub some
{
	my ($most, $generate) = @_;
	return map { $generate->() } 1 .. rand($most + 1);
}

sub digits
{
	my ($most) = @_;
	return join q{}, some($most, sub { pick(0, 0, 0, 0 .. 9) });
}

# Exponents gather where the notation changes.
sub number
{
	return join q{}, pick(q{}, q{-}), pick(0, pick(1 .. 9) . digits(24)),
	  pick(q{}, '.0' . digits(12), q{.} . digits(12) . '1'),
	  pick(q{}, 'e' . pick(-9 .. -4, -1, 0, 1, 19 .. 22), 'E' . int(rand(800) - 400));
}

sub text
{
	my ($alphabet) = @_;
	return join q{}, some(3, sub { chr pick(@{$alphabet}) });
}

# One of the ways to write a character in a string.
sub spelling
{
	my ($character) = @_;
	my %short = (q{"} => q{"}, q{\\} => q{\\}, q{/} => q{/}, "\b" => 'b', "\f" => 'f', "\n" => 'n', "\r" => 'r', "\t" => 't');

	return $character if $character !~ /[\x00-\x1f"\\]/x && rand() < 0.7;
	return "\\$short{$character}" if $short{$character} && rand() < 0.7;

	my $code = ord $character;
	my @units = $code < 0x10000 ? $code : (0xd7c0 + ($code >> 10), 0xdc00 + $code % 1024);
	return join q{}, map { sprintf pick('\\u%04x', '\\u%04X'), $_ } @units;
}

sub string
{
	my ($text) = @_;
	return q{"} . join(q{}, map { spelling($_) } split //, $text) . q{"};
}

sub value
{
	my ($alphabet, $depth) = @_;
	my $kind = rand($depth > 0 ? 7 : 3);
	my $child = sub { value($alphabet, $depth - 1) };

	return number() if $kind < 1.5;
	return string(text($alphabet)) if $kind < 2.5;
	return pick(qw(null true false)) if $kind < 3;
	return '[' . join(q{,}, some(4, $child)) . ']' if $kind < 4;
	return '{' . join(q{,}, some(7, sub { string(text($alphabet)) . q{:} . $child->() })) . '}';
}

# As programs write it: no escapes, and numbers that are mostly in canonical
# form already.  Its strings look like the JSON around them.
sub everyday
{
	my ($depth) = @_;
	my $kind = rand($depth > 0 ? 7 : 3);
	my $child = sub { everyday($depth - 1) };
	my $string = sub { q{"} . join(q{}, some(3, sub { pick(split(//, 'aabZ0 !%:,[]{}<>#'), '%1$s', '1.0', '1e5') })) . q{"} };

	return pick((0, -1, 14_999, '149.99', '0.000001', '9' x 21) x 8, qw(-0 10.0 0.50 -0.0 1E2 0.0000001), '1' x 22) if $kind < 1.5;
	return $string->() if $kind < 2.5;
	return pick(qw(null true false)) if $kind < 3;
	return '[' . join(pick(q{,}, ",\n  "), some(4, $child)) . ']' if $kind < 4;
	return '{' . join(q{,}, some(7, sub { $string->() . pick(q{:}, ': ', "\t:") . $child->() })) . '}';
}

# With no spacing, and with names that are alike and of about the length to which
# the portable edition pads them.
sub compact
{
	my ($depth) = @_;
	my $kind = rand($depth > 0 ? 7 : 3);
	my $child = sub { compact($depth - 1) };
	my $string = sub { q{"} . pick((q{}) x 6, 'a' x 20, 'a' x 22) . text([ map { ord } @_ ]) . q{"} };
	my @plain = ((split //, 'aaab!~_0%:,]}') x 6, q{ }, "\x7f", "\xe9");

	return pick((0, -1, 10, '-0', '149.99', '0.000001', '9' x 21) x 12, qw(10.0 0.50 1e2 0.0000001), '1' x 22) if $kind < 1;
	return $string->(@plain, (q{ }, "\xe9", "\x{10000}") x 9) if $kind < 2.5;
	return pick(qw(null true false)) if $kind < 3;
	return '[' . join(q{,}, some(3, $child)) . ']' if $kind < 4;
	return '{' . join(q{,}, some(5, sub { $string->(@plain) . q{:} . $child->() })) . '}';
}

1;
