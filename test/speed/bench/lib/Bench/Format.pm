# How figures are written.
package Bench::Format;

use v5.28;
use warnings;
use experimental 'signatures';

use Exporter   qw(import);
use List::Util qw(max min);

our @EXPORT_OK = qw(median number summary);

sub median ($series)
{
	my @sorted = sort { $a <=> $b } @{$series};
	return ($sorted[ $#sorted / 2 ] + $sorted[ @sorted / 2 ]) / 2;
}

# Whole numbers, and those from 100 up, get no decimals; others one or two.
sub number ($value)
{
	my $decimals =
	    abs($value) >= 100 || $value == int $value ? 0
	  : abs($value) >= 10                          ? 1
	  :                                              2;
	return sprintf('%.*f', $decimals, $value) =~ s/\d\K(?=(?:\d{3})+$)/,/gr;
}

# The median, with the lowest and highest round if they differ.
sub summary ($series)
{
	my ($low, $high) = map { number($_) } min(@{$series}), max(@{$series});
	return number(median($series)) . ($low eq $high ? q{} : " ($low to $high)");
}

1;
