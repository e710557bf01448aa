/*
 * token.c
 *	  Random tokens.
 *
 * A call to the strong generator costs nearly the same for one token as for
 * many, so we draw them in batches.  The postmaster never draws any, so no two
 * backends inherit the same batch.
 */
#include "postgres.h"

#include "machine/token.h"

/* A version 4 UUID */
pg_uuid_t
token_generate(void)
{
	static pg_uuid_t batch[64];
	static int left = 0;
	pg_uuid_t token;

	if (left == 0)
	{
		if (!pg_strong_random(batch, sizeof(batch)))
			elog(ERROR, "could not generate a random token");
		left = lengthof(batch);
	}

	token = batch[--left];
	uuid_stamp_version(&token, 4);
	return token;
}
