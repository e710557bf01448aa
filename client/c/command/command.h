/*
 * command.h
 *		What the source files of the command pgidem share.
 *
 * The program is short-lived: an error ends it, and text that it makes lasts
 * until then.
 */
#ifndef COMMAND_H
#define COMMAND_H

#include <stdarg.h>
#include <stdio.h>

#include "pgidem.h"

#define LENGTH(array) (sizeof(array) / sizeof(*(array)))
#define PRINTF(position)                                                      \
	__attribute__((format(printf, position, (position) + 1)))

typedef enum ExitStatus
{
	ALL_WELL = 0,
	FINDING = 1,
	TROUBLE = 2 /* misuse, no connection, or a missing right */
} ExitStatus;

/* text.c */

void *allocate(size_t size);
char *format(const char *template, ...) PRINTF(1);
char *format_list(const char *template, va_list arguments);
char *join(const char *const *items, size_t count, const char *separator);
const char *counted(long long count, const char *noun);
bool is_text(const void *bytes, size_t length);
char *printable(const char *text);
char *json_text(const char *json);
char *json_string(const char *text);
const char *shell_word(const char *text);
const char *first_line(const char *text);

/* terminal.c */

void quit(ExitStatus status, const char *template, ...) PRINTF(2)
	__attribute__((noreturn));
void say(const char *template, ...) PRINTF(1);
const char *coloured(const char *colour, const char *text);
void confirm(const char *template, ...) PRINTF(1);
void start_progress(const char *activity);
void count_progress(long long count);
void end_progress(void);

/* options.c */

typedef enum Option
{
	OPT_DBNAME,
	OPT_HOST,
	OPT_PORT,
	OPT_USERNAME,
	OPT_NO_PASSWORD,
	OPT_JSON,
	OPT_YES,
	OPT_HELP,
	OPT_VERSION,
	/* Those from here on belong to some commands only. */
	OPT_UPDATE,
	OPT_GRANT,
	OPT_ROLE,
	OPT_SUBJECT,
	OPT_AFTER,
	OPT_LIMIT,
	OPT_OPERATION,
	OPT_DONE,
	OPT_NOT_DONE,
	OPT_STATUS,
	OPT_RESULT,
	OPT_KEY,
	OPT_TABLE,
	OPT_DATA,
	OPT_OTHER_DATA,
	OPT_HEADER,
	OPT_METHOD,
	OPT_KEY_HEADER,
	OPT_TIMEOUT,
	OPTIONS
} Option;

#define TAKES(option) (1u << (option))

char **read_options(int argc, char **argv);
void check_options(const char *command, unsigned taken);
const char *option(Option which);
const char *const *repeated_option(Option which);
int number_option(Option which, int fallback, int least, int most);
const char *body_option(Option which);
void split_header(const char *header, const char **name, const char **value);
void split_grant(const char *grant, const char **role, const char **level);

/* output.c */

/* An array of these ends with a NULL name.  A NULL value is JSON's null. */
typedef struct Field
{
	const char *name;
	const char *value;
	bool is_json; /* a number, a boolean or other JSON, and not text */
} Field;

typedef enum Verdict
{
	PASSED,
	FAILED,
	NOTED,	 /* it is worth knowing, and no fault */
	SKIPPED, /* it does not apply */
	UNKNOWN	 /* it applies, and could not be tried */
} Verdict;

Field number_field(const char *name, long long value);
Field bool_field(const char *name, bool value);
char *json_object(const Field *fields);
char *json_objects(Field *const *rows, int count);
void print_fields(const Field *fields);
void print_table(Field *const *rows, int count);
void print_outcome(const Field *fields, const char *sentence);
void report(Verdict verdict, const char *name, const char *message,
			const char *advice);
ExitStatus end_report(const char *all_well);

/* connect.c */

pgidem *database(void);
void disconnect(void);
const char *own_command(void);
const char *key_command(const char *command, const char *scope,
						const char *key);

/* query.c */

typedef struct Installation
{
	const char *edition; /* "extension", "portable", or NULL for none */
	const char *version;
	int age; /* below 0 if it is older than this program, above 0 if newer */
} Installation;

/* The arguments of a statement. */
#define WITH(...) ((const char *const[]){__VA_ARGS__, NULL})

void bound_statements(int seconds);
void needs_level(const char *level);
bool failed_with(const char *sqlstate);
const char *last_error(void);
void quit_with_last_error(void) __attribute__((noreturn));
void require(pgidem_error error);
void execute(const char *sql);
void begin(void);
PGresult *try_query(const char *sql, const char *const *arguments);
PGresult *query(const char *sql, const char *const *arguments);
const char *value_in(const PGresult *rows, int row, int column);
const char *query_value(const char *sql, const char *const *arguments);
bool query_is_true(const char *sql, const char *const *arguments);
bool is_valid_as(const char *type, const char *text);
const char *find_role(const char *typed);
Installation find_installation(void);

/* install.c */

const char *describe_installation(Installation found);
const char *install_command(Installation found);
ExitStatus run_install(char **operands);

/* doctor.c */

ExitStatus run_doctor(char **operands);

/* show.c */

pgidem_result *find_record(const char *scope, const char *key);
ExitStatus run_stats(char **operands);
ExitStatus run_keys(char **operands);
ExitStatus run_inspect(char **operands);
ExitStatus run_doubts(char **operands);

/* change.c */

ExitStatus run_settle(char **operands);
ExitStatus run_erase(char **operands);
ExitStatus run_forget(char **operands);
ExitStatus run_purge(char **operands);

/* check.c, which has check.h for its parts */

ExitStatus run_check(char **operands);

#endif /* COMMAND_H */
