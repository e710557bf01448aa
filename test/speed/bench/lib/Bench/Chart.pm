# Draws the measured targets as SVG: a bar for each, on a scale of its own.
package Bench::Chart;

use v5.28;
use warnings;
use experimental 'signatures';

use Exporter   qw(import);
use List::Util qw(max min);

use Bench::Format  qw(median number);
use Bench::Targets qw(verdict);

our @EXPORT_OK = qw(chart);

my ($WIDTH, $MARGIN, $BAR_WIDTH, $HEAD_HEIGHT, $ROW_HEIGHT) =
  (760, 20, 590, 62, 62);
my %COLOUR = ('goal met' => '#1b7f5c', reached => '#5b9bd5', missed => '#d9622b');

sub text ($x, $y, $content, $attributes = q{})
{
	return qq{<text x="$x" y="$y" $attributes>$content</text>};
}

sub line ($x1, $y1, $x2, $y2, $attributes = q{})
{
	return qq{<line x1="$x1" y1="$y1" x2="$x2" y2="$y2" stroke="#222" $attributes/>};
}

sub bar ($y, $width, $colour)
{
	return qq{<rect x="$MARGIN" y="$y" width="$width" height="16" fill="$colour"/>};
}

# The lower mark is labelled on its left and the higher on its right, so that
# the labels never meet.
sub mark ($x, $y, $label, $is_lower)
{
	my ($offset, $anchor) = $is_lower ? (-4, 'end') : (4, 'start');
	return line($x, $y - 2, $x, $y + 29, 'stroke-dasharray="3 2"'),
	  text($x + $offset, $y + 28, $label,
		qq{text-anchor="$anchor" font-size="11" fill="#555"});
}

sub row ($target, $y)
{
	my ($series, $must, $goal, $less) =
	  @{$target}{qw(series must goal less_is_better)};
	my $verdict = verdict($target, $series);
	my $end     = 1.15 * max($must, $goal, @{$series});
	my ($median_x, $low_x, $high_x, $must_x, $goal_x) =
	  map { $MARGIN + int($BAR_WIDTH * $_ / $end) } median($series),
	  min(@{$series}), max(@{$series}), $must, $goal;

	return text($MARGIN, $y - 6,
		ucfirst($target->{measure}) . ($less ? ' (less is better)' : q{})),
	  bar($y, $BAR_WIDTH,          '#f0f0f0'),
	  bar($y, $median_x - $MARGIN, $COLOUR{$verdict}),
	  line($low_x, $y + 8, $high_x, $y + 8, 'stroke-width="2"'),
	  mark($must_x, $y, "must $must", !$less),
	  mark($goal_x, $y, "goal $goal", $less),
	  text($MARGIN + $BAR_WIDTH + 10, $y + 13,
		number(median($series)) . "&#215; $verdict", 'font-weight="bold"');
}

sub chart (@targets)
{
	my $height = $HEAD_HEIGHT + $ROW_HEIGHT * @targets + $MARGIN / 2;
	return join "\n",
	  qq{<svg xmlns="http://www.w3.org/2000/svg" width="$WIDTH" height="$height"},
	  qq{ viewBox="0 0 $WIDTH $height" font-family="sans-serif" font-size="13" fill="#222">},
	  '<rect width="100%" height="100%" fill="#fff"/>',
	  text($MARGIN, 28, 'pg_idempotency against its targets',
		'font-size="17" font-weight="bold"'),
	  text($MARGIN, 47,
		'Bar: the median ratio. Line: lowest to highest round. Each row has its own scale, from zero.',
		'font-size="12" fill="#555"'),
	  (map { row($targets[$_], $HEAD_HEIGHT + 22 + $ROW_HEIGHT * $_) } keys @targets),
	  "</svg>\n";
}

1;
