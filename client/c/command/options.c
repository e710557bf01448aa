/*
 * options.c
 *		The command line.
 *
 * A misplaced argument may be a password or a token, so no complaint repeats
 * the value that it was given.
 */
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "command.h"

/* getopt_long() returns this plus the Option, for one without a letter. */
#define NO_LETTER 256

#define MAX_BODY (16 * 1024 * 1024)

#define FLAG(which, name, letter)                                             \
	[which] = {name, no_argument, NULL,                                       \
			   (letter) ? (letter) : NO_LETTER + (which)}
#define VALUE(which, name, letter)                                            \
	[which] = {name, required_argument, NULL,                                 \
			   (letter) ? (letter) : NO_LETTER + (which)}

static const char letters[] = "-:d:h:p:U:wyVH:X:";
static const struct option table[OPTIONS + 1] = {
	VALUE(OPT_DBNAME, "dbname", 'd'),
	VALUE(OPT_HOST, "host", 'h'),
	VALUE(OPT_PORT, "port", 'p'),
	VALUE(OPT_USERNAME, "username", 'U'),
	FLAG(OPT_NO_PASSWORD, "no-password", 'w'),
	FLAG(OPT_JSON, "json", 0),
	FLAG(OPT_YES, "yes", 'y'),
	FLAG(OPT_HELP, "help", 0),
	FLAG(OPT_VERSION, "version", 'V'),
	FLAG(OPT_UPDATE, "update", 0),
	VALUE(OPT_GRANT, "grant", 0),
	VALUE(OPT_ROLE, "role", 0),
	VALUE(OPT_SUBJECT, "subject", 0),
	VALUE(OPT_AFTER, "after", 0),
	VALUE(OPT_LIMIT, "limit", 0),
	VALUE(OPT_OPERATION, "operation", 0),
	FLAG(OPT_DONE, "done", 0),
	FLAG(OPT_NOT_DONE, "not-done", 0),
	VALUE(OPT_STATUS, "status", 0),
	VALUE(OPT_RESULT, "result", 0),
	VALUE(OPT_KEY, "key", 0),
	VALUE(OPT_TABLE, "table", 0),
	VALUE(OPT_DATA, "data", 0),
	VALUE(OPT_OTHER_DATA, "other-data", 0),
	VALUE(OPT_HEADER, "header", 'H'),
	VALUE(OPT_METHOD, "method", 'X'),
	VALUE(OPT_KEY_HEADER, "key-header", 0),
	VALUE(OPT_TIMEOUT, "timeout", 0),
};

#define REPEATABLE (TAKES(OPT_GRANT) | TAKES(OPT_ROLE) | TAKES(OPT_HEADER))

/* For each option, the values that it was given, and then NULL. */
static const char **values[OPTIONS];

static Option
option_of(int code)
{
	Option which = 0;

	while (which < OPTIONS && table[which].val != code)
		which++;
	return which;
}

static void
take(Option which, const char *value)
{
	const char **end = values[which];

	if (*end != NULL && value != NULL && !(TAKES(which) & REPEATABLE))
		quit(TROUBLE, "--%s was given twice", table[which].name);
	while (*end != NULL)
		end++;
	*end = value ? value : "";
}

static void
refuse(int code, const char *word)
{
	Option which = option_of(optopt);

	if (code == ':')
		quit(TROUBLE, "--%s needs a value", table[which].name);
	if (which < OPTIONS)
		quit(TROUBLE, "--%s takes no value", table[which].name);
	if (optopt == '?')
	{
		take(OPT_HELP, NULL);
		return;
	}
	quit(TROUBLE, "unknown option %s; see pgidem --help",
		 optopt ? format("-%c", optopt)
				: format("%.*s", (int) strcspn(word, "= "), word));
}

/* Returns the other arguments, and then NULL. */
char **
read_options(int argc, char **argv)
{
	char **operands = allocate((argc + 1) * sizeof(char *));
	size_t room = 1;
	int count = 0;
	int code;

	/* One argument can hold many options, as in -yyy. */
	for (int i = 0; i < argc; i++)
		room += argv[i][0] == '-' ? strlen(argv[i]) : 0;
	for (Option which = 0; which < OPTIONS; which++)
		values[which] = allocate(room * sizeof(char *));

	while ((code = getopt_long(argc, argv, letters, table, NULL)) != -1)
	{
		if (code == 1)
			operands[count++] = optarg;
		else if (code == ':' || code == '?')
			refuse(code, argv[optind - 1]);
		else
			take(option_of(code), optarg);
	}
	while (optind < argc)
		operands[count++] = argv[optind++];
	return operands;
}

void
check_options(const char *command, unsigned taken)
{
	for (Option which = OPT_UPDATE; which < OPTIONS; which++)
		if (option(which) && !(taken & TAKES(which)))
			quit(TROUBLE, "%s takes no --%s; see pgidem %s --help", command,
				 table[which].name, command);
}

/* NULL if it was not given, and "" for a flag that was. */
const char *
option(Option which)
{
	return values[which][0];
}

const char *const *
repeated_option(Option which)
{
	return values[which];
}

int
number_option(Option which, int fallback, int least, int most)
{
	const char *text = option(which);
	char *end;
	long number;

	if (text == NULL)
		return fallback;
	number = strtol(text, &end, 10);
	if (end == text || end[strspn(end, " ")] != '\0' || number < least ||
		number > most)
		quit(TROUBLE, "--%s must be a whole number from %d to %d",
			 table[which].name, least, most);
	return (int) number;
}

/* The value itself or, as in curl, what is in the file that "@FILE" names. */
const char *
body_option(Option which)
{
	const char *value = option(which);
	FILE *file;
	char *body;
	size_t length;

	if (value == NULL || value[0] != '@')
		return value;
	body = allocate(MAX_BODY + 2);
	file = fopen(value + 1, "rb");
	length = file ? fread(body, 1, MAX_BODY + 1, file) : 0;
	if (file == NULL || ferror(file))
		quit(TROUBLE, "cannot read %s: %s", value + 1, strerror(errno));
	fclose(file);
	if (length > MAX_BODY || strlen(body) != length)
		quit(TROUBLE, "%s must be text of at most 16 MB", value + 1);
	return body;
}

static const char *
trimmed(const char *start, const char *end)
{
	start += strspn(start, " \t");
	while (end > start && (end[-1] == ' ' || end[-1] == '\t'))
		end--;
	return format("%.*s", end > start ? (int) (end - start) : 0, start);
}

void
split_header(const char *header, const char **name, const char **value)
{
	static const char token[] =
		"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~";
	const char *colon = strchr(header, ':');

	*name = colon ? trimmed(header, colon) : "";
	if (colon == NULL || **name == '\0' ||
		(*name)[strspn(*name, token)] != '\0' || strpbrk(header, "\r\n"))
		quit(TROUBLE, "a header must be one line, as in -H 'Name: value'");
	*value = trimmed(colon + 1, colon + strlen(colon));
}

/* Reads ROLE=LEVEL. */
void
split_grant(const char *grant, const char **role, const char **level)
{
	static const char *const levels[] = {"application", "monitor", "support",
										 "reconciler", "operator"};
	const char *equals = strrchr(grant, '=');

	for (size_t i = 0; equals != NULL && i < LENGTH(levels); i++)
		if (strcasecmp(trimmed(equals + 1, equals + strlen(equals)),
					   levels[i]) == 0)
		{
			*role = trimmed(grant, equals);
			*level = levels[i];
			return;
		}
	quit(TROUBLE, "write ROLE=LEVEL, where LEVEL is one of: %s",
		 join(levels, LENGTH(levels), ", "));
}
