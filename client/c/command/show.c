/*
 * show.c
 *		pgidem stats, keys, inspect and doubts, which change nothing.
 */
#include <string.h>
#include <time.h>

#include "command.h"

#define DEFAULT_LIMIT 100
#define MAX_LIMIT 10000

static Field *
kept(const Field *fields, size_t size)
{
	return memcpy(allocate(size), fields, size);
}

/* In UTC, as RFC 3339 writes it. */
static Field
time_field(const char *name, int64_t microseconds)
{
	time_t seconds = (time_t) (microseconds / 1000000);
	char text[32];

	if (microseconds == 0)
		return (Field){name};
	strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%SZ", gmtime(&seconds));
	return (Field){name, format("%s", text)};
}

static Field
status_field(const pgidem_result *record)
{
	int status = pgidem_result_status(record);

	return status ? number_field("status", status) : (Field){"status"};
}

static Field
state_field(const pgidem_result *record)
{
	return (Field){"state",
				   pgidem_result_in_doubt(record)
					   ? "in_doubt"
					   : pgidem_state_name(pgidem_result_state(record))};
}

static Field
body_field(const pgidem_result *record)
{
	size_t length;
	const unsigned char *body = pgidem_result_body(record, &length);
	char *hex;

	if (body == NULL || is_text(body, length))
		return (Field){"body", (const char *) body};
	hex = allocate(2 * length + 1);
	for (size_t i = 0; i < length; i++)
		snprintf(hex + 2 * i, 3, "%02x", body[i]);
	return (Field){"body_hex", hex};
}

pgidem_result *
find_record(const char *scope, const char *key)
{
	pgidem_result *record;

	require(pgidem_inspect(database(), scope, key, &record));
	if (record == NULL)
		quit(
			FINDING,
			"scope \"%s\" has no key \"%s\": it was never used, was rolled back, has not committed yet, or has expired",
			scope, key);
	return record;
}

ExitStatus
run_inspect(char **operands)
{
	pgidem_result *record = find_record(operands[0], operands[1]);
	Field fields[] = {
		{"scope", pgidem_result_scope(record)},
		{"key", pgidem_result_key(record)},
		{"operation", pgidem_result_operation(record)},
		{"subject", pgidem_result_subject(record)},
		state_field(record),
		number_field("attempt", pgidem_result_attempt(record)),
		bool_field("erased", pgidem_result_erased(record)),
		time_field("created_at", pgidem_result_created_at(record)),
		time_field("lease_until", pgidem_result_lease_until(record)),
		time_field("expires_at", pgidem_result_expires_at(record)),
		{"checkpoint", pgidem_result_checkpoint(record), true},
		status_field(record),
		{"result", pgidem_result_json(record), true},
		body_field(record),
		{NULL}};

	if (option(OPT_JSON))
		puts(json_object(fields));
	else
		print_fields(fields);
	pgidem_result_free(record);
	return ALL_WELL;
}

static Field *
key_row(const pgidem_result *record)
{
	Field fields[] = {
		{"key", pgidem_result_key(record)},
		{"operation", pgidem_result_operation(record)},
		{"subject", pgidem_result_subject(record)},
		state_field(record),
		status_field(record),
		bool_field("erased", pgidem_result_erased(record)),
		time_field("created_at", pgidem_result_created_at(record)),
		time_field("expires_at", pgidem_result_expires_at(record)),
		{NULL}};

	return kept(fields, sizeof(fields));
}

static Field *
doubt_row(const pgidem_result *record)
{
	Field fields[] = {{"scope", pgidem_result_scope(record)},
					  {"key", pgidem_result_key(record)},
					  {"operation", pgidem_result_operation(record)},
					  number_field("attempt", pgidem_result_attempt(record)),
					  time_field("since", pgidem_result_lease_until(record)),
					  {"checkpoint", pgidem_result_checkpoint(record), true},
					  {NULL}};

	return kept(fields, sizeof(fields));
}

/* Prints and frees records.  "more" says how to see those past the limit. */
static void
print_records(pgidem_result **records, int count, int limit,
			  Field *(*row_of)(const pgidem_result *), const char *none,
			  const char *more)
{
	Field **rows = allocate(count * sizeof(Field *));
	int shown = count < limit ? count : limit;

	for (int i = 0; i < shown; i++)
		rows[i] = row_of(records[i]);
	if (option(OPT_JSON) || count == 0)
		print_outcome((Field[]){{"keys", json_objects(rows, shown), true},
								bool_field("more", count > limit),
								{NULL}},
					  none);
	else
	{
		print_table(rows, shown);
		if (count > limit)
			say("There are more. %s", more);
	}
	for (int i = 0; i < count; i++)
		pgidem_result_free(records[i]);
}

ExitStatus
run_keys(char **operands)
{
	int limit = number_option(OPT_LIMIT, DEFAULT_LIMIT, 1, MAX_LIMIT);
	pgidem_result **records = allocate((limit + 1) * sizeof(*records));
	const char *last;
	int count;

	require(pgidem_list_keys(database(), operands[0], option(OPT_SUBJECT),
							 option(OPT_AFTER), limit + 1, records, &count));
	last = pgidem_result_key(records[limit - 1]);
	print_records(records, count, limit, key_row, "There are no such keys.",
				  last ? format("Go on with --after %s", shell_word(last))
					   : "");
	return ALL_WELL;
}

ExitStatus
run_doubts(char **operands)
{
	int limit = number_option(OPT_LIMIT, DEFAULT_LIMIT, 1, MAX_LIMIT);
	pgidem_result **records = allocate((limit + 1) * sizeof(*records));
	int count;

	(void) operands;
	require(pgidem_list_in_doubt(database(), option(OPT_OPERATION), limit + 1,
								 records, &count));
	print_records(records, count, limit, doubt_row, "No key is in doubt.",
				  "Raise --limit to see them.");
	return count > 0 ? FINDING : ALL_WELL;
}

static Field *
fields_in(const PGresult *rows, int row)
{
	Field *fields = allocate((PQnfields(rows) + 1) * sizeof(Field));

	for (int i = 0; i < PQnfields(rows); i++)
		fields[i] = (Field){PQfname(rows, i), value_in(rows, row, i)};
	return fields;
}

/* NULL if the server keeps no counters. */
static PGresult *
read_counters(const char *sql)
{
	PGresult *rows = try_query(sql, NULL);

	if (rows == NULL && !failed_with("55000"))
		quit_with_last_error();
	return rows;
}

static void
print_stats(void)
{
	PGresult *rows = query(
		"SELECT date_trunc('second', last_purge_at) AS last_purge_at, purged,"
		"       date_trunc('second', purge_lag) AS purge_lag, last_error, in_doubt,"
		"       date_trunc('second', oldest_in_doubt) AS oldest_in_doubt,"
		"       pg_size_pretty(table_size) AS table_size FROM idempotency.health",
		NULL);
	Field **table;

	print_fields(fields_in(rows, 0));
	PQclear(rows);
	putchar('\n');

	rows = read_counters(
		"SELECT coalesce(operation, '(any other)') AS operation, acquired, replayed, in_progress, mismatched,"
		"       in_doubt, completed, failed, released, late_retries FROM idempotency.stats s ORDER BY s.operation");
	table = allocate(PQntuples(rows) * sizeof(Field *));
	for (int i = 0; i < PQntuples(rows); i++)
		table[i] = fields_in(rows, i);
	if (PQntuples(rows) > 0)
		print_table(table, PQntuples(rows));
	else
		say("%s", rows ? "No call has been counted yet." : last_error());
	PQclear(rows);
}

ExitStatus
run_stats(char **operands)
{
	const char *health;
	PGresult *counters;

	(void) operands;
	if (!option(OPT_JSON))
	{
		print_stats();
		return ALL_WELL;
	}

	health = query_value("SELECT to_json(h) FROM idempotency.health h", NULL);
	counters = read_counters(
		"SELECT to_json(ARRAY(SELECT s FROM idempotency.stats s ORDER BY operation))");
	puts(json_object((Field[]){{"health", health, true},
							   {"counters", value_in(counters, 0, 0), true},
							   {NULL}}));
	PQclear(counters);
	return ALL_WELL;
}
