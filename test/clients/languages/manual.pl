# The programs in docs/languages.md.
use v5.32;
use warnings;
use experimental 'signatures';

use Test::More;

use DocBlocks           qw(doc_block);
use HttpSuite::Database qw(sql);

sub output_of(@command)
{
	open my $pipe, '-|', @command or die "cannot run $command[0]: $!\n";
	my $output = do { local $/ = undef; <$pipe> };
	close $pipe or die "$command[0] failed\n";
	return $output;
}

sub saved($name, $code)
{
	open my $file, '>', "$ENV{BUILT}/$name" or die "cannot write $name: $!\n";
	print {$file} $code;
	close $file or die "cannot write $name: $!\n";
	return "$ENV{BUILT}/$name";
}

sql('CREATE SCHEMA manual; CREATE TABLE manual.payments (cents integer)');
local $ENV{PGOPTIONS} = '-c search_path=manual';

my $node = saved('node/manual.mjs', doc_block('docs/languages.md', 'pg.Pool'));
my $python = saved('manual.py', doc_block('docs/languages.md', 'psycopg.connect'));
my $c = saved('manual.c', doc_block('docs/languages.md', 'pgidem_new'));
output_of($ENV{CC} // 'cc', qw(-Wall -Werror -Iclient/c -pthread -o), "$ENV{BUILT}/manual", $c,
	'client/c/build/libpgidem.a', split q{ }, output_of(qw(pkg-config --cflags --libs libpq)));

my @programs = ([ 'node', $node ], [ $ENV{PYTHON}, $python ], ["$ENV{BUILT}/manual"]);
for my $first (@programs)
{
	sql(q{SELECT idempotency.forget('customer-7', 'order-1'); TRUNCATE manual.payments});
	is(output_of(@{$first}), "acquired 201 paid\n", "$first->[-1] pays");
	is(output_of(@{$_}), "replay 201 paid\n", "  $_->[-1] replays") for grep { $_ != $first } @programs;
	is(sql('SELECT sum(cents) FROM manual.payments'), 995, '  and there is one payment');
}

done_testing();
