/*
 * change.c
 *		pgidem settle, erase, forget and purge.
 */
#include <string.h>
#include <strings.h>

#include "command.h"

#define PURGE_BATCH 1000

/* A stored response cannot be corrected, so a slip in quoting must stop us. */
static void
check_json(const char *body)
{
	if (!is_valid_as("json", body))
		quit(
			TROUBLE,
			"--data is not JSON: correct it, or name its type with -H 'Content-Type: text/plain'");
}

/* What -H gives, in the form of a stored response. */
static const char *
stored_headers(const char *body)
{
	const char *pairs = "";
	bool is_json = body != NULL;

	for (const char *const *h = repeated_option(OPT_HEADER); *h != NULL; h++)
	{
		const char *name;
		const char *value;

		split_header(*h, &name, &value);
		if (!pgidem_header_is_replayed(name))
			quit(TROUBLE, "the header %s is never replayed", name);
		is_json &= strcasecmp(name, "Content-Type") != 0;
		pairs = format("%s%s[%s, %s]", pairs, *pairs ? ", " : "",
					   json_string(name), json_string(value));
	}
	if (is_json)
		check_json(body);

	/* A stored value has one character for each byte. */
	return query_value(
		"SELECT jsonb_build_object('headers', $2::jsonb || coalesce(jsonb_object_agg(name, CASE WHEN all_of -> 1 IS NULL"
		"                                       THEN all_of -> 0 ELSE all_of END), '{}'))"
		"  FROM (SELECT lower(pair ->> 0), jsonb_agg(convert_from(convert_to(pair ->> 1, 'UTF8'), 'LATIN1') ORDER BY n)"
		"          FROM jsonb_array_elements($1::jsonb) WITH ORDINALITY p (pair, n) GROUP BY 1) h (name, all_of)",
		WITH(format("[%s]", pairs),
			 is_json ? "{\"content-type\": \"application/json\"}" : "{}"));
}

/* What a retry is to get, after --done. */
static pgidem_response
response_to_store(void)
{
	const char *body = body_option(OPT_DATA);
	bool is_http = body != NULL || option(OPT_HEADER);
	pgidem_response response = {
		.status = number_option(OPT_STATUS, is_http ? 200 : 0, 200, 599),
		.json = body_option(OPT_RESULT),
		.body = body,
		.body_length = body ? strlen(body) : 0};

	if (!option(OPT_DONE) == !option(OPT_NOT_DONE))
		quit(
			TROUBLE,
			"say --done if the request took effect, or --not-done if it certainly did not");
	if (option(OPT_NOT_DONE) && (response.status != 0 || response.json))
		quit(TROUBLE,
			 "--not-done stores no response: the next retry will run");
	if (is_http && response.json != NULL)
		quit(
			TROUBLE,
			"give --data and -H for an HTTP route, or --result for other work, but not both");
	if (is_http)
		response.json = stored_headers(body);
	return response;
}

ExitStatus
run_settle(char **operands)
{
	const char *scope = operands[0];
	const char *key = operands[1];
	pgidem_response response = response_to_store();
	pgidem_result *record = find_record(scope, key);
	int attempt = pgidem_result_attempt(record);
	pgidem_state state = pgidem_result_state(record);
	bool in_doubt = pgidem_result_in_doubt(record);
	const char *token;

	pgidem_result_free(record);
	if (!in_doubt)
		quit(FINDING, "key \"%s\" is not in doubt: its state is %s", key,
			 pgidem_state_name(state));
	confirm(
		option(OPT_DONE)
			? "Key \"%s\" will count as done, and its request will never run again."
			: "Key \"%s\" will be free, and its next retry will run again.",
		key);

	/* What the user found out is of that attempt, and of no later one. */
	begin();
	require(pgidem_recover(database(), scope, key, 0, &record));
	token = pgidem_result_attempt(record) == attempt + 1 &&
					pgidem_result_token(record) != NULL
				? format("%s", pgidem_result_token(record))
				: NULL;
	pgidem_result_free(record);
	if (token == NULL)
		quit(FINDING, "key \"%s\" has changed meanwhile, so look again: %s",
			 key, key_command("inspect", scope, key));

	state = option(OPT_NOT_DONE)	? PGIDEM_STATE_RELEASED
			: response.status < 400 ? PGIDEM_STATE_COMPLETED
									: PGIDEM_STATE_FAILED;
	if (state == PGIDEM_STATE_RELEASED)
		require(pgidem_release(database(), scope, key, token));
	else if (state == PGIDEM_STATE_COMPLETED)
		require(pgidem_complete(database(), scope, key, token, &response));
	else
		require(pgidem_fail(database(), scope, key, token, &response));
	execute("COMMIT");

	print_outcome((Field[]){{"state", pgidem_state_name(state)}, {NULL}},
				  format("Key \"%s\" is %s.", key, pgidem_state_name(state)));
	return ALL_WELL;
}

ExitStatus
run_erase(char **operands)
{
	const char *scope = operands[0];
	const char *key = option(OPT_KEY);
	const char *subject = option(OPT_SUBJECT);
	int64_t erased;

	if (key != NULL && subject != NULL)
		quit(TROUBLE, "give --key or --subject, but not both");
	confirm("This erases for good what is stored for %s in scope \"%s\".",
			key		  ? format("key \"%s\"", key)
			: subject ? format("subject \"%s\"", subject)
					  : "every key",
			scope);

	start_progress("Erasing");
	require(key || subject
				? pgidem_erase(database(), scope, key, subject, &erased)
				: pgidem_erase_scope(database(), scope, &erased));
	end_progress();

	/* A mistyped key must not pass for one that was erased before. */
	if (key != NULL && erased == 0)
		pgidem_result_free(find_record(scope, key));
	print_outcome((Field[]){number_field("erased", erased), {NULL}},
				  format("Erased %s.", counted(erased, "record")));
	return ALL_WELL;
}

ExitStatus
run_forget(char **operands)
{
	const char *key = operands[1];
	bool forgotten;

	pgidem_result_free(find_record(operands[0], key));
	confirm(
		"Key \"%s\" will be deleted, and a retry will run its request again.",
		key);
	require(pgidem_forget(database(), operands[0], key, &forgotten));
	print_outcome((Field[]){bool_field("forgotten", forgotten), {NULL}},
				  format("Key \"%s\" %s.", key,
						 forgotten ? "is forgotten" : "had gone already"));
	return ALL_WELL;
}

/* It does not ask, because every call treats an expired record as absent. */
ExitStatus
run_purge(char **operands)
{
	int64_t total = 0;
	int64_t purged;

	(void) operands;
	start_progress("Purging");
	do
	{
		require(pgidem_purge(database(), PURGE_BATCH, &purged));
		total += purged;
		count_progress(total);
	} while (purged == PURGE_BATCH);
	end_progress();
	print_outcome((Field[]){number_field("purged", total), {NULL}},
				  format("Purged %s.", counted(total, "expired record")));
	return ALL_WELL;
}
