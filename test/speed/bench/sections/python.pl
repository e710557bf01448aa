#!/usr/bin/env perl
# The same route in Django and FastAPI, against their unprotected forms.
use v5.28;
use warnings;
use experimental 'signatures';

use Cwd qw(abs_path);

use Bench::Cluster qw(load_editions recycle_wal);
use Bench::Process qw(output_of);
use Bench::Route   qw(editions unprotected time_routes);
use Bench::Section qw(ratio record_table);

my $PYTHON = output_of(qw(../../tools/conda-env ../../clients/python/current.txt)) . '/bin/python';
my %SERVER = (
	Django => sub ($port) {
		(qw(gunicorn --threads 8 --keep-alive 60 --log-level warning django_app:application), "--bind=127.0.0.1:$port");
	},
	FastAPI => sub ($port) { (qw(uvicorn --log-level warning fastapi_app:application), "--port=$port") });

sub application ($framework, $protection)
{
	return sub ($port) { ('env', "PROTECTION=$protection", $PYTHON, '-m', $SERVER{$framework}->($port)) };
}

sub row ($framework, $contender, $series)
{
	my ($own, $bare) = @{$series}{ $contender->{name}, 'unprotected' };
	return [
		$framework, $contender->{label}, $own->{new}, $own->{replay} // q{},
		$own == $bare ? q{} : ratio($own->{new}, $bare->{new})
	];
}

load_editions();
recycle_wal();
local $ENV{PYTHONPATH} = join q{:}, map { abs_path($_) } 'python', '../../../client/python/src';

my @rows;
for my $framework (qw(Django FastAPI))
{
	my @contenders =
	  (editions(command => application($framework, 'package')), unprotected(command => application($framework, 'none')));
	my $series = time_routes($framework, 3, 1, @contenders);
	push @rows, map { row($framework, $_, $series) } @contenders;
}
record_table('Requests a second through Django and FastAPI',
	[ 'framework', 'protected by', 'new keys', 'replays', 'new keys against no protection' ], @rows);
