# A throwaway Redis, on a Unix socket and the same disk as PostgreSQL.
package Bench::Redis;

use v5.28;
use warnings;
use experimental 'signatures';

use Exporter qw(import);

use Bench::Process qw(output_of start_process);

our @EXPORT_OK = qw(start_redis count_redis_keys);

# Snapshots and rewrites of the log are off, as checkpoints are.
sub start_redis ($name, @settings)
{
	my $socket = "$ENV{SANDBOX}/$name.sock";
	my $pid    = start_process(
		sub { -S $socket },
		qw(redis-server --port 0 --auto-aof-rewrite-percentage 0), @settings,
		'--save', q{}, '--logfile', "$name.log", '--dir', $ENV{SANDBOX}, '--unixsocket', $socket);
	return { socket => $socket, pid => $pid };
}

sub count_redis_keys ($redis)
{
	return output_of('redis-cli', '-e', '-s', $redis->{socket}, 'dbsize');
}

1;
