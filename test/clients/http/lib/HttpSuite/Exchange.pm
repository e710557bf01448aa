# One HTTP request on a socket of its own.  The usual clients would mend or
# refuse the odd requests that the suite must send, and cannot hang up midway.
package HttpSuite::Exchange;

use v5.32;
use warnings;
use experimental 'signatures';

use IO::Select;
use IO::Socket::INET;
use List::Util qw(min pairmap);

my $PATIENCE = 20;    # seconds

sub start($class, $url, @request)
{
	my ($address) = $url =~ m{\Ahttp://([^/]+)} or die "not an http URL: $url\n";
	my $socket = IO::Socket::INET->new($address) or die "cannot connect to $url: $@\n";
	$socket->blocking(0);
	return bless({ socket => $socket, address => $address, input => '' }, $class)->send_request(@request);
}

# Sends the head, then the pieces of the body until the server answers or leaves.
sub send_request($self, $line, $headers, @pieces)
{
	my $head = join '', "$line HTTP/1.1\r\nHost: $self->{address}\r\n", (pairmap { "$a: $b\r\n" } @$headers), "\r\n";
	for my $piece (\$head, @pieces)
	{
		last unless $self->send_piece($piece);
	}
	return $self;
}

sub send_piece($self, $piece)
{
	my $select = IO::Select->new($self->{socket});
	my $sent = 0;
	while ($sent < length $$piece)
	{
		my ($readable) = IO::Select->select($select, $select, undef, $PATIENCE)
		  or die "the server neither reads nor answers\n";
		return 0 if @$readable;
		$sent += syswrite($self->{socket}, $$piece, 1 << 20, $sent) // return 0;
	}
	return 1;
}

sub has_input($self, $seconds = 0)
{
	my @ready = IO::Select->new($self->{socket})->can_read($seconds);
	return scalar @ready;
}

sub hang_up($self) { return close $self->{socket}; }

sub read_more($self)
{
	$self->has_input($PATIENCE) or die "no answer within $PATIENCE s\n";
	return sysread $self->{socket}, $self->{input}, 1 << 20, length $self->{input};
}

sub take($self, $length)
{
	$self->read_more or die "the answer was cut short\n" while length $self->{input} < $length;
	return substr $self->{input}, 0, $length, '';
}

sub take_line($self)
{
	$self->read_more or die "the answer was cut short\n" while index($self->{input}, "\r\n") < 0;
	return substr $self->take(index($self->{input}, "\r\n") + 2), 0, -2;
}

sub pass_on($self, $length, $sink)
{
	while ($length > 0)
	{
		my $piece = $self->take(min($length, 1 << 16));
		$length -= length $piece;
		$sink->($piece);
	}
	return;
}

sub read_body($self, $headers, $sink)
{
	return $self->pass_on($headers->{'content-length'}, $sink) if exists $headers->{'content-length'};

	if (exists $headers->{'transfer-encoding'})
	{
		while (my $length = hex $self->take_line)
		{
			$self->pass_on($length, $sink);
			$self->take_line;
		}
		return $self->take_line;
	}
	do { $self->pass_on(length $self->{input}, $sink) } while $self->read_more;
	return;
}

# The status, the body, and the headers by lower-case name, with repeats joined.
# If there is a $sink, it gets the body piece by piece instead.
sub answer($self, $sink = undef)
{
	my ($status) = $self->take_line =~ m{\AHTTP/1\.[01] (\d{3})} or die "the answer is not HTTP\n";
	my %headers;
	while (length(my $line = $self->take_line))
	{
		my ($name, $value) = $line =~ /\A([^:\s]+):[ \t]*(.*)\z/s or die "a malformed header: $line\n";
		$headers{ lc $name } = join ', ', $headers{ lc $name } // (), $value;
	}
	my $body = '';
	$self->read_body(\%headers, $sink // sub ($piece) { $body .= $piece }) if $status != 204;
	return { status => $status, headers => \%headers, body => $body };
}

1;
