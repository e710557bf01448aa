#!/usr/bin/env perl
# Usage: report.pl [FAILED_SECTION...]
#
# Turns the figures recorded so far into performance.md, which is the manual's page
# with these results, its chart performance.svg, and targets.md.
use v5.28;
use warnings;
use experimental 'signatures';
use autodie;

use Encode qw(decode_utf8);
use JSON::PP qw(decode_json);
use List::Util qw(max uniq);

use Bench::Chart   qw(chart);
use Bench::Format  qw(median summary);
use Bench::Process qw(output_of);
use Bench::Targets qw(targets verdict);

sub write_file ($name, $content)
{
	open my $file, '>:encoding(UTF-8)', "$ENV{BENCH_OUT}/$name";
	print {$file} $content;
	close $file;
	return;
}

sub read_entries ()
{
	open my $file, '<', "$ENV{BENCH_OUT}/performance.jsonl";
	my @entries = map { decode_json($_) } <$file>;
	close $file;
	return @entries;
}

sub name_of ($entry)
{
	return $entry->{target} // $entry->{table};
}

# A cell from each run as one: series become that of their medians.
sub merged_cell (@cells)
{
	return $cells[0] if @cells == 1 || grep { !ref } @cells;
	return [ map { median($_) } @cells ];
}

# An entry from each run as one.
sub merged (@entries)
{
	my %entry = (%{ $entries[0] }, runs => scalar @entries);
	return { %entry, series => merged_cell(map { $_->{series} } @entries) }
	  if $entry{target};

	my @rows;
	for my $row (keys @{ $entry{rows} })
	{
		for my $column (keys @{ $entry{rows}[$row] })
		{
			$rows[$row][$column] = merged_cell(map { $_->{rows}[$row][$column] } @entries);
		}
	}
	return { %entry, rows => \@rows };
}

sub merge_runs (@entries)
{
	my %by_name;
	push @{ $by_name{ name_of($_) } }, $_ for @entries;
	return map { merged(@{ $by_name{$_} }) } uniq map { name_of($_) } @entries;
}

sub machine ()
{
	my ($processor) = output_of('lscpu') =~ /^Model name:\s*(.*)/m;
	return sprintf 'Measured on %d cores (%s) with %.0f GB of memory, %s, Redis %s and Node %s.',
	  output_of('nproc'), $processor,
	  output_of(qw(getconf _PHYS_PAGES)) * output_of(qw(getconf PAGESIZE)) / 2**30,
	  output_of(qw(postgres --version)) =~ s/.*?([0-9]\S*).*/PostgreSQL $1/r,
	  output_of(qw(redis-server --version)) =~ /v=(\S+)/, output_of(qw(node --version)) =~ /v(\d+)/;
}

sub table_row ($cells)
{
	return '| ' . join(' | ', map { ref ? summary($_) : $_ } @{$cells}) . ' |';
}

sub table ($head, @rows)
{
	return join "\n", table_row($head), '|---' x @{$head} . '|',
	  map { table_row($_) } @rows;
}

sub target_row ($target)
{
	my $series = $target->{series};
	my $bound  = $target->{less_is_better} ? 'at most ' : q{};
	my $verdict = $series ? verdict($target, $series) : 'not measured';
	return [
		$target->{measure},      $series // q{},
		"$bound$target->{must}", "$bound$target->{goal}",
		$verdict =~ s/missed/**missed**/r
	];
}

my @entries = merge_runs(read_entries());
my $runs    = max(1, map { $_->{runs} } @entries);
my %series  = map { $_->{target} => $_->{series} } grep { $_->{target} } @entries;
my @targets = map { +{ %{$_}, series => $series{ $_->{name} } } } targets();
my ($charted) = grep { name_of($_) eq 'Requests a second through Express' } @entries;

my @blocks = ('## Results');
push @blocks, '**A tiny run, to test the benchmark: its figures mean nothing.**'
  if $ENV{BENCH_SCALE} eq 'tiny';
push @blocks, "**These sections failed: @{[ uniq @ARGV ]}.**" if @ARGV;
push @blocks, "![$charted->{table}](performance.svg)" if $charted;
push @blocks,
  machine() . "\nEach figure is the median of "
  . ($runs > 1 ? "$runs whole runs" : 'its rounds')
  . ', with the lowest and highest in brackets.',
  map { ("### $_->{table}", table(@{ $_->{rows} })) } grep { $_->{table} } @entries;

my $results = join q{}, map { "$_\n\n" } @blocks;
write_file('performance.md',
	decode_utf8(output_of(qw(cat ../../../docs/performance.md))) =~ s/^\#\#\ Results\n.*?(?=^\#\#\ )/$results/msxr . "\n");
write_file('performance.svg', chart($charted->{table}, map { [ @{$_}[ 0 .. 2 ] ] } @{ $charted->{rows} })) if $charted;
write_file('targets.md',
	table([ 'measure', 'ratio', 'must reach', 'goal', 'verdict' ], map { target_row($_) } @targets) . "\n");
