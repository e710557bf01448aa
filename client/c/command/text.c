/*
 * text.c
 *		Making text, and making stored text safe to print.
 *
 * Keys and responses come from whoever calls a service.  None of their bytes
 * may reach a terminal as a control code, or a shell as syntax.
 */
#include <stdlib.h>
#include <string.h>

#include "command.h"

#define NOT_UTF8 (-1)

/* The longest escape, for each byte that it stands for. */
#define MAX_GROWTH 6

/* Zeroed memory, which stays on a list until the program ends. */
void *
allocate(size_t size)
{
	static void **volatile latest;
	void **block = calloc(1, sizeof(void *) + size);

	if (block == NULL)
	{
		fputs("pgidem: out of memory\n", stderr);
		exit(TROUBLE);
	}
	*block = latest;
	latest = block;
	return block + 1;
}

char *
format_list(const char *template, va_list arguments)
{
	va_list again;
	size_t size;
	char *text;

	va_copy(again, arguments);
	size = vsnprintf(NULL, 0, template, again) + 1;
	va_end(again);
	text = allocate(size);
	vsnprintf(text, size, template, arguments);
	return text;
}

char *
format(const char *template, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, template);
	text = format_list(template, arguments);
	va_end(arguments);
	return text;
}

char *
join(const char *const *items, size_t count, const char *separator)
{
	size_t size = 1;
	char *text;
	char *out;

	for (size_t i = 0; i < count; i++)
		size += strlen(separator) + strlen(items[i]);
	text = out = allocate(size);
	for (size_t i = 0; i < count; i++)
		out = stpcpy(stpcpy(out, i > 0 ? separator : ""), items[i]);
	return text;
}

/* "1 row", or "2 rows". */
const char *
counted(long long count, const char *noun)
{
	return format("%lld %s%s", count, noun, count == 1 ? "" : "s");
}

/* Reads one character of UTF-8, or else one byte, and advances past it. */
static int32_t
next_character(const char **text)
{
	static const int32_t least[] = {0, 0x80, 0x800, 0x10000};
	const unsigned char *in = (const unsigned char *) (*text)++;
	int more = (in[0] >= 0xc0) + (in[0] >= 0xe0) + (in[0] >= 0xf0);
	int32_t c = in[0] & (0x7f >> more);

	if (more == 0)
		return in[0] < 0x80 ? c : NOT_UTF8;
	for (int i = 1; i <= more; i++)
	{
		if ((in[i] & 0xc0) != 0x80)
			return NOT_UTF8;
		c = c << 6 | (in[i] & 0x3f);
	}
	if (c < least[more] || c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff))
		return NOT_UTF8;
	*text += more;
	return c;
}

/* False for control codes, and for what hides text or changes its direction.
 */
static bool
is_harmless(int32_t c)
{
	return c >= 0x20 && !(c >= 0x7f && c <= 0x9f) && c != 0x61c &&
		   !(c >= 0x200b && c <= 0x200f) && !(c >= 0x2028 && c <= 0x202e) &&
		   !(c >= 0x2060 && c <= 0x2069) && c != 0xfeff;
}

/* Whether bytes, which have a NUL after them, are UTF-8 with no NUL inside. */
bool
is_text(const void *bytes, size_t length)
{
	const char *in = bytes;

	while (in < (const char *) bytes + length)
		if (next_character(&in) <= 0)
			return false;
	return true;
}

/* Puts a backslash before what is in "quoted", and escapes what is harmful. */
static char *
escape(const char *text, const char *quoted, bool for_json)
{
	char *escaped = allocate(MAX_GROWTH * strlen(text) + 1);
	char *out = escaped;

	while (*text != '\0')
	{
		const char *start = text;
		int32_t c = next_character(&text);

		if (strchr(quoted, *start) != NULL)
			*out++ = '\\';
		if (is_harmless(c))
			out += sprintf(out, "%.*s", (int) (text - start), start);
		else if (c == '\n')
			out = stpcpy(out, "\\n");
		else if (for_json)
			out += sprintf(out, "\\u%04x", c == NOT_UTF8 ? 0xfffd : c);
		else
			while (start < text)
				out += sprintf(out, "\\x%02x", (unsigned char) *start++);
	}
	return escaped;
}

char *
printable(const char *text)
{
	return escape(text, "", false);
}

/* The same JSON, which must be on one line, with nothing harmful in it. */
char *
json_text(const char *json)
{
	return escape(json, "", true);
}

char *
json_string(const char *text)
{
	return format("\"%s\"", escape(text, "\"\\", true));
}

/* One word of a command that the user may paste into a shell. */
const char *
shell_word(const char *text)
{
	static const char plain[] =
		"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@";
	const char *escaped = escape(text, "'", false);

	if (*text != '\0' && text[strspn(text, plain)] == '\0')
		return text;
	if (strcmp(escaped, text) == 0)
		return format("'%s'", text);
	return format("$'%s'", escape(text, "'\\", false));
}

const char *
first_line(const char *text)
{
	return format("%.*s", (int) strcspn(text, "\n"), text);
}
