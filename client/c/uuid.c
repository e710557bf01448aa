/*
 * uuid.c
 *		UUIDs: random and ordered ones, and their text form.
 */
#include <sys/random.h>
#include <time.h>

#include "internal.h"

#define NS_PER_MS 1000000

static bool
hyphen_before(int byte)
{
	return byte == 4 || byte == 6 || byte == 8 || byte == 10;
}

void
pgi_format_uuid(const unsigned char *bytes, char *text)
{
	static const char digits[] = "0123456789abcdef";

	for (int i = 0; i < UUID_BYTES; i++)
	{
		if (hyphen_before(i))
			*text++ = '-';
		*text++ = digits[bytes[i] >> 4];
		*text++ = digits[bytes[i] & 0xf];
	}
	*text = '\0';
}

static int
hex_value(char digit)
{
	if (digit >= '0' && digit <= '9')
		return digit - '0';
	if (digit >= 'a' && digit <= 'f')
		return digit - 'a' + 10;
	if (digit >= 'A' && digit <= 'F')
		return digit - 'A' + 10;
	return -1;
}

/* Takes either case, with or without the hyphens. */
bool
pgi_parse_uuid(const char *text, unsigned char *bytes)
{
	for (int i = 0; i < UUID_BYTES; i++)
	{
		int high;
		int low;

		if (hyphen_before(i) && *text == '-')
			text++;
		high = hex_value(*text++);
		if (high < 0)
			return false;
		low = hex_value(*text++);
		if (low < 0)
			return false;
		bytes[i] = (unsigned char) (high << 4 | low);
	}
	return *text == '\0';
}

static void
format_as_version(int version, unsigned char *bytes, char *text)
{
	bytes[6] = (bytes[6] & 0x0f) | version << 4;
	bytes[8] = (bytes[8] & 0x3f) | 0x80; /* variant */
	pgi_format_uuid(bytes, text);
}

pgidem_error
pgidem_uuid4(char uuid[PGIDEM_UUID_SIZE])
{
	unsigned char bytes[UUID_BYTES];

	uuid[0] = '\0';
	if (getentropy(bytes, sizeof(bytes)) != 0)
		return PGIDEM_ERR_SYSTEM;
	format_as_version(4, bytes, uuid);
	return PGIDEM_OK;
}

/*
 * 48 bits of milliseconds, then 12 of their fraction (RFC 9562, section 6.2,
 * method 3), which orders the keys of one millisecond without any state.
 */
pgidem_error
pgidem_uuid7(char uuid[PGIDEM_UUID_SIZE])
{
	unsigned char bytes[UUID_BYTES];
	struct timespec now;
	uint64_t milliseconds;
	uint64_t fraction;

	uuid[0] = '\0';
	if (getentropy(bytes + 8, 8) != 0 ||
		clock_gettime(CLOCK_REALTIME, &now) != 0)
		return PGIDEM_ERR_SYSTEM;
	milliseconds = (uint64_t) now.tv_sec * 1000 + now.tv_nsec / NS_PER_MS;
	fraction = (uint64_t) (now.tv_nsec % NS_PER_MS) * 4096 / NS_PER_MS;
	pgi_put_integer(bytes, milliseconds << 16 | fraction, 8);
	format_as_version(7, bytes, uuid);
	return PGIDEM_OK;
}
