# A running program for each language, which makes calls through its client.
#
# It reads lines of CALL, KEY and PAYLOAD, and answers each with a line of
# OUTCOME, STATUS, BODY in hexadecimal, RESULT as JSON, and FAILED; or with
# "error" and an SQLSTATE or message.  Tabs part the fields.  The scope is "shop"
# and the operation "POST /payments".
#
#   once      inserts a payment, and responds with 201, every byte and a result
#   fail      the same, as a final error with 402
#   external  responds with 201 and the derived key
#   run       has the SQL function pay() do the work
package Drivers;

use v5.32;
use warnings;
use experimental 'signatures';

use Exporter   qw(import);
use IPC::Open2 qw(open2);
use JSON::PP   qw(decode_json);

our @EXPORT_OK = qw(call);

my %COMMANDS = (
	c      => ["$ENV{BUILT}/drive"],
	node   => [ 'node',       "$ENV{BUILT}/node/drive.mjs" ],
	python => [ $ENV{PYTHON}, 'test/clients/languages/drive.py' ],
	java   => [qw(java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC Drive)]);

# Each ends when its input does.
my %pipes;
for my $language (keys %COMMANDS)
{
	open2(my $from, my $to, @{ $COMMANDS{$language} });
	$pipes{$language} = [ $from, $to ];
}

# $way is a language and a call, as in "node once".
sub call($way, $key, $payload)
{
	my ($language, $call) = split q{ }, $way;
	my ($from, $to) = @{ $pipes{$language} };

	say {$to} join "\t", $call, $key, $payload;
	chomp(my $line = <$from> // die "the driver for $language has ended\n");

	my ($outcome, $status, $hex, $result, $failed) = split /\t/, $line;
	return { error => $status } if $outcome eq 'error';
	return {
		outcome => $outcome,
		status  => $status,
		body    => pack('H*', $hex),
		result  => decode_json($result),
		failed  => $failed
	};
}

1;
