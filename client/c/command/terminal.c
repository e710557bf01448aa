/*
 * terminal.c
 *		Lines, colours, questions and progress.
 */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "command.h"

#define CLEAR_LINE "\r\033[K"

static bool shows_progress;
static const char *progress_activity;
static volatile sig_atomic_t progress_seconds;

static bool
is_screen(FILE *stream)
{
	const char *terminal = getenv("TERM");

	return isatty(fileno(stream)) && terminal != NULL &&
		   strcmp(terminal, "dumb") != 0;
}

/* Ends the program with one line. */
void
quit(ExitStatus status, const char *template, ...)
{
	va_list arguments;

	end_progress();
	fflush(stdout);
	va_start(arguments, template);
	fprintf(stderr, "pgidem: %s\n",
			printable(format_list(template, arguments)));
	va_end(arguments);
	exit(status);
}

/* Prints one line, whatever its arguments hold. */
void
say(const char *template, ...)
{
	va_list arguments;

	va_start(arguments, template);
	puts(printable(format_list(template, arguments)));
	va_end(arguments);
}

/* colour is the number of an ANSI attribute. */
const char *
coloured(const char *colour, const char *text)
{
	const char *no_color = getenv("NO_COLOR");

	if (!is_screen(stdout) || (no_color != NULL && *no_color != '\0'))
		return text;
	return format("\033[%sm%s\033[0m", colour, text);
}

/* Says what is about to happen, and returns only if the user agrees. */
void
confirm(const char *template, ...)
{
	va_list arguments;
	const char *warning;
	char line[64] = "";
	char word[8] = "";

	if (option(OPT_YES))
		return;
	va_start(arguments, template);
	warning = format_list(template, arguments);
	va_end(arguments);
	if (!isatty(STDIN_FILENO))
		quit(TROUBLE, "%s Add --yes to go on.", warning);

	fprintf(stderr, "%s Go on? [y/N] ", printable(warning));
	if (fgets(line, sizeof(line), stdin) == NULL ||
		sscanf(line, "%7s", word) != 1 ||
		(strcasecmp(word, "y") != 0 && strcasecmp(word, "yes") != 0))
		quit(FINDING, "nothing was changed");
}

/* One statement cannot tell how far it is, so this shows how long it took. */
static void
tick(int signal)
{
	char line[80] = CLEAR_LINE;
	char digits[12];
	char *out = stpcpy(line + strlen(line), progress_activity);
	int count = 0;

	(void) signal;
	for (int left = progress_seconds++; count == 0 || left > 0; left /= 10)
		digits[count++] = (char) ('0' + left % 10);
	out = stpcpy(out, ": ");
	while (count > 0)
		*out++ = digits[--count];
	out = stpcpy(out, " s");
	if (write(STDERR_FILENO, line, out - line) > 0)
		alarm(1);
}

/* activity is a word, such as "Erasing". */
void
start_progress(const char *activity)
{
	shows_progress = is_screen(stderr);
	if (!shows_progress)
		return;
	progress_activity = activity;
	sigaction(SIGALRM,
			  &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESTART},
			  NULL);
	tick(SIGALRM);
}

/* Shows a number of records in place of the time. */
void
count_progress(long long count)
{
	alarm(0);
	if (shows_progress)
		fprintf(stderr, CLEAR_LINE "%s: %lld records", progress_activity,
				count);
}

void
end_progress(void)
{
	alarm(0);
	if (shows_progress)
		fputs(CLEAR_LINE, stderr);
	shows_progress = false;
}
