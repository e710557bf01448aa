/*
 * http_header.c
 *		Which headers of a response belong in its replay.
 */
#include <strings.h>

#include "pgidem.h"

bool
pgidem_header_is_replayed(const char *name)
{
	/* These belong to one caller, to one message or to one connection. */
	static const char *const left_out[] = {
		"set-cookie",
		"authorization",
		"date",
		"content-length",
		"idempotent-replayed",
		"connection",
		"keep-alive",
		"proxy-authenticate",
		"proxy-authorization",
		"proxy-connection",
		"te",
		"trailer",
		"transfer-encoding",
		"upgrade",
	};

	for (size_t i = 0; i < sizeof(left_out) / sizeof(*left_out); i++)
		if (strcasecmp(name, left_out[i]) == 0)
			return false;
	return true;
}
