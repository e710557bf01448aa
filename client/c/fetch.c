/*
 * fetch.c
 *		Sending one call on its own, and taking its value.
 *
 * Each of these ends the call, and gives zeros or NULL on an error.
 */
#include <string.h>

#include "internal.h"

pgidem_error
pgi_execute(pgidem *db, Call *call, PGresult **rows)
{
	pgi_exchange(db, STMT_NONE, call, STMT_NONE, rows);
	pgi_call_end(call);
	return db->error;
}

/* For a value of a fixed length. */
pgidem_error
pgi_fetch_value(pgidem *db, Call *call, void *value, int length)
{
	PGresult *rows = NULL;

	memset(value, 0, length);
	if (pgi_execute(db, call, &rows) != PGIDEM_OK)
		return db->error;
	if (PQntuples(rows) == 1 && PQgetlength(rows, 0, 0) == length)
		memcpy(value, PQgetvalue(rows, 0, 0), length);
	else
		pgi_unexpected_answer(db);
	PQclear(rows);
	return db->error;
}

pgidem_error
pgi_fetch_bool(pgidem *db, Call *call, bool *value)
{
	char byte;

	pgi_fetch_value(db, call, &byte, 1);
	if (value != NULL)
		*value = byte != 0;
	return db->error;
}

pgidem_error
pgi_fetch_count(pgidem *db, Call *call, int64_t *count)
{
	char value[8];

	pgi_fetch_value(db, call, value, sizeof(value));
	if (count != NULL)
		*count = pgi_read_integer(value, sizeof(value));
	return db->error;
}

pgidem_error
pgi_fetch_result(pgidem *db, Call *call, RowType type,
				 pgidem_result **destination)
{
	PGresult *rows = NULL;
	pgidem_result *result = NULL;

	if (pgi_execute(db, call, &rows) == PGIDEM_OK)
		pgi_read_result(db, rows, 0, type, &result);
	PQclear(rows);
	pgi_give_result(result, destination);
	return db->error;
}

/* For a set of at most "most" rows.  The results after *count are NULL. */
pgidem_error
pgi_fetch_results(pgidem *db, Call *call, RowType type, int most,
				  pgidem_result *results[], int *count)
{
	PGresult *rows = NULL;
	int taken = 0;

	for (int i = 0; i < most; i++)
		results[i] = NULL;
	if (pgi_execute(db, call, &rows) == PGIDEM_OK && PQntuples(rows) > most)
		pgi_unexpected_answer(db);
	for (; db->error == PGIDEM_OK && taken < PQntuples(rows); taken++)
		pgi_read_result(db, rows, taken, type, &results[taken]);
	PQclear(rows);

	while (db->error != PGIDEM_OK && taken > 0)
	{
		pgidem_result_free(results[--taken]);
		results[taken] = NULL;
	}
	if (count != NULL)
		*count = taken;
	return db->error;
}
