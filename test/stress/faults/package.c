/*
 * package.c
 *		Calls made through the Node or the Python package.
 *
 * A client may have a driver: a process that makes each call that it is told
 * to, and whose work asks the client what to do.  They take turns, a line
 * each:
 *
 *	client	once|once_external SCOPE KEY REQUEST TTL LEASE WAIT TAKEOVER
 *	driver	work TOKEN LIFE ATTEMPT CHECKPOINT DERIVED_KEY	(if the work runs)
 *	client	completed|failed|released|thrown STATUS BODY
 *	driver	OUTCOME [STATE STATUS BODY BY]
 *
 * Durations are milliseconds.  An OUTCOME may also be "thrown", "lost" or a
 * SQLSTATE.  BY is the token that the stored result names.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "calls.h"

#define MAX_FIELDS 6

static FILE *from_driver;
static int to_driver;
static const char *language;
static const char *field[MAX_FIELDS];

/* Start the command in an environment variable, if that is set. */
void
start_driver(const char *name, const char *variable)
{
	const char *command = getenv(variable);
	int ends[2];
	pid_t pid;

	if (command == NULL)
		return;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0 ||
		(pid = fork()) < 0)
		die("could not start a driver");
	if (pid == 0)
	{
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		dup2(ends[1], STDIN_FILENO);
		dup2(ends[1], STDOUT_FILENO);
		execl("/bin/sh", "sh", "-c", command, NULL);
		die("could not run a driver");
	}
	close(ends[1]);
	to_driver = ends[0];
	from_driver = fdopen(ends[0], "r");
	language = name;
}

bool
has_driver(void)
{
	return from_driver != NULL;
}

/* Read the driver's line into "field", and note the time. */
static void
hear(Event *event)
{
	static char *line;
	static size_t size;
	char *rest;

	if (getline(&line, &size, from_driver) <= 0)
		die("a driver has ended");
	event->ended = now_us();
	rest = line;
	for (int i = 0; i < MAX_FIELDS; i++)
		field[i] = rest != NULL ? strsep(&rest, " \n") : "";
}

/* Take the driver's last line as the answer to a call. */
static void
conclude(const char *kind, Event *event)
{
	/* A package reports "200" and no bytes where nothing was stored. */
	bool has_status = strcmp(field[2], "200") != 0;
	char result[64] = "";

	if (field[4][0] != '\0')
		snprintf(result, sizeof(result), RESULT_FORMAT, field[4]);
	set_outcome(event, field[0]);
	event->digest = digest_of((const char *[]){field[1], result,
											   has_status ? field[2] : "",
											   has_status ? field[3] : ""});
	record(kind, event);
	if (answered(event, "lost"))
		sleep_ms(20);
}

/*
 * Begin a call.  Returns whether its work is running, in which case the event
 * is its claim, and package_finish() must follow.
 */
bool
package_call(const char *kind, Event *event, int wait_ms, char *derived_key)
{
	event->started = now_us();
	dprintf(to_driver, "%s %s %d %d %d %d %d %d\n", kind,
			scope_name(event->key), event->key, event->request,
			ttl_ms(event->key), LEASE_MS, wait_ms,
			scope_of(event->key) == SCOPE_LOOKUP);
	hear(event);
	record_tally("package", language);
	progress->calls++;
	if (strcmp(field[0], "work") != 0)
	{
		conclude(kind, event);
		return false;
	}

	set_outcome(event, "acquired");
	snprintf(event->token, UUID_SIZE, "%s", field[1]);
	event->life = strtoll(field[2], NULL, 10);
	event->attempt = (int) strtol(field[3], NULL, 10);
	event->checkpoint = (int) strtol(field[4], NULL, 10);
	if (derived_key != NULL)
		snprintf(derived_key, UUID_SIZE, "%s", field[5]);
	record(kind, event);
	return true;
}

/* End the work in "state".  Returns whether the package says that it holds. */
bool
package_finish(Event *owner, const char *state)
{
	Response response;
	Event finish;

	offer_response(owner, state, &response);
	finish = *owner;
	dprintf(to_driver, "%s %s %s\n", state, response.status, response.body);
	hear(&finish);
	conclude("ended", &finish);
	owner->ended = finish.ended;
	return answered(&finish, "acquired");
}
