# The model, with the calls of support, reconcilers and operators.  A call that
# would wait for the prepared transaction gives no answer and changes nothing.
package OperatorModel;

use strict;
use warnings;

use parent 'Model';

use List::Util qw(any max);
use Model qw(same id_of);

sub _delete_if_expired
{
	my ($self, $row) = @_;

	return 0 if !$self->_is_expired($row);
	delete $self->{records}{ id_of($row) };
	return $self->{written}{ id_of($row) } = 1;
}

sub erase
{
	my ($self, $call) = @_;
	my ($by) = grep { defined $call->{$_} } qw(key subject scope);
	my @rows = grep { $_->{scope} eq $call->{scope} && same($_->{$by}, $call->{$by}) }
	  values %{ $self->{records} };
	my @erased = grep { !$self->_delete_if_expired($_) && !$_->{erased} } @rows;

	for my $row (@erased)
	{
		delete @{$row}{qw(result body checkpoint fingerprint any_payload subject)};
		$row->{erased} = $self->{written}{ id_of($row) } = 1;
	}
	return scalar @erased;
}

sub erase_scope
{
	my ($self, $call) = @_;
	return $self->erase($call);
}

sub purge
{
	my ($self) = @_;
	my @unlocked = grep { !$self->{elsewhere}{written}{ id_of($_) } } values %{ $self->{records} };

	return scalar grep { $self->_delete_if_expired($_) } @unlocked;
}

sub in_doubt
{
	my ($self) = @_;
	return join q{ }, sort map { id_of($_) } grep { $self->_is_in_doubt($_) } values %{ $self->{records} };
}

sub inspect
{
	my ($self, $call) = @_;
	my $row = $self->_live($call) // return q{};
	my $in_doubt = $self->_is_in_doubt($row);

	return join q{|}, map { $_ // q{} } @{$row}{qw(state operation)},
	  (map { $_ ? 't' : 'f' } $in_doubt, $row->{erased}),
	  @{$row}{qw(attempt subject status result body checkpoint)},
	  (map { $_ - $self->{now} } @{$row}{qw(created until)}),
	  $in_doubt ? undef : $row->{until} + $row->{ttl} - $self->{now};
}

sub list_keys
{
	my ($self, $call) = @_;
	my @rows = sort { $a->{key} cmp $b->{key} } grep {
		     $_->{scope} eq $call->{scope}
		  && $_->{key} gt $call->{after_key}
		  && same($_->{subject}, $call->{subject} // $_->{subject})
		  && !$self->_is_expired($_)
	} values %{ $self->{records} };

	return join q{,}, map { "/$_->{key} " . $self->inspect($_) } splice @rows, 0, $call->{max_keys};
}

# The test learns the token of the first key only.
sub recover_next
{
	my ($self, $call) = @_;
	my @candidates = sort { $a->{until} <=> $b->{until} || $a->{order} <=> $b->{order} }
	  grep { $self->_is_in_doubt($_) && same($_->{operation}, $call->{operation} // $_->{operation}) }
	  values %{ $self->{records} };
	my @taken;

	for my $row (@candidates)
	{
		last if @taken == $call->{max_keys};
		my $token = @taken ? 'unknown' : $call->{new_token};
		next if $self->recover({ %{$row}{qw(scope key)}, lease => $call->{lease}, new_token => $token }) !~ /^acquired/x;
		push @taken, join q{|}, map { $_ // q{} } id_of($row), @{$row}{qw(operation attempt subject checkpoint)},
		  $row->{erased} ? 't' : 'f', $row->{created} - $self->{now};
	}
	return join q{,}, @taken;
}

sub forget
{
	my ($self, $call) = @_;
	my $id = id_of($call);
	my $live = $self->_live($call);

	return 'ID003' if $live && $live->{state} eq 'processing';
	return $self->{elsewhere}{acquired}{$id} ? 'ID003' : 'f' if !$self->{records}{$id};
	return if $self->{elsewhere}{written}{$id};
	delete $self->{records}{$id};
	$self->{$_}{$id} = 1 for qw(written forgotten);
	return $live ? 't' : 'f';
}

sub retain
{
	my ($self, $call) = @_;
	my @rows = grep {
		     $_->{operation} eq $call->{operation}
		  && $_->{scope} eq ($call->{scope} // $_->{scope})
		  && $_->{ttl} < $call->{ttl}
		  && !$self->_is_expired($_)
	} values %{ $self->{records} };

	return if any { $self->{elsewhere}{written}{ id_of($_) } } @rows;
	for my $row (@rows)
	{
		$row->{ttl} = $call->{ttl};
		$self->{written}{ id_of($row) } = 1;
	}
	return scalar @rows;
}

# finished_at is in hours from now.
sub import_key
{
	my ($self, $call) = @_;
	my $id = id_of($call);
	my $age = max(0, -($call->{finished_at} // 0));
	my $row = {
		%{$call},
		state => $call->{state} eq 'in_doubt' ? 'processing' : $call->{state},
		token => 'unknown',
		attempt => 1,
		created => $self->{now} - $age,
		ttl => $self->_duration('ttl', $call, $call->{operation}),
	};

	$self->_set_deadline($row, -$age);
	return 'f' if $self->_is_expired($row) || $self->_live($call) || $self->{elsewhere}{acquired}{$id};
	return if $self->{elsewhere}{written}{$id};
	$self->{records}{$id} = $row;
	$self->{$_}{$id} = 1 for qw(written acquired);
	return 't';
}

1;
