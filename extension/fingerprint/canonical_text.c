/*
 * canonical_text.c
 *	  The one spelling of JSON that arrives as text.
 *
 * This accepts what jsonb accepts in a UTF-8 database, and writes what
 * canonical.c writes.  The server's parser cannot serve: it reads the
 * database's encoding, its limits move between releases and with
 * max_stack_depth, and before PostgreSQL 16 it refuses by raising an error
 * that quotes the input.
 *
 * One pass checks the text and lists its values.  A second writes them, taking
 * each object's members in order, so nothing is copied once for each level.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "fingerprint/canonical_text.h"

/* What the type numeric takes, in every supported release */
#define MAX_WHOLE_DIGITS 131072
#define MAX_SCALE 16383
#define MAX_EXPONENT 1073741822

/* A value, or a member's name.  Its first byte tells its type. */
typedef struct Token
{
	int start; /* offset in the text */
	int end;   /* offset past a scalar; index past a container's last token */
} Token;

typedef struct Parser
{
	const char *text;
	const char *at;
	const char *end;
	Token *tokens;
	int count;
	int room;
	StringInfoData digits; /* of the number last read */
} Parser;

/* 0.DIGITS times ten to the power of point, the digits being the parser's */
typedef struct Decimal
{
	bool negative;
	int point;
} Decimal;

typedef struct Member
{
	Bytes name; /* first, for canonical_compare_names() */
	int token;	/* the name's; the value's is the next */
} Member;

static bool read_value(Parser *parser, int depth);
static void write_value(StringInfo out, Parser *parser, int index,
						const Ignore *ignore);

/* The next byte, or 0 at the end, which valid text does not hold */
static inline char
peek(const Parser *parser)
{
	return parser->at < parser->end ? *parser->at : '\0';
}

/* Step over this byte if it is next */
static inline bool
take(Parser *parser, char byte)
{
	if (peek(parser) != byte)
		return false;
	parser->at++;
	return true;
}

/* Step over this word if it is next */
static bool
take_word(Parser *parser, const char *word)
{
	while (*word != '\0' && take(parser, *word))
		word++;
	return *word == '\0';
}

static inline void
skip_space(Parser *parser)
{
	while (take(parser, ' ') || take(parser, '\n') || take(parser, '\t') ||
		   take(parser, '\r'))
		continue;
}

/* Step over digits, and return them */
static Bytes
take_digits(Parser *parser)
{
	const char *start = parser->at;

	while (peek(parser) >= '0' && peek(parser) <= '9')
		parser->at++;
	return (Bytes){start, parser->at - start};
}

/* Read the four digits of a \u escape; -1 if they are not there */
static int
read_code_unit(Parser *parser)
{
	if (parser->end - parser->at < 4)
		return -1;
	parser->at += 4;
	return hex_number(parser->at - 4, 4);
}

/* Read what follows a backslash; the code point, or less than 1 if refused */
static int
read_escape(Parser *parser)
{
	static const char letters[] = "\"\\/bfnrt";
	static const char meanings[] = "\"\\/\b\f\n\r\t";
	int first;
	int second;

	if (!take(parser, 'u'))
	{
		const char *found = memchr(letters, peek(parser), sizeof(letters) - 1);

		if (found == NULL)
			return -1;
		parser->at++;
		return meanings[found - letters];
	}

	first = read_code_unit(parser);
	if (!is_utf16_surrogate_first(first))
		return is_utf16_surrogate_second(first) ? -1 : first;
	second = take_word(parser, "\\u") ? read_code_unit(parser) : -1;
	if (!is_utf16_surrogate_second(second))
		return -1;
	return (int) surrogate_pair_to_codepoint(first, second);
}

/* Read a string, from after its opening quote */
static bool
read_string(Parser *parser)
{
	while (parser->at < parser->end)
	{
		unsigned char byte = *parser->at++;

		if (byte == '"')
			return true;
		if (byte < ' ' || (byte == '\\' && read_escape(parser) < 1))
			return false;
	}
	return false;
}

/* Read a number's exponent, if it has one */
static bool
read_exponent(Parser *parser, int *exponent)
{
	int64 value = 0;
	bool negative;
	Bytes digits;

	*exponent = 0;
	if (!take(parser, 'e') && !take(parser, 'E'))
		return true;
	negative = !take(parser, '+') && take(parser, '-');
	digits = take_digits(parser);
	for (int i = 0; i < digits.length; i++)
	{
		value = value * 10 + (digits.data[i] - '0');
		if (value > MAX_EXPONENT)
			return false;
	}
	*exponent = (int) (negative ? -value : value);
	return digits.length > 0;
}

/* Read a number, leaving its digits in the parser */
static bool
read_number(Parser *parser, Decimal *number)
{
	Bytes whole;
	Bytes fraction = {"", 0};
	int exponent;
	int zeroes;

	number->negative = take(parser, '-');
	whole = take_digits(parser);
	if (whole.length == 0 || (whole.length > 1 && whole.data[0] == '0'))
		return false;
	if (take(parser, '.'))
	{
		fraction = take_digits(parser);
		if (fraction.length == 0)
			return false;
	}
	if (!read_exponent(parser, &exponent) ||
		fraction.length - exponent > MAX_SCALE)
		return false;

	resetStringInfo(&parser->digits);
	appendBinaryStringInfo(&parser->digits, whole.data, whole.length);
	appendBinaryStringInfo(&parser->digits, fraction.data, fraction.length);
	number->point = whole.length + exponent;
	if (number->point <= MAX_WHOLE_DIGITS)
		return true;
	zeroes = (int) strspn(parser->digits.data, "0");
	return zeroes == parser->digits.len ||
		   number->point - zeroes <= MAX_WHOLE_DIGITS;
}

/* Read an array's elements or an object's members, and the closing bracket */
static bool
read_children(Parser *parser, char closing, int depth)
{
	if (depth > CANONICAL_MAX_DEPTH)
		return false;
	check_stack_depth();

	skip_space(parser);
	if (take(parser, closing))
		return true;
	do
	{
		skip_space(parser);
		if (closing == '}' &&
			!(peek(parser) == '"' && read_value(parser, depth) &&
			  take(parser, ':')))
			return false;
		if (!read_value(parser, depth))
			return false;
	} while (take(parser, ','));
	return take(parser, closing);
}

/* Read a value that lies within depth containers, and the space around it */
static bool
read_value(Parser *parser, int depth)
{
	int index = parser->count++;
	bool container = false;
	bool valid;
	Decimal number;

	CHECK_FOR_INTERRUPTS();
	if (index == parser->room)
	{
		parser->room *= 2;
		parser->tokens =
			repalloc(parser->tokens, parser->room * sizeof(Token));
	}

	skip_space(parser);
	parser->tokens[index].start = (int) (parser->at - parser->text);
	switch (peek(parser))
	{
		case '{':
		case '[':
			container = true;
			valid = read_children(parser, *parser->at++ == '{' ? '}' : ']',
								  depth + 1);
			break;
		case '"':
			parser->at++;
			valid = read_string(parser);
			break;
		case 't':
			valid = take_word(parser, "true");
			break;
		case 'f':
			valid = take_word(parser, "false");
			break;
		case 'n':
			valid = take_word(parser, "null");
			break;
		default:
			valid = read_number(parser, &number);
	}
	parser->tokens[index].end =
		container ? parser->count : (int) (parser->at - parser->text);
	skip_space(parser);
	return valid;
}

/* The index of the token after this one and all that it contains */
static int
next_sibling(const Parser *parser, int index)
{
	char first = parser->text[parser->tokens[index].start];

	return first == '{' || first == '[' ? parser->tokens[index].end
										: index + 1;
}

/* The characters of a string; they are a copy if it has escapes */
static Bytes
string_value(Parser *parser, Token token)
{
	Bytes sent = {parser->text + token.start + 1, token.end - token.start - 2};
	unsigned char *copy;
	int length = 0;

	if (memchr(sent.data, '\\', sent.length) == NULL)
		return sent;

	/* Every escape is longer than the character that it stands for. */
	copy = palloc(sent.length);
	parser->at = sent.data;
	while (parser->at < sent.data + sent.length)
	{
		if (take(parser, '\\'))
			length += pg_utf_mblen(
				unicode_to_utf8(read_escape(parser), copy + length));
		else
			copy[length++] = *parser->at++;
	}
	return (Bytes){(char *) copy, length};
}

/* Write a scalar */
static void
write_scalar(StringInfo out, Parser *parser, Token token)
{
	Bytes sent = {parser->text + token.start, token.end - token.start};
	Decimal number;

	if (sent.data[0] == '"' && memchr(sent.data, '\\', sent.length))
	{
		Bytes copy = string_value(parser, token);

		canonical_append_string(out, copy);
		pfree(unconstify(char *, copy.data));
	}
	else if (strchr("\"tfn", sent.data[0]))
		appendBinaryStringInfo(out, sent.data, sent.length);
	else
	{
		parser->at = sent.data;
		read_number(parser, &number);
		canonical_append_decimal(out, number.negative, parser->digits.data,
								 parser->digits.len, number.point);
	}
}

/* Write an array.  An ignored element is null, so the rest keep their places.
 */
static void
write_array(StringInfo out, Parser *parser, int index, const Ignore *ignore)
{
	int place = 0;

	appendStringInfoCharMacro(out, '[');
	for (int i = index + 1; i < parser->tokens[index].end;
		 i = next_sibling(parser, i), place++)
	{
		const Ignore *below = NULL;

		if (place > 0)
			appendStringInfoCharMacro(out, ',');
		if (ignore != NULL && ignore->children != NULL)
		{
			char name[MAXINT8LEN + 1];

			below = ignore_find(
				ignore,
				(Bytes){name, snprintf(name, sizeof(name), "%d", place)});
		}
		if (below != NULL && below->whole)
			appendStringInfoString(out, "null");
		else
			write_value(out, parser, i, below);
	}
	appendStringInfoCharMacro(out, ']');
}

/* Order members by name, then as they were sent */
static int
compare_members(const void *left, const void *right)
{
	int order = canonical_compare_names(left, right);

	CHECK_FOR_INTERRUPTS();
	if (order != 0)
		return order;
	return ((const Member *) left)->token - ((const Member *) right)->token;
}

/* Write an object.  Of members with one name the last counts, as in jsonb. */
static void
write_object(StringInfo out, Parser *parser, int index, const Ignore *ignore)
{
	int end = parser->tokens[index].end;
	Member *members;
	int count = 0;
	int written = 0;

	for (int i = index + 1; i < end; i = next_sibling(parser, i + 1))
		count++;
	members = palloc(count * sizeof(Member));
	for (int i = index + 1, n = 0; n < count; i = next_sibling(parser, i + 1))
		members[n++] = (Member){string_value(parser, parser->tokens[i]), i};
	qsort(members, count, sizeof(Member), compare_members);

	appendStringInfoCharMacro(out, '{');
	for (const Member *member = members; member < members + count; member++)
	{
		const Ignore *below = ignore_find(ignore, member->name);

		if ((below != NULL && below->whole) ||
			(member + 1 < members + count &&
			 canonical_compare_names(member, member + 1) == 0))
			continue;
		if (written++ > 0)
			appendStringInfoCharMacro(out, ',');
		write_scalar(out, parser, parser->tokens[member->token]);
		appendStringInfoCharMacro(out, ':');
		write_value(out, parser, member->token + 1, below);
	}
	appendStringInfoCharMacro(out, '}');
	pfree(members);
}

/* Write a value, less what ignore names below it */
static void
write_value(StringInfo out, Parser *parser, int index, const Ignore *ignore)
{
	char first = parser->text[parser->tokens[index].start];

	CHECK_FOR_INTERRUPTS();
	check_stack_depth();
	if (first == '{')
		write_object(out, parser, index, ignore);
	else if (first == '[')
		write_array(out, parser, index, ignore);
	else
		write_scalar(out, parser, parser->tokens[index]);
}

/* Append JSON text in canonical form; false, appending nothing, if refused */
bool
canonical_append_text(StringInfo out, Bytes json, const Ignore *ignore)
{
	Parser parser = {.text = json.data,
					 .at = json.data,
					 .end = json.data + json.length,
					 .room = 64};
	bool valid;

	if (pg_encoding_verifymbstr(PG_UTF8, json.data, json.length) !=
		json.length)
		return false;

	parser.tokens = palloc(parser.room * sizeof(Token));
	initStringInfo(&parser.digits);
	valid = read_value(&parser, 0) && parser.at == parser.end;
	if (valid)
		write_value(out, &parser, 0, ignore);
	pfree(parser.tokens);
	pfree(parser.digits.data);
	return valid;
}
