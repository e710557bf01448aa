/*
 * output.c
 *		Records, tables and reports, for people or as JSON.
 *
 * Stored JSON is passed on as text, since a parser would round its numbers.
 */
#include <string.h>

#include "command.h"

#define MAX_FIELDS 32

static const struct
{
	const char *word;
	const char *label;
	const char *colour;
} verdicts[] = {
	[PASSED] = {"ok", "ok  ", "32"},
	[FAILED] = {"failed", "FAIL", "1;31"},
	[NOTED] = {"note", "note", "36"},
	[SKIPPED] = {"skipped", "skip", "2"},
	[UNKNOWN] = {"unknown", "??  ", "33"},
};

/* The report so far. */
static const char *reported_json = "";
static int reported[LENGTH(verdicts)];

Field
number_field(const char *name, long long value)
{
	return (Field){name, format("%lld", value), true};
}

Field
bool_field(const char *name, bool value)
{
	return (Field){name, value ? "true" : "false", true};
}

char *
json_object(const Field *fields)
{
	const char *members[MAX_FIELDS];
	size_t count = 0;

	for (const Field *f = fields; f->name != NULL; f++)
		members[count++] = format("%s: %s", json_string(f->name),
								  f->value == NULL ? "null"
								  : f->is_json	   ? json_text(f->value)
												   : json_string(f->value));
	return format("{%s}", join(members, count, ", "));
}

char *
json_objects(Field *const *rows, int count)
{
	const char **objects = allocate(count * sizeof(char *));

	for (int i = 0; i < count; i++)
		objects[i] = json_object(rows[i]);
	return format("[%s]", join(objects, count, ", "));
}

/* A line for each field that has a value. */
void
print_fields(const Field *fields)
{
	int width = 0;

	for (const Field *f = fields; f->name != NULL; f++)
		if ((int) strlen(f->name) > width)
			width = (int) strlen(f->name);
	for (const Field *f = fields; f->name != NULL; f++)
		if (f->value != NULL)
			say("%-*s  %s", width, f->name, f->value);
}

static int
width_of(const char *text)
{
	int utf8 = pg_char_to_encoding("UTF8");
	int width = 0;

	for (; *text != '\0'; text += PQmblen(text, utf8))
		width += PQdsplen(text, utf8);
	return width;
}

/* Row -1 is the heading. */
static const char *
cell(Field *const *rows, int row, int column)
{
	const char *text =
		row < 0 ? rows[0][column].name : rows[row][column].value;

	return text && *text ? printable(text) : "-";
}

/* There must be a row, and all must have the same fields. */
void
print_table(Field *const *rows, int count)
{
	int widths[MAX_FIELDS] = {0};
	int columns = 0;

	for (; rows[0][columns].name != NULL; columns++)
		for (int row = -1; row < count; row++)
		{
			int width = width_of(cell(rows, row, columns));

			if (width > widths[columns])
				widths[columns] = width;
		}

	for (int row = -1; row < count; row++)
		for (int column = 0; column < columns; column++)
		{
			const char *text = cell(rows, row, column);

			fputs(row < 0 ? coloured("1", text) : text, stdout);
			if (column + 1 < columns)
				printf("%*s", widths[column] - width_of(text) + 2, "");
			else
				putchar('\n');
		}
}

/* What a command did: the fields for programs, or the sentence for people. */
void
print_outcome(const Field *fields, const char *sentence)
{
	if (option(OPT_JSON))
		puts(json_object(fields));
	else
		say("%s", sentence);
}

/* One line of doctor's or check's report.  advice may be NULL. */
void
report(Verdict verdict, const char *name, const char *message,
	   const char *advice)
{
	reported[verdict]++;
	if (option(OPT_JSON))
	{
		Field fields[] = {{"name", name},
						  {"result", verdicts[verdict].word},
						  {"message", message},
						  {"advice", advice},
						  {NULL}};

		reported_json =
			format("%s%s%s", reported_json, *reported_json ? ", " : "",
				   json_object(fields));
		return;
	}

	printf("%s  ",
		   coloured(verdicts[verdict].colour, verdicts[verdict].label));
	say("%-14s %s", name, message);
	if (advice != NULL)
		say("%21s%s", "", advice);
	fflush(stdout);
}

/* all_well is the last line if nothing is wrong. */
ExitStatus
end_report(const char *all_well)
{
	ExitStatus status = reported[FAILED]	? FINDING
						: reported[UNKNOWN] ? TROUBLE
											: ALL_WELL;
	const char *summary = all_well;

	if (status == FINDING)
		summary = format("Found %s.", counted(reported[FAILED], "problem"));
	else if (status == TROUBLE)
		summary = format("%s could not be made.",
						 counted(reported[UNKNOWN], "check"));

	if (!option(OPT_JSON))
		putchar('\n');
	print_outcome((Field[]){bool_field("ok", status == ALL_WELL),
							{"checks", format("[%s]", reported_json), true},
							{NULL}},
				  summary);
	return status;
}
