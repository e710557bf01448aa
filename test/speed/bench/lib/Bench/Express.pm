# The contenders behind the Express route, and the table of their rates.
package Bench::Express;

use v5.28;
use warnings;
use experimental 'signatures';

use Exporter qw(import);

use Bench::Cluster qw(host_of);
use Bench::Process qw(output_of);
use Bench::Redis   qw(start_redis count_redis_keys);
use Bench::Route   qw(editions unprotected);
use Bench::Section qw(ratio record_table);

our @EXPORT_OK = qw(express_contenders record_rates);

# The sections of a run share one installation of the package.
my $PROJECT = "$ENV{BENCH_SHARED}/node";

# Node would take the others' turns for idleness, and drop code that it has compiled.
sub application ($protection, $way_to, @environment)
{
	return sub ($port) {
		my $host = $way_to->("$ENV{PGHOST}/.s.PGSQL.$ENV{PGPORT}") =~ s{/[^/]*\z}{}r;
		return ('env', 'NODE_ENV=production', "PGHOST=$host", @environment,
			qw(node --no-memory-reducer), "$PROJECT/app.js", $protection, $port);
	};
}

# $way_to gets a store's socket, and returns the socket through which to reach it.
sub express_contenders ($way_to)
{
	output_of('../../clients/node/install-package', $PROJECT, 'node') if !-e "$PROJECT/app.js";
	output_of('cp', 'node/app.js', $PROJECT);

	my $powertools = sub ($name, $label, @settings) {
		my $redis = start_redis($name, @settings);
		return {
			name       => $name,
			label      => $label,
			host       => host_of('extension'),
			redis      => $redis,
			count_keys => sub { count_redis_keys($redis) },
			command    => application('powertools', $way_to, 'REDIS_SOCKET=' . $way_to->($redis->{socket})),
		};
	};
	return editions(command => application('package', $way_to)),
	  $powertools->(durable  => 'Powertools, Redis with `appendfsync always`', qw(--appendonly yes --appendfsync always)),
	  $powertools->(defaults => q{Powertools, Redis's defaults (can lose keys)}),
	  unprotected(command => application('none', $way_to));
}

sub rates_of ($series, $contender)
{
	my ($own, $peer) = @{$series}{ $contender->{name}, 'durable' };
	return [
		$contender->{label},
		(map { $own->{$_} // q{} } qw(new replay)),
		map { $own->{$_} && $own != $peer ? ratio($own->{$_}, $peer->{$_}) : q{} } qw(new replay)
	];
}

sub record_rates ($title, $series, @contenders)
{
	return record_table(
		$title,
		[ 'protected by', 'new keys', 'replays', 'new keys against the durable Redis', 'replays against it' ],
		map { rates_of($series, $_) } @contenders);
}

1;
