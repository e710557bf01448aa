/*
 * processes.c
 *		Starting, killing and stopping the harness's own processes.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "web.h"

#define CLIENTS 12
#define MAX_CALLERS 64

static pid_t clients[CLIENTS];
static pid_t web[MAX_CALLERS + 1];
static int web_count;
static pid_t gateway;
static pid_t maintenance;
static uint64_t next_seed;

/*
 * Each process has its own random numbers, and dies with the harness.  It
 * leads a process group, so that it can be frozen together with its driver.
 */
pid_t
spawn(const char *name, void (*run)(void))
{
	pid_t pid = fork();

	next_seed++;
	if (pid < 0)
		die("could not fork");
	setpgid(pid, pid);
	if (pid > 0)
		return pid;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	setenv("PGAPPNAME", name, 1);
	seed_random(next_seed);
	run();
	session_close();
	exit(0);
}

static void
run_node_client(void)
{
	start_driver("Node", "NODE_DRIVER");
	run_client();
}

static void
run_python_client(void)
{
	start_driver("Python", "PYTHON_DRIVER");
	run_client();
}

static void
start_client(int number)
{
	static void (*const run[])(void) = {run_node_client, run_python_client,
										run_client,		 run_client,
										run_client,		 run_client};

	clients[number] =
		spawn("client", run[number % (sizeof(run) / sizeof(*run))]);
}

/* Wait for a process, which must end well or by the harness's own SIGKILL. */
void
reap(pid_t pid)
{
	int status;

	if (waitpid(pid, &status, 0) != pid)
		die("could not wait for a process");
	if (status != 0 && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL))
	{
		fprintf(stderr, "a process ended with wait status %d\n", status);
		exit(1);
	}
}

void
start_processes(uint64_t seed)
{
	next_seed = seed << 32;
	seed_random(next_seed);
	gateway_listen();
	gateway = spawn("gateway", run_gateway);
	maintenance = spawn("maintenance", run_maintenance);
	for (int i = 0; i < CLIENTS; i++)
		start_client(i);
}

void
start_web(void)
{
	if (count_applications() == 0)
		return;
	start_applications();
	while (web_count < MAX_CALLERS && application_of_caller(web_count) >= 0)
		web[web_count++] = spawn("caller", run_caller);
	web[web_count++] = spawn("client", run_operator);
}

void
kill_client(void)
{
	int victim = random_below(CLIENTS);

	kill(-clients[victim], SIGKILL);
	reap(clients[victim]);
	start_client(victim);
}

/* Stop a client wherever it is, until its lease and a short ttl are over. */
void
freeze_client(void)
{
	pid_t victim = clients[random_below(CLIENTS)];

	kill(-victim, SIGSTOP);
	sleep_ms(5 * LEASE_MS);
	kill(-victim, SIGCONT);
}

void
stop_processes(void)
{
	progress->stop = true;
	for (int i = 0; i < CLIENTS; i++)
		reap(clients[i]);
	for (int i = 0; i < web_count; i++)
		reap(web[i]);
	stop_applications();
	reap(maintenance);
	kill(gateway, SIGKILL);
	reap(gateway);
}
