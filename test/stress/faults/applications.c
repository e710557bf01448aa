/*
 * applications.c
 *		Starting, killing and freezing the web applications.
 *
 * APPLICATIONS lists them as NAME:CALLERS.  The command in SERVE runs one,
 * given its name, and "direct" or "pooled" for its way to the database.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "web.h"

#define LISTENING "Listening on http://127.0.0.1:"

typedef struct Application
{
	const char *name;
	int callers;
	char log[64];
	pid_t pid;
	int starts;
} Application;

static Application applications[MAX_APPLICATIONS];
static int count;
static int starting;

int
count_applications(void)
{
	static char names[256];

	if (count > 0 || getenv("APPLICATIONS") == NULL)
		return count;
	snprintf(names, sizeof(names), "%s", getenv("APPLICATIONS"));
	for (char *entry = strtok(names, " ");
		 entry != NULL && count < MAX_APPLICATIONS; entry = strtok(NULL, " "))
	{
		applications[count].name = strsep(&entry, ":");
		applications[count++].callers =
			entry != NULL ? (int) strtol(entry, NULL, 10) : 4;
	}
	return count;
}

const char *
application_name(int number)
{
	return applications[number].name;
}

/* The application of the caller with this number, or -1 past the last. */
int
application_of_caller(int caller)
{
	for (int i = 0; i < count; i++)
		if ((caller -= applications[i].callers) < 0)
			return i;
	return -1;
}

/* Each application takes turns at going through PgBouncer. */
static void
serve(void)
{
	const Application *application = &applications[starting];
	int log = open(application->log, O_WRONLY | O_CREAT | O_APPEND, 0600);

	if (log < 0 || dup2(log, STDOUT_FILENO) < 0 ||
		dup2(log, STDERR_FILENO) < 0)
		die("could not open an application's log");
	execl("/bin/sh", "sh", "-c", "exec $SERVE \"$@\"", "sh", application->name,
		  (starting + application->starts) % 2 ? "direct" : "pooled", NULL);
	die("could not run an application");
}

static void
launch(int number)
{
	Application *application = &applications[number];

	snprintf(application->log, sizeof(application->log), "%s.%d.log",
			 application->name, ++application->starts);
	starting = number;
	application->pid = spawn("client", serve);
}

/* The port in a log, or 0 if it is not there yet. */
static int
port_in(const char *path)
{
	FILE *log = fopen(path, "r");
	char line[256];
	int port = 0;

	if (log == NULL)
		return 0;
	while (port == 0 && fgets(line, sizeof(line), log) != NULL)
		if (strstr(line, LISTENING) == line && strchr(line, '\n') != NULL)
			port = (int) strtol(line + strlen(LISTENING), NULL, 10);
	fclose(log);
	return port;
}

static void
require_running(const Application *application)
{
	if (waitpid(application->pid, NULL, WNOHANG) == 0)
		return;
	fprintf(stderr, "%s has ended by itself: see %s\n", application->name,
			application->log);
	exit(1);
}

static void
await(int number)
{
	int port;

	while ((port = port_in(applications[number].log)) == 0)
	{
		require_running(&applications[number]);
		sleep_ms(20);
	}
	progress->ports[number] = port;
}

static void
stop(int number)
{
	require_running(&applications[number]);
	progress->ports[number] = 0;
	kill(-applications[number].pid, SIGKILL);
	reap(applications[number].pid);
}

void
start_applications(void)
{
	for (int i = 0; i < count; i++)
		launch(i);
	for (int i = 0; i < count; i++)
		await(i);
}

void
kill_application(void)
{
	static int kills;
	int victim = kills++ % count;

	stop(victim);
	/* An application may refuse to start while the server recovers. */
	await_server();
	launch(victim);
	await(victim);
}

/* Sometimes this outlasts the lease of the route /takeover. */
void
freeze_application(void)
{
	pid_t victim = applications[random_below(count)].pid;

	kill(-victim, SIGSTOP);
	sleep_ms(random_below(2000));
	kill(-victim, SIGCONT);
}

void
stop_applications(void)
{
	for (int i = 0; i < count; i++)
		stop(i);
}
