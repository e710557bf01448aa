#!/usr/bin/env perl
# Usage: delay.pl SECONDS SOCKET TARGET
#
# Relays a Unix socket to another, and holds back every reply for that
# long, as a network would.  A reply does not wait for those before it.
use v5.28;
use warnings;

use IO::Select;
use IO::Socket::UNIX;
use List::Util  qw(max);
use Time::HiRes qw(time);

my ($delay, $path, $target) = @ARGV;
my $listener = IO::Socket::UNIX->new(Local => $path, Listen => 64) or die "cannot listen on $path: $!\n";
my $sockets  = IO::Select->new($listener);
my (%peer, %is_server, @held);

local $SIG{PIPE} = 'IGNORE';
while (1)
{
	for my $socket ($sockets->can_read(@held ? max(0, $held[0][0] - time) : undef))
	{
		if ($socket == $listener)
		{
			my $client = $socket->accept;
			my $server = IO::Socket::UNIX->new($target) or die "cannot connect to $target: $!\n";
			@peer{ $client, $server } = ($server, $client);
			$is_server{$server} = 1;
			$sockets->add($client, $server);
		}
		elsif (!sysread $socket, my $bytes, 65_536)
		{
			my @ends = grep { defined } $socket, $peer{$socket};
			$sockets->remove(@ends);
			delete @peer{@ends};
			delete @is_server{@ends};
		}
		elsif ($is_server{$socket}) { push @held, [ time + $delay, $peer{$socket}, $bytes ] }
		elsif ($peer{$socket})      { syswrite $peer{$socket}, $bytes }
	}
	while (@held && $held[0][0] <= time)
	{
		my (undef, $client, $bytes) = @{ shift @held };
		syswrite $client, $bytes;
	}
}
