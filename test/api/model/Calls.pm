# Random arguments for each call, and the query that makes it.
package Calls;

use strict;
use warnings;

use Exporter qw(import);

our @EXPORT_OK = qw(pick functions random_key random_arguments takes literal query);

my %ARGUMENTS = (
	claim => [qw(scope key fingerprint operation ttl lease takeover subject token)],
	verify => [qw(scope key fingerprint operation)],
	run => [qw(scope key request work operation ttl subject)],
	first_time => [qw(scope key fingerprint operation ttl wait)],
	first_time_batch => [qw(scope keys fingerprints operation ttl wait)],
	complete => [qw(scope key token result status body)],
	fail => [qw(scope key token result status body)],
	release => [qw(scope key token)],
	checkpoint => [qw(scope key token checkpoint)],
	extend => [qw(scope key token lease)],
	http_begin => [qw(scope key fingerprint method operation ttl lease takeover subject token)],
	http_finish => [qw(scope key token mode status body override started)],
	inspect => [qw(scope key)],
	list_keys => [qw(scope subject after_key max_keys)],
	erase_scope => [qw(scope)],
	recover => [qw(scope key lease)],
	recover_next => [qw(operation max_keys lease)],
	erase => [qw(scope key subject)],
	forget => [qw(scope key)],
	retain => [qw(operation ttl scope)],
	import_key => [qw(scope key fingerprint operation any_payload state result status body finished_at ttl subject)],
	purge => [],);

# CALL stands for the call, and TOKEN for the psql variable that keeps its token.
my %QUERIES = (
	(map { $_ => 'SELECT shown(c) AS answer, c.token AS TOKEN FROM CALL c' } qw(claim verify run recover http_begin)),
	list_keys => q{SELECT coalesce(string_agg('/' || key || ' ' || shown(r), ','), '') AS answer FROM CALL r},
	extend => 'SELECT hours_to(CALL) AS answer',
	inspect => q{SELECT coalesce(max(shown(r)), '') AS answer FROM CALL r},
	first_time_batch => q{SELECT coalesce(string_agg(ordinal || ' ' || key, ','), '') AS answer FROM CALL},
	recover_next =>
	  q{SELECT coalesce(string_agg(shown(r), ','), '') AS answer, (array_agg(token))[1] AS TOKEN FROM CALL r},);

sub pick
{
	my (@choices) = @_;
	return $choices[ rand @choices ];
}

sub functions
{
	my @names = sort keys %ARGUMENTS;
	return @names;
}

sub takes
{
	my ($function, $name) = @_;
	return scalar grep { $_ eq $name } @{ $ARGUMENTS{$function} };
}

sub random_key
{
	return (scope => pick(qw(a a a b)), key => pick(qw(k K k2)));
}

# A fingerprint goes by the JSON that it is taken of.
sub random_fingerprint
{
	return pick(undef, (1) x 12, 2);
}

# The arguments whose good values depend on the call.
sub special_arguments
{
	my ($function, %all) = @_;

	return (pick(qw(key subject)) => undef) if $function eq 'erase' && $all{subject};
	return (operation => pick(undef, $all{operation})) if $function eq 'recover_next';
	return (scope => pick(undef, $all{scope}), ttl => pick(2, 5, 8)) if $function eq 'retain';
	return (operation => pick(undef, 'pay', 'pay'), fingerprint => $all{fingerprint} // 2) if $function eq 'http_begin';
	return (status => pick(201, 201, 402, 409, 422, 429, 500)) if $function eq 'http_finish';
	return if $function ne 'import_key';
	return map { $_ => undef } $all{any_payload} ? 'fingerprint' : (),
	  $all{state} eq 'in_doubt' ? qw(result status body) : ();
}

# Arguments for a call; %given has at least the scope, key and token.
sub random_arguments
{
	my ($function, %given) = @_;
	my @keys = ((map { pick(qw(k K k2 k3)) } 1 .. rand 3), $given{key});
	my %all = (
		keys => \@keys,
		fingerprint => random_fingerprint(),
		fingerprints => pick(undef, ([ map { random_fingerprint() } @keys ]) x 5),
		request => random_fingerprint() // 2,
		work => pick(qw(echo echo return_null raise_error)),
		operation => pick(q{}, ('pay') x 12),
		ttl => pick(undef, 1, 3, 6),
		lease => pick(undef, 1, 3),
		wait => 0,
		takeover => pick(0, 1),
		subject => pick(undef, 'ann', 'bo'),
		result => pick(undef, '{"n": 1}', '{"n": 1}', 'null'),
		status => pick(undef, 201, 201),
		body => pick(undef, undef, '\x', '\x00ff'),
		checkpoint => pick(1 .. 9),
		max_keys => pick(1, 1, 2, 9),
		after_key => pick(q{}, q{}, 'K', 'k'),
		method => pick(('POST') x 5, 'PUT'),
		mode => pick(qw(transaction external external)),
		override => pick((undef) x 5, qw(keep release withhold)),
		started => pick(0, 1),
		any_payload => pick(0, 1),
		state => pick(qw(completed failed in_doubt in_doubt)),
		finished_at => pick(undef, 2, -1, -3),
		%given);

	%all = (%all, special_arguments($function, %all));
	return { %all{ @{ $ARGUMENTS{$function} } } };
}

sub literal
{
	my ($name, $value) = @_;

	return 'NULL' if !defined $value;
	return ":'$value'" if $name eq 'token';
	return "idempotency.fingerprint('$value')" if $name eq 'fingerprint';
	return "clock_timestamp() + '$value h'" if $name eq 'finished_at';
	return "'$value h'" if $name =~ /ttl|lease|wait/x;
	return "'$value'" if !ref $value;
	return sprintf 'ARRAY[%s]::%s[]', join(', ', map { literal($name =~ s/s$//rx, $_) } @{$value}),
	  $name eq 'keys' ? 'text' : 'bytea';
}

# A query whose column "answer" is what the model should say.
sub query
{
	my ($function, $arguments, $new_token) = @_;
	my %named = %{$arguments};

	# With no target, a JSON body has the fingerprint of its value.
	@named{qw(key_header body target content_type)} = (delete @named{qw(key fingerprint)}, q{}, 'application/json')
	  if $function eq 'http_begin';
	my $list = join ', ', map { "$_ => " . literal($_, $named{$_}) } sort keys %named;

	return ($QUERIES{$function} // 'SELECT CALL AS answer') =~ s/TOKEN/$new_token/rx =~
	  s/CALL/idempotency.$function($list)/rx;
}

1;
