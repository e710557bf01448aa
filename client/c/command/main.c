/*
 * main.c
 *		The command pgidem: its subcommands, and its help.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"

typedef struct Command
{
	const char *name;
	ExitStatus (*run)(char **operands);
	int operands;
	unsigned options;
	const char *level; /* what it needs of an installation, if it needs one */
	const char *usage;
	const char *summary;
} Command;

/* clang-format off */
static const Command commands[] = {
	{"install", run_install, 0, TAKES(OPT_UPDATE) | TAKES(OPT_GRANT), NULL,
	 " [--update] [--grant ROLE=LEVEL]...",
	 "Install pg_idempotency, or update and repair it."},
	{"doctor", run_doctor, 0, TAKES(OPT_ROLE), NULL,
	 " [--role ROLE=LEVEL]...",
	 "Look for problems, and give the fix for each."},
	{"stats", run_stats, 0, 0, "monitor",
	 "",
	 "Show the counters and the state of the purge."},
	{"keys", run_keys, 1, TAKES(OPT_SUBJECT) | TAKES(OPT_AFTER) | TAKES(OPT_LIMIT), "support",
	 " SCOPE [--subject SUBJECT] [--after KEY] [--limit N]",
	 "List the keys of a scope."},
	{"inspect", run_inspect, 2, 0, "support",
	 " SCOPE KEY",
	 "Show what happened to one request."},
	{"doubts", run_doubts, 0, TAKES(OPT_OPERATION) | TAKES(OPT_LIMIT), "support",
	 " [--operation NAME] [--limit N]",
	 "List the keys whose outcome is unknown."},
	{"settle", run_settle, 2,
	 TAKES(OPT_DONE) | TAKES(OPT_NOT_DONE) | TAKES(OPT_STATUS) | TAKES(OPT_DATA) | TAKES(OPT_HEADER) | TAKES(OPT_RESULT),
	 "reconciler",
	 " SCOPE KEY (--not-done | --done [--status N] [--data JSON] [-H HEADER]... [--result JSON])",
	 "Record what became of a key in doubt."},
	{"erase", run_erase, 1, TAKES(OPT_KEY) | TAKES(OPT_SUBJECT), "operator",
	 " SCOPE [--key KEY | --subject SUBJECT]",
	 "Remove stored responses. The keys stay used."},
	{"forget", run_forget, 2, 0, "operator",
	 " SCOPE KEY",
	 "Delete a key, so that its request can run again."},
	{"purge", run_purge, 0, 0, "application",
	 "",
	 "Delete the records that have expired."},
	{"check", run_check, 1,
	 TAKES(OPT_TABLE) | TAKES(OPT_DATA) | TAKES(OPT_OTHER_DATA) | TAKES(OPT_HEADER) | TAKES(OPT_METHOD) |
	 TAKES(OPT_KEY_HEADER) | TAKES(OPT_TIMEOUT), NULL,
	 " URL --table TABLE --data JSON [--other-data JSON] [-H HEADER]... [-X METHOD] [--key-header NAME] [--timeout SECONDS]",
	 "Prove that a route is protected. It makes real rows."},
};
/* clang-format on */

/* Of one command, or with NULL of all. */
static void
print_help(const Command *command)
{
	if (command != NULL)
		printf("Usage: pgidem %s%s\n\n%s\n", command->name, command->usage,
			   command->summary);
	else
	{
		puts("Usage: pgidem COMMAND [ARGUMENT]...\n\nCommands:");
		for (size_t i = 0; i < LENGTH(commands); i++)
			printf("  %-8s %s\n", commands[i].name, commands[i].summary);
	}
	puts(
		"\nOptions of every command:\n"
		"  -d, --dbname NAME    the database, or a connection string or URI\n"
		"  -h, --host HOST      as in psql; libpq's variables apply too\n"
		"  -p, --port PORT\n"
		"  -U, --username ROLE\n"
		"  -w, --no-password    never ask for a password\n"
		"  -y, --yes            never ask before a change\n"
		"      --json           print JSON\n"
		"      --help           show this help, or a command's\n"
		"  -V, --version\n\n"
		"The exit status is 0 if all is well, 1 for a finding, and 2 for misuse,\n"
		"no connection or a missing right. \"man pgidem\" says more.");
}

static const Command *
find_command(const char *name)
{
	for (size_t i = 0; i < LENGTH(commands); i++)
		if (strcmp(name, commands[i].name) == 0)
			return &commands[i];

	/* Anything but a plain word may be a connection string. */
	if (name[strspn(name, "abcdefghijklmnopqrstuvwxyz-")] != '\0')
		quit(TROUBLE,
			 "the first argument must be a command; see pgidem --help");
	quit(TROUBLE, "unknown command \"%s\"; see pgidem --help", name);
}

static ExitStatus
run(const Command *command, char **operands)
{
	int count = 0;

	while (operands[count] != NULL)
		count++;
	if (count != command->operands)
		quit(TROUBLE, "usage: pgidem %s%s", command->name, command->usage);
	check_options(command->name, command->options);

	if (command->level != NULL)
	{
		Installation found = find_installation();

		if (found.edition == NULL || found.age < 0)
			quit(TROUBLE, "%s Run: %s", describe_installation(found),
				 install_command(found));
		needs_level(command->level);
	}
	return command->run(operands);
}

int
main(int argc, char **argv)
{
	char **words = read_options(argc, argv);
	bool asks_help = words[0] != NULL && strcmp(words[0], "help") == 0;
	const char *name = words[asks_help];
	ExitStatus status = ALL_WELL;

	atexit(disconnect);
	if (option(OPT_VERSION))
		printf("pgidem %s\n", pgidem_version());
	else if (option(OPT_HELP) || asks_help)
		print_help(name ? find_command(name) : NULL);
	else if (name == NULL)
		quit(TROUBLE, "name a command; see pgidem --help");
	else
		status = run(find_command(name), words + 1);

	if (fflush(stdout) != 0 || ferror(stdout))
		quit(TROUBLE, "cannot write the output: %s", strerror(errno));
	return status;
}
