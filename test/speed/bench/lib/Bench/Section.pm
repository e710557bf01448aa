# What every section does: take interleaved rounds, and record their figures.
#
# A series is an array with a value for each round.
package Bench::Section;

use v5.28;
use warnings;
use experimental 'signatures';
use autodie;

use Exporter qw(import);
use JSON::PP qw(encode_json);

use Bench::Format qw(number);

our @EXPORT_OK = qw(scaled rounds combine ratio record_target record_table);

STDOUT->autoflush(1);

# A section that hangs must leave time for the others.  Dying, unlike the
# signals' default action, lets END blocks stop what the section has started.
use sigtrap die => qw(ALRM INT TERM);
alarm 360;

# Chooses a size for the scale of this run.
sub scaled ($full, $tiny)
{
	return $ENV{BENCH_SCALE} eq 'tiny' ? $tiny : $full;
}

# Gives each contender a turn in each round, starting one further on each time.
# $turn gets the contender and the round, and returns named figures.  The result
# holds a series for each contender and figure: $result->{contender}{figure}.
sub rounds ($title, $count, $contenders, $turn)
{
	my %series;
	my @order = @{$contenders};
	for my $round (1 .. $count)
	{
		for my $contender (@order)
		{
			my %figures = $turn->($contender, $round);
			push @{ $series{$contender}{$_} }, 0 + $figures{$_}
			  for keys %figures;
			say "$title, round $round/$count, $contender: ", join ', ',
			  map { "$_ " . number($figures{$_}) } sort keys %figures;
		}
		push @order, shift @order;
	}
	return \%series;
}

# Makes a series from two others, round by round.
sub combine ($one, $other, $function)
{
	return [ map { $function->($one->[$_], $other->[$_]) } keys @{$one} ];
}

sub ratio ($dividends, $divisors)
{
	return combine($dividends, $divisors, sub ($x, $y) { $x / $y });
}

sub append ($entry)
{
	open my $file, '>>', "$ENV{BENCH_OUT}/performance.jsonl";
	say {$file} encode_json($entry);
	close $file;
	return;
}

# Records the series for one of Bench::Targets.
sub record_target ($name, $series)
{
	return append({ target => $name, series => $series });
}

# Records a table, whose first row is its head.  A cell is text or a series.
sub record_table ($title, @rows)
{
	return append({ table => $title, rows => \@rows });
}

1;
