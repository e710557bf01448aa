/*
 * request.c
 *		Requests, each made from its number so that it can be sent again.
 */
#include <inttypes.h>
#include <openssl/sha.h>
#include <string.h>

#include "driver.h"

/* SplitMix64's output function: one to one, and random to look at. */
uint64_t
scramble(uint64_t number)
{
	number = (number + 1) * 0x9e3779b97f4a7c15;
	number = (number ^ (number >> 30)) * 0xbf58476d1ce4e5b9;
	number = (number ^ (number >> 27)) * 0x94d049bb133111eb;
	return number ^ (number >> 31);
}

/* A key that is shaped as a version 4 UUID. */
static void
make_random_key(Request *request, long number)
{
	uint64_t high = scramble(number);
	uint64_t low = scramble(high);

	snprintf(request->key, sizeof request->key,
			 "%08x-%04x-4%03x-8%03x-%012" PRIx64, (unsigned) (high >> 32),
			 (unsigned) (high >> 16) & 0xffff, (unsigned) high & 0xfff,
			 (unsigned) (low >> 52), low & 0xffffffffffff);
}

/* Both payloads begin with the key. */
void
make_request(Request *request, const Load *load, long number)
{
	if (!load->ordered)
		make_random_key(request, number);
	else if (pgidem_uuid7(request->key) != PGIDEM_OK)
		err(1, "pgidem_uuid7");

	memset(request->body, 'q', REQUEST_SIZE);
	memcpy(request->body, request->key, PGIDEM_UUID_SIZE - 1);
	memset(request->response, 'r', RESPONSE_SIZE);
	memcpy(request->response, request->key, PGIDEM_UUID_SIZE - 1);

	if (load->flow->needs_fingerprint)
		SHA256(request->body, REQUEST_SIZE, request->fingerprint);
}

/* A replay counts only if it is this request's response. */
Outcome
check_replay(const Request *request, int status, const void *body,
			 size_t length)
{
	if (status != STATUS || length != RESPONSE_SIZE ||
		memcmp(body, request->response, RESPONSE_SIZE) != 0)
		errx(1, "key %s replayed another response", request->key);
	return REPLAYED;
}
