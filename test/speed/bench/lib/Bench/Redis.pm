# A throwaway Redis, on a Unix socket and the same disk as PostgreSQL.
package Bench::Redis;

use v5.28;
use warnings;
use experimental 'signatures';

use Carp        qw(croak);
use Exporter    qw(import);
use IPC::Run    qw(run start);
use Time::HiRes qw(sleep);

our @EXPORT_OK = qw(start_redis redis);

my $socket = "$ENV{SANDBOX}/redis.sock";
my $server;

# Returns the socket.  Rewrites of the log are off, as checkpoints are.
sub start_redis ()
{
	$server = start [
		qw(redis-server --port 0 --appendonly yes --auto-aof-rewrite-percentage 0),
		'--save', q{}, '--logfile', 'redis.log',
		'--dir', $ENV{SANDBOX}, '--unixsocket', $socket
	];
	sleep 0.05 until run [ 'redis-cli', '-s', $socket, 'ping' ], '>&', \my $ignored;
	return $socket;
}

sub redis (@command)
{
	run [ 'redis-cli', '-e', '-s', $socket, @command ], \undef, \my $reply
	  or croak "Redis refused $command[0]";
	return $reply =~ s/\n\z//r;
}

END
{
	local $? = 0;
	$server->kill_kill if $server;
}

1;
