# A program that was built for libpgidem 1.0 runs on the library of either
# release, against a server of either release and edition.
use strict;
use warnings;

use IdempotencyTest qw(source_path);
use IPC::Run;
use List::Util qw(uniq);
use PostgreSQL::Test::Utils qw(append_to_file slurp_file);
use Test::More;
use UpdateTest qw(start_server new_database @EDITIONS %INSTALL_OLD %INSTALL $RELEASE);

my $node = start_server('libpgidem');
my $work = $node->basedir;
my $old = source_path('test/release/1.0/libpgidem');
my %libraries = ('1.0' => $work, $RELEASE => source_path('client/c/build'));

# What a command prints.  It must succeed.
sub output_of
{
	my (@command) = @_;
	my $output;

	IPC::Run::run(\@command, '>&', \$output) or die "@command failed: $output\n";
	return $output;
}

my @libpq = split q{ }, output_of(qw(pkg-config --cflags --libs libpq));

output_of(qw(cc -shared -fPIC -std=c99 -D_DEFAULT_SOURCE -DPGIDEM_VERSION="1.0"),
	"-Wl,-soname,libpgidem.so.1,--version-script=$old/exports.map",
	'-o', "$work/libpgidem.so.1", glob(qq{"$old/*.c"}), @libpq);
output_of('cc', "-I$old", '-o', "$work/old_program", source_path('test/release/compatibility/old_program.c'),
	"$work/libpgidem.so.1", @libpq);

is_deeply(
	[ sort +output_of(qw(nm -D --undefined-only), "$work/old_program") =~ /\b(pgidem_\w+)/gx ],
	[ sort +output_of(qw(nm -D --defined-only), "$work/libpgidem.so.1") =~ /\b(pgidem_\w+)/gx ],
	'the program calls every function of 1.0');

# Each constant, size and offset that 1.0's header compiles into a program.
my $header = slurp_file("$old/pgidem.h") =~ s{/\*.*?\*/}{}gsrx;
my @numbers = uniq $header =~ /\b(PGIDEM_\w+)(?=,|\ =|\ +\d|\s*\}\ pgidem_)/gx;

while ($header =~ /^typedef\ struct\ (\w+)\n\{(.*?)^\}/gmsx)
{
	my ($type, $members) = ($1, $2);

	push @numbers, "sizeof($type)", map { "offsetof($type, $_)" } $members =~ /(\w+)(?:\[\d+\])?;/gx;
}
my $prints = join q{}, map { "PRINT($_);\n" } @numbers;

append_to_file("$work/layout.c", <<"C");
#include <pgidem.h>
#define PRINT(number) printf(#number " %d\\n", (int) (number))
int main(void) { $prints }
C

sub layout_in
{
	my ($folder) = @_;

	output_of('cc', "-I$folder", '-o', "$work/layout", "$work/layout.c", @libpq);
	return output_of("$work/layout");
}

like(layout_in($old), qr/^PGIDEM_ERR_SYSTEM\ 16$ .* ^offsetof\(pgidem_request,\ token\)/msx, '1.0 has a layout');
is(layout_in(source_path('client/c')), layout_in($old), 'and today\'s header keeps it');

my $expected = slurp_file(source_path('test/release/compatibility/old_program.out'));

for my $edition (@EDITIONS)
{
	for my $server ([ 'old', '1.0', $INSTALL_OLD{$edition} ], [ 'new', $RELEASE, $INSTALL{$edition} ])
	{
		my ($name, $release, $install) = @{$server};
		my $database = new_database($node, $edition, $name, $install);

		for my $library (sort keys %libraries)
		{
			local $ENV{LD_LIBRARY_PATH} = $libraries{$library};

			is(output_of("$work/old_program", $node->connstr($database), "library $library"),
				"version $library\n$expected", "library $library with $edition $release");
		}

		# Each library stored the same requests, in a scope of its own.
		is( $node->safe_psql(
				$database, q{
				SELECT DISTINCT count(DISTINCT scope) FROM idempotency.idempotency_keys
				 GROUP BY key, operation, fingerprint, subject, state, attempt, takeover, status, result, body, checkpoint}),
			2,
			"both libraries store the same records in $edition $release");
	}
}

done_testing();
