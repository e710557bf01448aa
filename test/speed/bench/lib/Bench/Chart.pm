# Draws a table of rates as SVG: a panel for each column, and in it a bar for each row.
package Bench::Chart;

use v5.28;
use warnings;
use experimental 'signatures';

use Exporter   qw(import);
use List::Util qw(max min);

use Bench::Format qw(median number);

our @EXPORT_OK = qw(chart);

my ($WIDTH, $MARGIN, $BAR_X, $BAR_WIDTH, $HEAD_HEIGHT, $ROW_HEIGHT) = (760, 20, 320, 360, 58, 24);
my ($OURS, $OTHERS) = ('#1b7f5c', '#a9b4c0');

sub text ($x, $y, $content, $attributes = q{})
{
	my $escaped = $content =~ tr/`//dr =~ s/([&<>])/'&#' . ord($1) . ';'/ger;
	return qq{<text x="$x" y="$y" $attributes>$escaped</text>};
}

sub bar ($y, $end, $label, $series)
{
	my ($median, $low, $high) = map { $BAR_X + int($BAR_WIDTH * $_ / $end) }
	  median($series), min(@{$series}), max(@{$series});
	my ($colour, $weight) = $label =~ /\Apg_idempotency/ ? ($OURS, 'bold') : ($OTHERS, 'normal');
	my ($width, $middle) = ($median - $BAR_X, $y + 8);

	return text($BAR_X - 8, $y + 13, $label, qq{text-anchor="end" font-weight="$weight"}),
	  qq{<rect class="bar" x="$BAR_X" y="$y" width="$width" height="16" fill="$colour"/>},
	  qq{<line x1="$low" y1="$middle" x2="$high" y2="$middle" stroke="#222"/>},
	  text($high + 6, $y + 13, number(median($series)), qq{font-weight="$weight"});
}

sub chart ($title, $head, @rows)
{
	my $y = $HEAD_HEIGHT;
	my @panels;
	for my $column (1 .. $#{$head})
	{
		my @measured = grep { ref $_->[$column] } @rows;
		my $end      = max(map { @{ $_->[$column] } } @measured);
		push @panels, text($MARGIN, $y + $ROW_HEIGHT, ucfirst $head->[$column], 'font-size="15" font-weight="bold"');
		$y += 8;
		push @panels, bar($y += $ROW_HEIGHT, $end, @{$_}[ 0, $column ]) for @measured;
		$y += $ROW_HEIGHT;
	}

	my $height = $y + $MARGIN / 2;
	return join "\n",
	  qq{<svg xmlns="http://www.w3.org/2000/svg" width="$WIDTH" height="$height"},
	  qq{ viewBox="0 0 $WIDTH $height" font-family="sans-serif" font-size="13" fill="#222">},
	  '<rect width="100%" height="100%" fill="#fff"/>',
	  text($MARGIN, 28, $title, 'font-size="17" font-weight="bold"'),
	  text($MARGIN, 47,
		'8 connections. Bar: the median. Line: lowest to highest. Each panel has its own scale, from zero.',
		'font-size="12" fill="#555"'),
	  @panels, "</svg>\n";
}

1;
