# The SQL reference as a hash of records: no storage, no locks, and a clock
# that counts whole hours.  A call gives the text that the server should, or
# the SQLSTATE that it should raise.
package Model;

use strict;
use warnings;

use Storable qw(dclone);

our @COLUMNS = qw(outcome token attempt state result status body checkpoint
  retry_after created_at expires_at);

# "written" and "acquired" are the keys that the open transaction has touched,
# and "elsewhere" is the state of a prepared one.
sub new
{
	my ($class, %defaults) = @_;
	return bless { now => 0, records => {}, policies => {}, %defaults }, $class;
}

sub copy
{
	my ($self) = @_;
	return dclone($self);
}

sub commit
{
	my ($self) = @_;
	delete @{$self}{qw(written acquired renewed elsewhere)};
	return $self;
}

sub _same
{
	my ($one, $other) = @_;
	return ($one // 'NULL') eq ($other // 'NULL');
}

sub _id
{
	my ($call) = @_;
	return "$call->{scope}/$call->{key}";
}

sub _duration
{
	my ($self, $name, $call, $operation) = @_;
	return $call->{$name} // $self->{policies}{$operation}{$name} // $self->{$name};
}

sub _is_in_doubt
{
	my ($self, $row) = @_;
	return $row->{state} eq 'processing' && !$row->{takeover} && $row->{until} <= $self->{now};
}

sub _is_expired
{
	my ($self, $row) = @_;
	return !$self->_is_in_doubt($row) && $row->{until} + $row->{ttl} <= $self->{now};
}

sub _live
{
	my ($self, $call) = @_;
	my $row = $self->{records}{ _id($call) };
	return $row && !$self->_is_expired($row) ? $row : undef;
}

# The outcome table, for what is committed or this transaction's own.
sub _judge
{
	my ($self, $row, $call) = @_;

	return 'acquired' if !$row;
	return 'erased' if $row->{erased};
	return 'mismatch' if grep { !_same($row->{$_}, $call->{$_}) } qw(fingerprint operation);
	return 'replay' if $row->{state} eq 'completed' || $row->{state} eq 'failed';
	return 'acquired' if $row->{state} eq 'released' || _same($row->{token}, $call->{token});
	return 'in_progress' if $row->{until} > $self->{now} || $self->{written}{ _id($call) };
	return $row->{takeover} ? 'acquired' : 'in_doubt';
}

# The same, minding another transaction's uncommitted changes.
sub _outcome
{
	my ($self, $row, $call) = @_;
	my $outcome = $self->_judge($row, $call);
	my $other = $self->{elsewhere} // {};

	return 'in_progress' if $other->{acquired}{ _id($call) };
	return 'in_progress'
	  if $other->{written}{ _id($call) } && ($outcome eq 'acquired' || $outcome eq 'in_doubt');
	return $outcome;
}

# Behind another transaction, the reference fixes nothing but the outcome.
sub _answer
{
	my ($self, $call, $outcome, $row) = @_;
	my %answer = (outcome => $outcome);

	return $outcome if $outcome eq 'in_progress' && $self->{elsewhere}{written}{ _id($call) };
	if ($row)
	{
		@answer{qw(attempt state)} = @{$row}{qw(attempt state)};
		$answer{created_at} = $row->{created} - $self->{now};
		$answer{expires_at} = $row->{until} + $row->{ttl} - $self->{now}
		  if !$self->_is_in_doubt($row);
	}
	@answer{qw(token checkpoint)} = @{$row}{qw(token checkpoint)} if $outcome eq 'acquired';
	@answer{qw(result status body)} = @{$row}{qw(result status body)} if $outcome eq 'replay';
	$answer{retry_after} = $row && $row->{until} > $self->{now} ? $row->{until} - $self->{now} : 0
	  if $outcome eq 'in_progress';
	return join q{|}, map { $_ // q{} } @answer{@COLUMNS};
}

# Begin an attempt, or renew the running one.
sub _acquire
{
	my ($self, $row, $call) = @_;

	$row //= $self->{records}{ _id($call) } = {
		%{$call}{qw(scope key fingerprint operation subject)},
		ttl => $self->_duration('ttl', $call, $call->{operation}),
		created => $self->{now},
		attempt => 0,
	};
	my $is_renewal = $row->{attempt} && _same($row->{token}, $call->{token});

	$self->{renewed} ||= $is_renewal;
	$row->{attempt}++ if !$is_renewal;
	$row->{state} = 'processing';
	$row->{token} = $call->{token} // $call->{new_token};
	$row->{takeover} = $call->{takeover};
	$row->{until} = $self->{now} + $self->_duration('lease', $call, $row->{operation});
	$self->{$_}{ _id($call) } = 1 for qw(written acquired);
	return $row;
}

sub claim
{
	my ($self, $call) = @_;
	my $row = $self->_live($call);
	my $outcome = $self->_outcome($row, $call);

	return $self->_answer($call, $outcome, $row) if $outcome ne 'acquired';
	return 'ID002' if $row && $row->{state} eq 'released' && _same($row->{token}, $call->{token});
	return $self->_answer($call, $outcome, $self->_acquire($row, $call));
}

sub verify
{
	my ($self, $call) = @_;
	my $row = $self->_live($call);
	my $outcome = $self->_outcome($row, $call);

	return $self->_answer($call, $outcome, $row) if $outcome ne 'acquired';
	return $self->_answer($call, 'available', { %{$row}, attempt => $row->{attempt} + 1 }) if $row;
	return 'available||1||||||||';
}

sub recover
{
	my ($self, $call) = @_;
	my $row = $self->_live($call);
	my $original = { %{ $row // {} }{qw(fingerprint operation)}, %{$call} };

	return $self->verify($original) if !$row || !$self->_is_in_doubt($row);
	return 'in_progress' if $self->{elsewhere}{written}{ _id($call) };
	return $self->verify($original) if $self->{written}{ _id($call) };
	return $self->_answer($call, 'acquired', $self->_acquire($row, $call));
}

sub first_time
{
	my ($self, $call) = @_;
	my $row = $self->_live($call);
	my $outcome = $self->_outcome($row, $call);

	$outcome = 'replay' if $outcome eq 'erased' && $row->{state} =~ /completed|failed/x;
	return 'f' if $outcome eq 'replay';
	return 'ID004' if $outcome eq 'mismatch';
	return 'ID003' if $outcome ne 'acquired';
	$self->_end($self->_acquire($row, $call), 'completed', {});
	return 't';
}

sub _end
{
	my ($self, $row, $state, $values) = @_;

	@{$row}{qw(state until)} = ($state, $self->{now});
	@{$row}{qw(result status body)} = @{$values}{qw(result status body)};
	delete $row->{checkpoint} if $state ne 'released';
	delete @{$row}{qw(result body)} if $row->{erased};
	return q{};
}

# Check the token, then let $change do its work.  $state is that of a finish.
sub _as_owner
{
	my ($self, $call, $state, $change) = @_;
	my $row = $self->_live($call);

	return 'ID001' if !$row || $row->{token} ne $call->{token};
	if ($row->{state} ne 'processing')
	{
		my @values = $row->{erased} ? qw(status) : qw(result status body);
		my $differences = grep { !_same($row->{$_}, $call->{$_}) } @values;
		return $row->{state} eq $state && !$differences ? 'ID005' : 'ID002';
	}
	$self->{written}{ _id($call) } = 1;
	return $change->($row);
}

sub _finish
{
	my ($self, $call, $state) = @_;
	return $self->_as_owner($call, $state, sub { $self->_end(shift, $state, $call) });
}

sub complete
{
	my ($self, $call) = @_;
	return $self->_finish($call, 'completed');
}

sub fail
{
	my ($self, $call) = @_;
	return $self->_finish($call, 'failed');
}

sub release
{
	my ($self, $call) = @_;
	return $self->_finish($call, 'released');
}

sub checkpoint
{
	my ($self, $call) = @_;
	return $self->_as_owner(
		$call, q{},
		sub {
			my ($row) = @_;
			$row->{checkpoint} = $call->{checkpoint} if !$row->{erased};
			return q{};
		});
}

sub extend
{
	my ($self, $call) = @_;
	return $self->_as_owner(
		$call, q{},
		sub {
			my ($row) = @_;
			$row->{until} = $self->{now} + $self->_duration('lease', $call, $row->{operation});
			return $row->{until} - $self->{now};
		});
}

sub _delete_if_expired
{
	my ($self, $row) = @_;

	return 0 if !$self->_is_expired($row);
	delete $self->{records}{ _id($row) };
	return $self->{written}{ _id($row) } = 1;
}

sub erase
{
	my ($self, $call) = @_;
	my $by = defined $call->{key} ? 'key' : 'subject';
	my @rows = grep { $_->{scope} eq $call->{scope} && _same($_->{$by}, $call->{$by}) }
	  values %{ $self->{records} };
	my @erased = grep { !$self->_delete_if_expired($_) && !$_->{erased} } @rows;

	for my $row (@erased)
	{
		delete @{$row}{qw(result body checkpoint fingerprint subject)};
		$row->{erased} = $self->{written}{ _id($row) } = 1;
	}
	return scalar @erased;
}

sub purge
{
	my ($self) = @_;
	my @unlocked = grep { !$self->{elsewhere}{written}{ _id($_) } } values %{ $self->{records} };

	return scalar grep { $self->_delete_if_expired($_) } @unlocked;
}

sub in_doubt
{
	my ($self) = @_;
	return join q{ }, sort map { _id($_) } grep { $self->_is_in_doubt($_) } values %{ $self->{records} };
}

1;
