# Usage: perl compare.pl SEED STEPS
#
# Makes every pair of calls in one transaction and then a random sequence, runs
# them through psql, and compares every answer with the model's.  Durations are
# whole hours, and time passes by moving the stored timestamps back, so nothing
# sleeps and nothing is left to the scheduler.  A prepared transaction stands in
# for a second session.
use strict;
use warnings;

use FindBin;
use IPC::Run qw(run);
use List::Util qw(max);
use Test::More;

use lib $FindBin::Bin;
use Calls qw(pick functions random_key random_arguments takes literal query);
use HttpModel;
use Model qw(id_of);

my ($seed, $steps) = @ARGV;
my $model = HttpModel->new(ttl => 4, message_ttl => 5, lease => 2);
my @script;    # steps: the SQL, and the answer expected if it has one
my %seen;
my $tokens = 0;

# Tokens go by the names of psql variables, since the server chooses some.
sub new_token
{
	my $name = 't' . ++$tokens;
	push @script, { sql => sprintf '\set %s 00000000-0000-4000-8000-%012d', $name, $tokens };
	return $name;
}

# Mostly the key's current token.  A claim mostly brings none, or a new one.
sub random_token
{
	my ($function, %key) = @_;
	my $current = ($model->{records}{ id_of(\%key) } // {})->{token} // 'unknown';

	return pick(undef, undef, new_token()) if $function =~ /^(?:claim|http_begin)$/x && rand() < 0.75;
	return $current eq 'unknown' || rand() < 0.15 ? new_token() : $current;
}

sub call
{
	my ($function, %given) = @_;

	%given = (random_key(), %given);
	$given{token} = random_token($function, %given) if takes($function, 'token') && !exists $given{token};

	my $arguments = random_arguments($function, %given);
	my $new_token = $function =~ /^(?:first_time|run)/x ? 'unknown' : 't' . ++$tokens;
	my $expected = $model->$function({ %{$arguments}, new_token => $new_token }) // return;

	$seen{ "$function " . ($expected =~ /^([[:alpha:]]\w*)/x ? $1 : $expected ? 'some' : 'none') }++;
	push @script, { expected => $expected, sql => query($function, $arguments, $new_token) };
	return;
}

sub any_call
{
	my (%given) = @_;

	return call(
		pick(
			('claim') x 10, (qw(verify recover complete release checkpoint inspect http_begin http_finish)) x 3,
			(qw(first_time extend run import_key)) x 2, qw(first_time_batch fail recover_next forget list_keys),
			pick(qw(erase erase purge purge purge retain retain erase_scope))),
		%given);
}

sub command
{
	my ($sql) = @_;
	push @script, { sql => "$sql;" };
	return;
}

sub pass_time
{
	my $hours = shift // pick(1, 1, 2, 5);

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
	my (%given) = @_;
	my $before = $model->copy;

	command('SAVEPOINT s');
	any_call(%given) for 0 .. rand 3;
	return command('RELEASE s') if pick(0, 1);
	$model = $before;
	return command('ROLLBACK TO s');
}

# While the transaction is prepared, make calls that do not wait for it.
sub meet_prepared
{
	my ($before, %given) = @_;
	my $after = $model;

	command("PREPARE TRANSACTION 'other'");
	for (0 .. rand 6)
	{
		$model = $before->copy;
		$model->{elsewhere} = $after;
		command('BEGIN');
		call(
			pick(
				qw(claim claim claim verify run first_time first_time_batch http_begin),
				qw(inspect list_keys recover recover_next forget retain import_key purge)),
			%given);
		command('ROLLBACK');
	}
	$model = $after;
	return;
}

sub transaction
{
	my $before = $model->copy;
	my $ending = pick(qw(COMMIT COMMIT ROLLBACK));
	my %given = pick(0, 1) ? random_key() : ();

	command('BEGIN ISOLATION LEVEL ' . pick('READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE'));
	pick((\&any_call) x 5, \&savepoint)->(%given) for 0 .. rand 5;

	# The reference leaves open whether a claim with the record's own token counts
	# as "being acquired", and whether a key that was forgotten and taken again
	# still replays meanwhile.
	my $prepared =
	  pick(0, 1) && !$model->{renewed} && !grep { $model->{acquired}{$_} } keys %{ $model->{forgotten} };
	meet_prepared($before, %given) if $prepared;
	$model = $before if $ending eq 'ROLLBACK';
	return command($prepared ? "$ending PREPARED 'other'" : $ending);
}

# Make calls, and take them back.
sub undone
{
	my ($begin, $rollback, $calls) = @_;
	my $before = $model->copy;

	command($begin);
	$calls->();
	$model = $before;
	return command($rollback);
}

# Give a key a record of some age, and follow each call on it with every other.
sub every_pair
{
	my ($key, $takeover, $ending, $age) = @_;
	my %given = (scope => 'pairs', key => $key, fingerprint => 1, request => 1, operation => 'pay');

	if (defined $takeover)
	{
		my $token = new_token();

		call('claim', %given, token => $token, takeover => $takeover, ttl => 3, lease => 1, subject => 'ann');
		call($ending, %given, token => $token) if $ending;
		pass_time($age);
		$model->commit;
	}
	for my $first (functions())
	{
		undone(
			'BEGIN', 'ROLLBACK',
			sub {
				call($first, %given, subject => undef, work => 'echo', keys => [$key], fingerprints => [1]);
				for my $second (functions())
				{
					undone('SAVEPOINT s', 'ROLLBACK TO s', sub { call($second, %given) });
				}
			});
	}
	%{ $model->{records} } = ();
	return command('DELETE FROM idempotency.idempotency_keys');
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
every_pair(@{$_})
  for ['absent'], [ 'running', 0, undef, 0 ], [ 'in doubt', 0, undef, 2 ], [ 'lapsed', 1, undef, 2 ],
  [ 'completed', 0, 'complete', 2 ], [ 'released', 0, 'release', 2 ], [ 'expired', 0, 'complete', 5 ];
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
	(map { "run $_" } qw(acquired replay in_progress in_doubt mismatch erased P0001)),
	(map { "first_time_batch $_" } qw(some none ID003 ID004)),
	(map { "inspect $_" } qw(processing completed failed released none)),
	(map { "http_begin $_" } qw(acquired replay in_progress in_doubt mismatch erased)),
	(map { "http_finish $_" } qw(stored free in_doubt ID001 ID002)),
	(map { ("list_keys $_", "erase_scope $_") } qw(some none)),
	(map { "forget $_" } qw(t f ID003)),
	(map { "import_key $_" } qw(t f)),
	(map { "retain $_" } qw(some none)),
	(map { "recover_next $_" } qw(a b none)),
	'verify available', 'recover acquired', 'recover erased');
is_deeply([ grep { !$seen{$_} } @wanted ], [], 'every outcome and error came up');
done_testing();
