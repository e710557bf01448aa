# The SQL reference as a hash of records: no storage, no locks, and a clock
# that counts whole hours.  A call gives the text that the server should, or
# the SQLSTATE that it should raise.  These are the application's calls;
# OperatorModel and HttpModel add the others.
package Model;

use strict;
use warnings;

use Exporter qw(import);
use Storable qw(dclone);

our @EXPORT_OK = qw(same id_of);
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
	delete @{$self}{qw(written acquired renewed forgotten elsewhere)};
	return $self;
}

sub same
{
	my ($one, $other) = @_;
	return ($one // 'NULL') eq ($other // 'NULL');
}

sub id_of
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
	my $row = $self->{records}{ id_of($call) };
	return $row && !$self->_is_expired($row) ? $row : undef;
}

# The server's clock is finer than ours, so note the order within an hour.
sub _set_deadline
{
	my ($self, $row, $hours) = @_;

	@{$row}{qw(until order)} = ($self->{now} + $hours, ++$self->{deadlines});
	return $hours;
}

# The outcome table, for what is committed or this transaction's own.
sub _judge
{
	my ($self, $row, $call) = @_;

	return 'acquired' if !$row;
	return 'erased' if $row->{erased};
	return 'mismatch' if !same($row->{operation}, $call->{operation});
	return 'mismatch' if !$row->{any_payload} && !same($row->{fingerprint}, $call->{fingerprint});
	return 'replay' if $row->{state} eq 'completed' || $row->{state} eq 'failed';
	return 'acquired' if $row->{state} eq 'released' || same($row->{token}, $call->{token});
	return 'in_progress' if $row->{until} > $self->{now} || $self->{written}{ id_of($call) };
	return $row->{takeover} ? 'acquired' : 'in_doubt';
}

# The same, minding another transaction's uncommitted changes.
sub _outcome
{
	my ($self, $row, $call) = @_;
	my $outcome = $self->_judge($row, $call);
	my $other = $self->{elsewhere} // {};

	return 'in_progress' if $other->{acquired}{ id_of($call) };
	return 'in_progress'
	  if $other->{written}{ id_of($call) } && ($outcome eq 'acquired' || $outcome eq 'in_doubt');
	return $outcome;
}

# Behind another transaction, the reference fixes nothing but the outcome.
sub _answer
{
	my ($self, $call, $outcome, $row) = @_;
	my %answer = (outcome => $outcome);

	return $outcome if $outcome eq 'in_progress' && $self->{elsewhere}{written}{ id_of($call) };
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
	my $previous = $self->{records}{ id_of($call) };

	$self->{renewed} ||= $previous && same($previous->{token}, $call->{token});
	$row //= $self->{records}{ id_of($call) } = {
		%{$call}{qw(scope key fingerprint operation subject)},
		ttl => $self->_duration('ttl', $call, $call->{operation}),
		created => $self->{now},
		attempt => 0,
	};
	my $is_renewal = $row->{attempt} && same($row->{token}, $call->{token});

	$row->{attempt}++ if !$is_renewal;
	$row->{state} = 'processing';
	$row->{token} = $call->{token} // $call->{new_token};
	$row->{takeover} = $call->{takeover};
	@{$row}{qw(fingerprint any_payload)} = ($call->{fingerprint}, 0) if exists $call->{fingerprint};
	$self->_set_deadline($row, $self->_duration('lease', $call, $row->{operation}));
	$self->{$_}{ id_of($call) } = 1 for qw(written acquired);
	return $row;
}

sub claim
{
	my ($self, $call) = @_;
	my $row = $self->_live($call);
	my $outcome = $self->_outcome($row, $call);

	return $self->_answer($call, $outcome, $row) if $outcome ne 'acquired';
	return 'ID002' if $row && $row->{state} eq 'released' && same($row->{token}, $call->{token});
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
	return 'in_progress' if $self->{elsewhere}{written}{ id_of($call) };
	return $self->verify($original) if $self->{written}{ id_of($call) };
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
	local $self->{ttl} = $self->{message_ttl};
	$self->_end($self->_acquire($row, $call), 'completed', {});
	return 't';
}

sub first_time_batch
{
	my ($self, $call) = @_;
	my ($keys, $fingerprints) = ($call->{keys}, $call->{fingerprints} // []);
	my $before = $self->copy;
	my (%first, @new);

	for my $at (keys @{$keys})
	{
		$first{ $keys->[$at] } //= $at;
		return 'ID004' if !same(@{$fingerprints}[ $at, $first{ $keys->[$at] } ]);
	}
	for my $key (sort keys %first)
	{
		my $at = $first{$key};
		my $answer = $self->first_time({ %{$call}, key => $key, fingerprint => $fingerprints->[$at] });

		$new[$at] = $at + 1 . " $key" if $answer eq 't';
		next if $answer !~ /^ID/x;
		%{$self} = %{$before};
		return $answer;
	}
	return join q{,}, grep { defined } @new;
}

# The works are those of setup.sql.
sub run
{
	my ($self, $arguments) = @_;
	my $call = { %{$arguments}, fingerprint => $arguments->{request} };
	my $row = $self->_live($call);
	my $outcome = $self->_outcome($row, $call);

	return $self->_answer($call, $outcome, $row) if $outcome ne 'acquired';
	return 'P0001' if $call->{work} eq 'raise_error';
	$row = $self->_acquire($row, $call);
	$self->_end($row, 'completed', { result => $call->{work} eq 'echo' ? $call->{request} : undef });
	return $self->_answer($call, 'replay', $row) =~ s/^replay/acquired/rx;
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
		my $differences = grep { !same($row->{$_}, $call->{$_}) } @values;
		return $row->{state} eq $state && !$differences ? 'ID005' : 'ID002';
	}
	$self->{written}{ id_of($call) } = 1;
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
			return $self->_set_deadline($row, $self->_duration('lease', $call, $row->{operation}));
		});
}

1;
