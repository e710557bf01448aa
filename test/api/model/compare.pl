# Usage: perl compare.pl SEED STEPS
#
# Makes a random sequence of calls, runs it through psql, and compares every
# answer with the model's.  Durations are whole hours, and time passes by
# moving the stored timestamps back, so nothing sleeps and nothing is left to
# the scheduler.  A prepared transaction stands in for a second session.
use strict;
use warnings;

use FindBin;
use IPC::Run qw(run);
use List::Util qw(max);
use Test::More;

use lib $FindBin::Bin;
use Model;

my ($seed, $steps) = @ARGV;
my $model = Model->new(ttl => 4, lease => 2);
my @script;    # steps: the SQL, and the answer expected if it has one
my %seen;
my $tokens = 0;

my %ARGUMENTS = (
	claim => [qw(scope key fingerprint operation ttl lease takeover subject token)],
	verify => [qw(scope key fingerprint operation)],
	first_time => [qw(scope key fingerprint operation ttl wait)],
	recover => [qw(scope key lease)],
	complete => [qw(scope key token result status body)],
	fail => [qw(scope key token result status body)],
	release => [qw(scope key token)],
	checkpoint => [qw(scope key token checkpoint)],
	extend => [qw(scope key token lease)],
	erase => [qw(scope key subject)],
	purge => [],);

sub pick
{
	my (@choices) = @_;
	return $choices[ rand @choices ];
}

# Tokens go by the names of psql variables, since the server chooses some.
sub new_token
{
	my $name = 't' . ++$tokens;
	push @script, { sql => sprintf '\set %s 00000000-0000-4000-8000-%012d', $name, $tokens };
	return $name;
}

sub random_arguments
{
	my ($function) = @_;
	my %all = (scope => pick(qw(a a a b)), key => pick(qw(k K k2)));
	my $row = $model->{records}{"$all{scope}/$all{key}"} // {};
	my $token = ($row->{token} // 'unknown') eq 'unknown' || rand() < 0.15 ? new_token() : $row->{token};

	%all = (
		%all,
		fingerprint => pick(undef, ('\x' . '11' x 32) x 8, '\x' . '22' x 32),
		operation => pick(q{}, ('pay') x 9),
		ttl => pick(undef, 1, 3, 6),
		lease => pick(undef, 1, 3),
		wait => 0,
		takeover => pick(0, 1),
		subject => pick(undef, 'ann', 'bo'),
		token => $function eq 'claim' ? pick(undef, undef, new_token(), $token) : $token,
		result => pick(undef, '{"n": 1}', '{"n": 1}', 'null'),
		status => pick(undef, 201, 201),
		body => pick(undef, undef, '\x', '\x00ff'),
		checkpoint => pick(1 .. 9));
	$all{ pick(qw(key subject)) } = undef if $function eq 'erase' && $all{subject};
	return { %all{ @{ $ARGUMENTS{$function} } } };
}

sub literal
{
	my ($name, $value) = @_;

	return 'NULL' if !defined $value;
	return ":'$value'" if $name eq 'token';
	return $name =~ /ttl|lease|wait/x ? "'$value h'" : "'$value'";
}

sub call
{
	my ($function) = @_;
	my $arguments = random_arguments($function);
	my $sql = "idempotency.$function("
	  . join(', ', map { "$_ => " . literal($_, $arguments->{$_}) } sort keys %{$arguments}) . ')';
	my $new_token = $function eq 'first_time' ? 'unknown' : 't' . ++$tokens;
	my $expected = $model->$function({ %{$arguments}, new_token => $new_token });

	$seen{"$function $1"}++ if $expected =~ /^([[:alpha:]]\w*)/x;
	push @script,
	  {
		expected => $expected,
		sql => $function =~ /claim|verify|recover/x
		? "SELECT shown(c) AS answer, c.token AS $new_token FROM $sql c"
		: $function eq 'extend' ? "SELECT hours_to($sql) AS answer"
		: "SELECT $sql AS answer"
	  };
	return;
}

sub any_call
{
	return call(
		pick(
			('claim') x 10, (qw(verify recover complete release checkpoint)) x 3,
			qw(first_time first_time fail extend extend), pick(qw(erase purge purge))));
}

sub command
{
	my ($sql) = @_;
	push @script, { sql => "$sql;" };
	return;
}

sub pass_time
{
	my $hours = pick(1, 1, 2, 5);

	$model->{now} += $hours;
	command("CALL pass_time('$hours h')");
	push @script,
	  {
		sql => "SELECT coalesce(string_agg(scope || '/' || key, ' ' ORDER BY scope, key), '') AS answer "
		  . 'FROM idempotency.in_doubt',
		expected => $model->in_doubt
	  };
	return;
}

sub change_policy
{
	my %policy = (ttl => pick(undef, 2, 7), lease => pick(undef, 1, 4));

	$model->{policies}{pay} = \%policy;
	return command('UPDATE idempotency.policies SET '
		  . join(', ', map { "$_ = " . literal($_, $policy{$_}) } qw(ttl lease)));
}

sub savepoint
{
	my $before = $model->copy;

	command('SAVEPOINT s');
	any_call() for 0 .. rand 3;
	return command('RELEASE s') if pick(0, 1);
	$model = $before;
	return command('ROLLBACK TO s');
}

# While the transaction is prepared, make the calls that never wait for it.
sub meet_prepared
{
	my ($before) = @_;
	my $after = $model;

	command("PREPARE TRANSACTION 'other'");
	for (0 .. rand 6)
	{
		$model = $before->copy;
		$model->{elsewhere} = $after;
		command('BEGIN');
		call(pick(qw(claim claim claim verify recover first_time purge)));
		command('ROLLBACK');
	}
	$model = $after;
	return;
}

sub transaction
{
	my $before = $model->copy;
	my $ending = pick(qw(COMMIT COMMIT ROLLBACK));

	command('BEGIN ISOLATION LEVEL ' . pick('READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE'));
	pick((\&any_call) x 5, \&savepoint)->() for 0 .. rand 5;

	# The reference leaves open whether a renewal counts as "being acquired".
	my $prepared = pick(0, 1) && !$model->{renewed};
	meet_prepared($before) if $prepared;
	$model = $before if $ending eq 'ROLLBACK';
	return command($prepared ? "$ending PREPARED 'other'" : $ending);
}

# An error is an answer too, and undoes only its own statement.
sub script_text
{
	my ($step) = @_;

	return "$step->{sql}\n" if !defined $step->{expected};
	return join "\n", '\set ON_ERROR_STOP off', "$step->{sql} \\gset", '\set ON_ERROR_STOP on',
	  '\if :ERROR', '\echo :SQLSTATE', '\else', '\echo :answer', '\endif',
	  '\echo ' . ($step->{expected} =~ /\|(t\d+)\|/x ? ":$1" : q{-}) . "\n";
}

srand $seed;
for (1 .. $steps)
{
	pick((\&any_call) x 14, (\&pass_time) x 3, (\&transaction) x 3, pick(\&change_policy, \&any_call))->();
	$model->commit;
}

my $input = join q{}, "\\i $FindBin::Bin/setup.sql\n", map { script_text($_) } @script;
my $finished = run([qw(psql -Xq -v ON_ERROR_STOP=on -v ON_ERROR_ROLLBACK=on)], \$input, \my $output, \my $errors);
my @lines = split /\n/x, $output, -1;
my $agreed = 0;

for my $at (grep { defined $script[$_]{expected} } 0 .. $#script)
{
	my ($got, $token) = splice @lines, 0, 2;

	last if !defined $token;
	$got =~ s/\|.*//x if $script[$at]{expected} eq 'in_progress';
	if ($got ne $script[$at]{expected} =~ s/\|t\d+\|/|$token|/xr)
	{
		diag("$_->{sql}  -- " . ($_->{expected} // q{}))
		  for grep { $_->{sql} !~ /^\\set/x } @script[ max(0, $at - 40) .. $at ];
		diag("the server said: $got");
		last;
	}
	$agreed++;
}
ok($finished, 'the script ran to its end') or diag(substr $errors, -1000);
is($agreed, scalar(grep { defined $_->{expected} } @script), "seed $seed: $agreed answers agree with the model");

my @wanted = (
	(map { "claim $_" } qw(acquired replay in_progress in_doubt mismatch erased ID002)),
	(map { "first_time $_" } qw(t f ID003 ID004)),
	(map { "complete $_" } qw(ID001 ID002 ID005)),
	'verify available', 'recover acquired');
is_deeply([ grep { !$seen{$_} } @wanted ], [], 'every outcome and error came up');
done_testing();
