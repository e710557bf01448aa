# The suite's own session, through psql: what really happened, and the gates.
package HttpSuite::Database;

use v5.32;
use warnings;
use experimental 'signatures';

use Carp        qw(croak);
use Exporter    qw(import);
use IPC::Open2  qw(open2);
use Time::HiRes qw(sleep time);

our @EXPORT_OK = qw(sql disconnect eventually close_gate open_gate at_gate cut_at_gate);

my $PATIENCE = 20;    # seconds
my ($pid, $from_psql, $to_psql);

sub disconnect()
{
	return unless $pid;
	close $to_psql;
	waitpid $pid, 0;
	undef $pid;
	return;
}

# Runs a query, in which $1, $2... stand for the values, and returns its output.
sub sql($query, @values)
{
	$pid //= open2($from_psql, $to_psql, qw(psql -XAtq -v ON_ERROR_STOP=1));

	my @literals = map { defined ? "'" . s/'/''/gr . "'" : 'NULL' } @values;
	$query =~ s/\$(\d+)/$literals[$1 - 1]/g;
	print {$to_psql} "$query\n;\n\\echo end of output\n";

	my $output = '';
	while (my $line = <$from_psql>)
	{
		return $output =~ s/\n\z//r if $line eq "end of output\n";
		$output .= $line;
	}
	disconnect();
	croak 'a query failed';
}

# Waits until $condition returns something true, and returns that.
sub eventually($what, $condition, $seconds = $PATIENCE)
{
	my $deadline = time + $seconds;
	while (time < $deadline)
	{
		my $value = $condition->();
		return $value if $value;
		sleep 0.01;
	}
	croak "gave up waiting until $what";
}

sub close_gate($gate) { return sql('SELECT pg_advisory_lock(1, hashtext($1))',   $gate); }
sub open_gate($gate)  { return sql('SELECT pg_advisory_unlock(1, hashtext($1))', $gate); }

my $AT_GATE = q{FROM pg_locks WHERE locktype = 'advisory' AND NOT granted
	AND (classid, objid, objsubid) = (1, hashtext($1)::oid, 2)};

sub at_gate($gate) { return sql("SELECT count(*) $AT_GATE", $gate); }

# Ends the session that waits at a gate.
sub cut_at_gate($gate)
{
	return sql("SELECT pg_terminate_backend(pid) $AT_GATE", $gate);
}

1;
