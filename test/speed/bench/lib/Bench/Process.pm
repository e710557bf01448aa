# The programs that a section starts, which end with it.
package Bench::Process;

use v5.28;
use warnings;
use experimental 'signatures';
use autodie;

use Carp        qw(croak);
use Exporter    qw(import);
use IPC::Run    qw(run);
use List::Util  qw(sum0);
use POSIX       qw(WNOHANG _exit);
use Time::HiRes qw(sleep);

our @EXPORT_OK = qw(output_of start_process cpu_microseconds);

my @started;

sub output_of (@command)
{
	run \@command, \undef, \my $output or croak "$command[0] failed";
	return $output =~ s/\n\z//r;
}

# Starts a program, and returns its process id once $is_ready gives true.
sub start_process ($is_ready, @command)
{
	my $pid = fork;
	if ($pid == 0)
	{
		CORE::exec(@command) or _exit(127);
	}
	push @started, $pid;
	until ($is_ready->())
	{
		waitpid($pid, WNOHANG) == 0 or croak "@command ended before it was ready";
		sleep 0.05;
	}
	return $pid;
}

sub first_line ($path)
{
	CORE::open(my $file, '<', $path) or return q{};    # The thread has ended.
	my $line = <$file> // q{};
	close $file;
	return $line;
}

# The processor time that these processes have had, with their threads and children.
sub cpu_microseconds (@pids)
{
	return sum0 map {
		((split q{ }, first_line("$_/schedstat"))[0] // 0) / 1000
		  + cpu_microseconds(split q{ }, first_line("$_/children"))
	} map { glob "/proc/$_/task/*" } @pids;
}

# An application ends before the stores that it uses.
END
{
	local $? = 0;
	for my $pid (reverse @started)
	{
		waitpid $pid, 0 if CORE::kill 'TERM', $pid;
	}
}

1;
