/*
 * operator.c
 *		An operator who lists and erases the keys that callers are working on.
 */
#include <inttypes.h>
#include <stdio.h>

#include "calls.h"
#include "web.h"

#define PAGE 10

static void
operate(const char *name, const char *sql, int customer, int after)
{
	char scope[32];
	char after_key[32];
	const char *values[] = {scope, after_key, NUMBER(PAGE)};
	Event event = {0};
	PGresult *result;

	snprintf(scope, sizeof(scope), CUSTOMER_FORMAT, customer);
	snprintf(after_key, sizeof(after_key), KEY_FORMAT, after);
	result = session_query(&event, REPLY_READ, sql, after < 0 ? 1 : 3, values);
	append_line("operations.tsv",
				"%s\t%d\t%d\t%" PRId64 "\t%" PRId64 "\t%s\t%s\n", name,
				customer, after, event.started, event.ended, event.outcome,
				result != NULL ? PQgetvalue(result, 0, 0) : "");
	record_call(name, &event, result);
}

void
run_operator(void)
{
	while (!progress->stop)
	{
		int newest = progress->newest_web_key;
		int key = newest - random_below(newest < 30 ? newest + 1 : 30);
		int customer = key / KEYS_PER_CUSTOMER;

		operate("list_keys",
				"SELECT ARRAY(SELECT substr(key, 2)::integer FROM "
				"idempotency.list_keys($1, after_key => $2, max_keys => $3))",
				customer, key > PAGE ? key - PAGE : 0);
		if (customer % 8 == 1 && one_in(2))
			operate("erase_scope", "SELECT idempotency.erase_scope($1)",
					customer, -1);
		sleep_ms(random_below(50));
	}
}
