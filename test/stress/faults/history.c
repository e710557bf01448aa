/*
 * history.c
 *		What a key's number stands for, and the lines of the history.
 *
 * Every process writes to the same pipe, a line at a time and unbuffered.  A
 * short write to a pipe is atomic, so a killed client leaves no half line.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "harness.h"

Scope
scope_of(int key)
{
	return (Scope) (key % SCOPES);
}

const char *
scope_name(int key)
{
	static const char *const names[] = {"order", "event", "charge", "lookup"};

	return names[scope_of(key)];
}

/* Half of the keys outlast the run; the rest expire and are used again. */
int
ttl_ms(int key)
{
	return key / SCOPES % 2 == 0 ? 24 * 3600 * 1000 : 3 * LEASE_MS;
}

void
record(const char *kind, const Event *event)
{
	char line[256];
	int length =
		snprintf(line, sizeof(line),
				 "%s,%s,%s,%d,%d,%" PRId64 ",%" PRId64 ",%s,%" PRId64
				 ",%d,%d,%" PRId64 ",%" PRId64 ",%d\n",
				 kind, event->outcome, scope_name(event->key), event->key,
				 event->request, event->started, event->ended, event->token,
				 event->life, event->attempt, event->checkpoint, event->digest,
				 (int64_t) ttl_ms(event->key) * 1000, LEASE_MS * 1000);

	if (write(STDOUT_FILENO, line, length) != length)
		die("could not write the history");
}

void
set_outcome(Event *event, const char *outcome)
{
	snprintf(event->outcome, sizeof(event->outcome), "%s", outcome);
}

bool
answered(const Event *event, const char *outcome)
{
	return strcmp(event->outcome, outcome) == 0;
}

/* Record a conclusion that the client drew from a call. */
void
record_as(const char *kind, const char *outcome, Event event)
{
	set_outcome(&event, outcome);
	record(kind, &event);
}

/* Record something that concerns no key and is only counted. */
void
record_tally(const char *kind, const char *what)
{
	int64_t now = now_us();

	record_as(kind, what, (Event){.started = now, .ended = now});
}

/* Add a line to the file of this kind of process, in one atomic write. */
void
append_line(const char *path, const char *format, ...)
{
	static int file;
	char line[1024];
	va_list arguments;
	int length;

	va_start(arguments, format);
	length = vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	if (file == 0)
		file = open(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
	if (write(file, line, length) != length)
		die("could not write the history");
}
