# One running copy of the test application, in a process group of its own.
package HttpSuite::Instance;

use v5.32;
use warnings;
use experimental 'signatures';

use File::Temp ();
use List::Util qw(sum0);
use POSIX      qw(WNOHANG _exit);

use HttpSuite::Database qw(eventually);

my %running;

END
{
	local $? = 0;    # or waitpid would set the exit status
	$_->stop for values %running;
}

sub start($class, @command)
{
	my $log = File::Temp->new;
	my $pid = fork // die "cannot fork: $!\n";
	if ($pid == 0)
	{
		local $SIG{PIPE} = 'DEFAULT';
		setpgrp;
		open STDIN,  '<',  '/dev/null'    or _exit(126);
		open STDOUT, '>>', $log->filename or _exit(126);
		open STDERR, '>&', \*STDOUT       or _exit(126);
		exec { $command[0] } @command or _exit(127);
	}
	return $running{$pid} = bless { pid => $pid, log => $log }, $class;
}

sub read_file($path)
{
	open my $file, '<:raw', $path or return '';
	my $text = do { local $/ = undef; <$file> };
	close $file;
	return $text // '';
}

sub output($self) { return read_file($self->{log}->filename); }

sub is_running($self) { return waitpid($self->{pid}, WNOHANG) == 0; }

sub url($self)
{
	return $self->{url} //= eventually(
		'the application listens',
		sub {
			die "the application ended:\n", $self->output, "\n" unless $self->is_running;
			return $self->output =~ m{Listening on (http://127\.0\.0\.1:\d+)\r?\n} && $1;
		},
		120);
}

# The most memory that its processes have held, in MB.
sub peak_memory($self)
{
	my @group = grep { getpgrp($_) == $self->{pid} } map { m{(\d+)} } glob '/proc/[0-9]*';
	return sum0(map { read_file("/proc/$_/status") =~ /^VmHWM:\s*(\d+)/m } @group) / 1024;
}

sub signal($self, $name) { return kill $name, -$self->{pid}; }

sub stop($self)
{
	return unless delete $running{ $self->{pid} };
	$self->signal('KILL');
	waitpid $self->{pid}, 0;
	return;
}

1;
