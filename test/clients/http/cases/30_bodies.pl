# Request bodies: their fingerprints, their way to the handler, and their limit.
use v5.32;
use warnings;
use experimental 'signatures';

use Digest::SHA qw(sha256_hex);
use IO::Compress::Deflate qw(deflate);
use IO::Compress::Gzip qw(gzip);
use Test::More;

use HttpSuite;

my $LIMIT = 1 << 20;
my $JSON = 'application/json';
my $FORM = 'application/x-www-form-urlencoded';
my @CHUNKED = ('Transfer-Encoding' => 'chunked');

sub gzipped($text, @options) { gzip(\$text, \my $bytes, @options); return $bytes; }
sub deflated($text)          { deflate(\$text, \my $bytes);        return $bytes; }
sub chunk($bytes)            { return \sprintf("%x\r\n%s\r\n", length $bytes, $bytes); }
sub encoded($coding, $bytes) { return (body => $bytes, send => [ 'Content-Encoding' => $coding ]); }

sub upload($boundary, $note, $content)
{
	return (
		type => "multipart/form-data; boundary=$boundary",
		body => join "\r\n",
		"--$boundary", 'Content-Disposition: form-data; name="note"', '', $note,
		"--$boundary", 'Content-Disposition: form-data; name="file"; filename="a.bin"',
		'Content-Type: application/octet-stream', '', $content, "--$boundary--", '');
}

# Whether the record has the fingerprint that every other middleware would give it.
sub has_fingerprint($r, $body, $type)
{
	return sql(
		q{SELECT fingerprint = idempotency.fingerprint_request(decode($3, 'hex'), $4, $5)
			FROM idempotency.idempotency_keys WHERE (scope, key) = ($1, $2)},
		$r->@{qw(client key)}, unpack('H*', $body), $type, $r->{target}) eq 't';
}

# Sends a request, then changes that leave it the same, then ones that do not.
sub compare($name, $r, $same, @others)
{
	my $first = post($r);
	is_first($first, 201, $name);
	is_replay(post($r, @$same, to => 1), $first, "$name: the same");
	is_problem(post($r, @$_), 'mismatch', "$name: another") for @others;
	is(payments($r), 1, $name);
	return $first;
}

sub digest_in($answer) { return member($answer, 'sha256'); }

test 'bodies of every kind' => sub {
	my $bytes = join '', map { chr } 0 .. 255;
	my %kinds = (
		'empty' => [ [ body => '', type => undef ], [], [ body => ' ' ] ],
		'empty JSON' => [ [ body => '' ], [], [ body => '{}' ] ],
		'JSON' => [
			[ body => qq({"a": 10, "b": "\xC3\xA9"}) ],
			[ body => qq(\xEF\xBB\xBF{"b":"\\u00e9",\r\n"a":1e1}), type => 'Application/JSON; charset=utf-8' ],
			[ body => '{"a": 10, "b": "e"}' ]
		],
		'a long integer' => [ [ body => '[9007199254740993]' ], [], [ body => '[9007199254740992]' ] ],
		'JSON with NUL' => [ [ body => '["a\u0000b"]' ], [], [ body => '["a\u0000c"]' ] ],
		'malformed JSON' => [ [ body => qq({"a": \xFF\0) ], [], [ body => qq({"a": \xFE\0) ] ],
		'form' => [ [ body => 'a=1&b=x+y', type => $FORM ], [ body => 'b=x%20y&a=1' ], [ body => 'a=2&b=x+y' ] ],
		'upload' => [
			[ upload('one', 'n', $bytes) ], [ upload('another', 'n', $bytes) ], [ upload('one', 'n', "$bytes.") ]
		],
		'malformed upload' => [
			[ body => '--b and no end', type => 'multipart/form-data; boundary=b' ], [], [ body => '--b and no End' ]
		],
		'binary' => [ [ body => $bytes, type => 'application/octet-stream' ], [], [ body => "$bytes\0" ] ]);

	for my $name (sort keys %kinds)
	{
		my ($original, @changes) = $kinds{$name}->@*;
		my $r = request('/transaction?a=%C3%A9', @$original);
		is(digest_in(compare($name, $r, @changes)), sha256_hex($r->{body}), "$name: reaches the handler");
		ok(has_fingerprint($r, $r->@{qw(body type)}), "$name: its fingerprint");
	}
};

test 'compressed bodies', 'full' => sub {
	my $text = '{"amount": 10}';
	my $r = request('/transaction', encoded('gzip', gzipped($text, Time => 1)));
	my $first = compare(
		'gzip', $r,
		[ encoded('GZIP', gzipped($text, Time => 2)) ],
		[ body => gzipped('{"amount": 11}') ],
		[ body => $r->{body} . gzipped('a second member') ]);
	is(digest_in($first), sha256_hex($r->{body}), 'the handler gets it as sent');
	ok(has_fingerprint($r, $text, $JSON));
	is_replay(post($r, encoded('deflate', deflated($text))), $first, 'deflate');
	is_replay(post($r, encoded('identity', $text)), $first, 'identity');

	for my $case ([ 'gzip', substr $r->{body}, 0, -9 ], [ 'deflate', $text ], [ 'compress', $text ])
	{
		my $odd = request('/transaction', encoded(@$case));
		compare("unreadable $case->[0]", $odd, [], [ body => "x$odd->{body}" ]);
		ok(has_fingerprint($odd, $odd->{body}, undef), "unreadable $case->[0]: its fingerprint");
	}
};

test 'bodies behind a parser', 'full' => sub {
	my $r = request('/parsed', body => '{"a": 10, "b": [1, 2]}');
	compare('JSON', $r, [ body => '{"b":[1,2],"a":1e1}' ], [ body => '{"a": 10, "b": [2, 1]}' ]);
	ok(has_fingerprint($r, $r->{body}, $JSON), 'JSON: its fingerprint');

	$r = request('/parsed', body => 'a=1&b=x+y&a=2', type => $FORM);
	compare('form', $r, [ body => 'b=x%20y&a=1&a=2' ], [ body => 'a=2&b=x+y&a=1' ], [ body => 'a=3&b=x+y&a=2' ]);
	ok(has_fingerprint($r, $r->{body}, $FORM), 'form: its fingerprint');

	compare(
		'upload', request('/parsed', upload('one', 'n', "\xFF1")),
		[ upload('another', 'n', "\xFF1") ],
		[ upload('one', 'n', "\xFE1") ],
		[ upload('one', 'm', "\xFF1") ]);
	compare('empty', request('/parsed', body => '', type => undef), [], [ body => '{"a": 1}', type => $JSON ]);

	# A parser may round these to one number.  That is an error, never a replay.
	$r = request('/parsed', body => '{"account": 9007199254740993}');
	my @statuses = map { $_->{status} } post($r), post($r, body => '{"account": 9007199254740992}');
	like("@statuses, paid " . payments($r), qr/\A(201 422, paid 1|500 500, paid 0|500 201, paid 1)\z/);
};

test 'a body at the limit, and one past it' => sub {
	for my $case ([ '/transaction', $LIMIT ], option('basic') ? () : ([ '/external', $LIMIT ], [ '/named', 1000 ]))
	{
		my ($target, $limit) = @$case;
		my $r = request($target, type => 'application/octet-stream', body => 'x' x $limit);
		is_problem(post($r, body => "$r->{body}x"), 'body_too_large', $target);
		is_problem(post($r, encoded('gzip', gzipped("$r->{body}x"))), 'body_too_large', "$target, once inflated")
		  unless option('basic');
		is_problem(post($r, pieces => [ map { chunk($_) } $r->{body}, 'x', '' ], send => \@CHUNKED),
			'body_too_large', "$target, in chunks")
		  if option('chunked');
		is_free($r);

		my $first = post($r);
		is(digest_in($first), sha256_hex($r->{body}), $target);
		is_replay(post($r, pieces => [ map { chunk($_) } 'x', substr($r->{body}, 1), '' ], send => \@CHUNKED), $first)
		  if option('chunked');
		is(payments($r), 1);
	}
};

test 'a huge body takes no memory', 'processes' => sub {
	my $r = request('/transaction', type => 'application/octet-stream');
	my $megabyte = 'x' x $LIMIT;
	my $before = instance(0)->peak_memory;

	is_problem(post($r, pieces => [ (\$megabyte) x 192 ], send => [ 'Content-Length' => 192 * $LIMIT ]),
		'body_too_large', 'declared');
	is_problem(post($r, pieces => [ (chunk($megabyte)) x 192, chunk('') ], send => \@CHUNKED),
		'body_too_large', 'in chunks')
	  if option('chunked');
	is_problem(post($r, encoded('gzip', gzipped($megabyte) x 192)), 'body_too_large', 'compressed')
	  unless option('basic');

	cmp_ok($before, '>', 0, 'the memory can be read');
	cmp_ok(instance(0)->peak_memory - $before, '<', 96, 'MB of growth');
	is_free($r);
};

test 'a body that is cut short takes no key' => sub {
	for my $mode (modes)
	{
		my $r = request("/$mode", type => 'text/plain', body => 'pay 1000');
		begin($r, pieces => [ \'pay 1' ], send => [ 'Content-Length' => 8 ])->hang_up;
		let_it_notice();
		is(digest_in(post($r)), sha256_hex($r->{body}));
		is(payments($r), 1);
	}
};

1;
