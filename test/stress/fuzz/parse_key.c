/*
 * parse_key.c
 *		libFuzzer target for the Idempotency-Key parser.
 *
 * Besides memory errors, it looks for a key that breaks the parser's promises.
 */
#include <assert.h>
#include <string.h>

#include "pgidem.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void
assert_spells(const char *value, size_t length, const char *key)
{
	char again[PGIDEM_KEY_SIZE];
	pgidem_key_status status = pgidem_parse_key(value, length, again);

	assert(status == PGIDEM_KEY_OK);
	assert(strcmp(again, key) == 0);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char key[PGIDEM_KEY_SIZE];
	char quoted[2 * PGIDEM_KEY_SIZE + 4] = " \"";
	size_t length = strlen(quoted);
	pgidem_key_status status =
		pgidem_parse_key((const char *) data, size, key);

	if (status != PGIDEM_KEY_OK)
	{
		assert(key[0] == '\0');
		assert(pgidem_key_problem(status)->status == 400);
		return 0;
	}

	assert(key[0] != '\0');
	for (const char *c = key; *c != '\0'; c++)
	{
		assert(*c >= ' ' && *c <= '~');
		if (*c == '"' || *c == '\\')
			quoted[length++] = '\\';
		quoted[length++] = *c;
	}
	quoted[length++] = '"';
	quoted[length++] = '\t';
	assert_spells(quoted, length, key);

	/* Where the key can be sent bare at all, it is the same key. */
	length = strlen(key);
	if (strpbrk(key, ",\"") == NULL && strchr(" '", key[0]) == NULL &&
		key[length - 1] != ' ')
		assert_spells(key, length, key);
	return 0;
}
