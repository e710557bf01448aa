# The model, with http_begin and http_finish, as docs/http.md describes them.
package HttpModel;

use strict;
use warnings;

use parent 'OperatorModel';

use List::Util qw(any);
use Model qw(same id_of);

my %PROBLEMS = (in_progress => 409, in_doubt => 409, erased => 410, mismatch => 422);
my $WITHHELD = '{"too_large": true}';

sub http_begin
{
	my ($self, $call) = @_;
	my $row = $self->_live($call);
	my $operation = $call->{operation} // $call->{method};

	$operation = $row->{operation}
	  if $row
	  && same($row->{fingerprint}, $call->{fingerprint})
	  && join(q{ }, sort $operation, $row->{operation}) eq "$call->{method} pay";

	my %claim;
	@claim{@Model::COLUMNS} = split /[|]/x, $self->claim({ %{$call}, operation => $operation }), -1;
	my $outcome = $claim{outcome};

	return $outcome if $outcome eq 'ID002';
	return "acquired|$claim{token}|$claim{attempt}|$claim{checkpoint}||" if $outcome eq 'acquired';
	$outcome = 'erased' if same($claim{result}, $WITHHELD);
	return "$outcome||||$PROBLEMS{$outcome}|" if $outcome ne 'replay';
	return join q{|}, 'replay', q{}, $claim{attempt}, q{}, $claim{status} || 200, $claim{body} || '\x';
}

sub _is_stored
{
	my ($call) = @_;
	my $status = $call->{status};

	return 0 if same($call->{override}, 'release') || $status >= 500;
	return 1 if same($call->{override}, 'keep');
	return $call->{mode} eq 'external' if $status == 422;
	return !any { $status == $_ } 409, 429;
}

sub _give_up
{
	my ($self, $call) = @_;
	my $row = $self->_live($call);
	my $released = same($call->{override}, 'release');
	my %owner = %{$call}{qw(scope key token)};

	return 'ID001' if !$row || $row->{token} ne $call->{token};
	if (   $row->{attempt} == 1
		&& !defined $row->{checkpoint}
		&& !$row->{erased}
		&& ($released || ($call->{status} == 429 && !$call->{started})))
	{
		my $error = $self->release(\%owner);

		return $error if $error;
		delete $self->{records}{ id_of($call) };
		$self->{forgotten}{ id_of($call) } = 1;
		return 'free';
	}
	return $self->release(\%owner) || 'free' if $released || $row->{takeover};
	return $row->{state} eq 'processing' ? 'in_doubt' : 'ID002';
}

sub http_finish
{
	my ($self, $call) = @_;

	return $call->{mode} eq 'transaction' ? 'free' : $self->_give_up($call) if !_is_stored($call);

	my %stored =
	  same($call->{override}, 'withhold')
	  ? (result => $WITHHELD, body => undef)
	  : (result => '{"headers": {}}', body => $call->{body} // '\x');
	my $finish = $call->{status} < 400 ? 'complete' : 'fail';

	return $self->$finish({ %{$call}, %stored }) || 'stored';
}

1;
