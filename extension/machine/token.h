/*
 * token.h
 *	  Random tokens.
 */
#ifndef IDEM_TOKEN_H
#define IDEM_TOKEN_H

#include "utils/uuid.h"

extern pg_uuid_t token_generate(void);

/* Mark 16 bytes as a UUID of that version, as RFC 9562 lays it out */
static inline void
uuid_stamp_version(pg_uuid_t *uuid, int version)
{
	uuid->data[6] = (uuid->data[6] & 0x0f) | (version << 4);
	uuid->data[8] = (uuid->data[8] & 0x3f) | 0x80;
}

#endif /* IDEM_TOKEN_H */
