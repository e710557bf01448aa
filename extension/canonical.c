/*
 * canonical.c
 *	  The one spelling of a JSON value: RFC 8785, always in UTF-8.
 *
 * Fingerprints of this text are stored, so it must never change.  That is why
 * strings are escaped here and not by escape_json().
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"

#include "args.h"
#include "canonical.h"
#include "compat.h"

#define MAX_DEPTH 1000

typedef struct Member
{
	Utf8 name; /* first, so that a name can be compared with a Member */
	JsonbValue value;
	bool ignored;
} Member;

static void append_value(StringInfo out, const JsonbValue *value,
						 ArrayType *ignore, int depth);

/* Convert text from the database's encoding */
Utf8
to_utf8(const char *bytes, int length)
{
	const char *converted = pg_server_to_any(bytes, length, PG_UTF8);

	return (Utf8){converted, converted == bytes ? length : strlen(converted)};
}

/*
 * A byte's place in UTF-16 order.  That differs from UTF-8 order only in that
 * U+E000 to U+FFFF, which begin with 0xEE or 0xEF, follow the surrogate pairs.
 */
static inline int
utf16_rank(unsigned char byte)
{
	return byte == 0xEE || byte == 0xEF ? byte + 0x10 : byte;
}

/* Order two names by their UTF-16 code units */
static int
compare_names(const void *left, const void *right)
{
	const Utf8 *a = left;
	const Utf8 *b = right;

	for (int i = 0; i < Min(a->length, b->length); i++)
		if (a->bytes[i] != b->bytes[i])
			return utf16_rank(a->bytes[i]) - utf16_rank(b->bytes[i]);
	return a->length - b->length;
}

/* Append a string, with no escapes but those that JSON demands */
static void
append_string(StringInfo out, Utf8 string)
{
	static const char special[] = "\"\\\b\f\n\r\t";
	static const char letters[] = "\"\\bfnrt";
	int done = 0;

	appendStringInfoCharMacro(out, '"');
	for (int i = 0; i < string.length; i++)
	{
		unsigned char byte = string.bytes[i];
		const char *found;

		if (byte >= ' ' && byte != '"' && byte != '\\')
			continue;

		appendBinaryStringInfo(out, string.bytes + done, i - done);
		done = i + 1;
		found = memchr(special, byte, sizeof(special) - 1);
		if (found != NULL)
			appendStringInfo(out, "\\%c", letters[found - special]);
		else
			appendStringInfo(out, "\\u%04x", byte);
	}
	appendBinaryStringInfo(out, string.bytes + done, string.length - done);
	appendStringInfoCharMacro(out, '"');
}

/* Append an array */
static void
append_array(StringInfo out, JsonbContainer *array, int depth)
{
	JsonbIterator *iterator = JsonbIteratorInit(array);
	JsonbIteratorToken token;
	JsonbValue element;
	int count = 0;

	appendStringInfoCharMacro(out, '[');
	while ((token = JsonbIteratorNext(&iterator, &element, true)) != WJB_DONE)
	{
		if (token != WJB_ELEM)
			continue;
		if (count++ > 0)
			appendStringInfoCharMacro(out, ',');
		append_value(out, &element, NULL, depth);
	}
	appendStringInfoCharMacro(out, ']');
}

/* An object's members, in canonical order */
static Member *
sorted_members(JsonbContainer *object, int count)
{
	Member *members = palloc_extended(count * sizeof(Member), MCXT_ALLOC_HUGE);
	JsonbIterator *iterator = JsonbIteratorInit(object);
	JsonbIteratorToken token;
	JsonbValue name;
	Member *member = members;

	while ((token = JsonbIteratorNext(&iterator, &name, true)) != WJB_DONE)
	{
		if (token != WJB_KEY)
			continue;
		member->name = to_utf8(name.val.string.val, name.val.string.len);
		member->ignored = false;
		JsonbIteratorNext(&iterator, &member->value, true);
		member++;
	}

	qsort(members, count, sizeof(Member), compare_names);
	return members;
}

/* Mark the members that a text array names */
static void
mark_ignored(Member *members, int count, ArrayType *ignore)
{
	ArrayIterator iterator = array_create_iterator(ignore, 0, NULL);
	Datum element;
	bool isnull;

	while (array_iterate(iterator, &element, &isnull))
	{
		const text *given;
		Utf8 name;
		Member *member;

		if (isnull)
			continue;
		given = DatumGetTextPP(element);
		name = to_utf8(VARDATA_ANY(given), VARSIZE_ANY_EXHDR(given));
		member = bsearch(&name, members, count, sizeof(Member), compare_names);
		if (member != NULL)
			member->ignored = true;
	}
	array_free_iterator(iterator);
}

/* Append an object */
static void
append_object(StringInfo out, JsonbContainer *object, ArrayType *ignore,
			  int depth)
{
	int count = JsonContainerSize(object);
	Member *members = sorted_members(object, count);
	int written = 0;

	if (ignore != NULL)
		mark_ignored(members, count, ignore);

	appendStringInfoCharMacro(out, '{');
	for (int i = 0; i < count; i++)
	{
		if (members[i].ignored)
			continue;
		if (written++ > 0)
			appendStringInfoCharMacro(out, ',');
		append_string(out, members[i].name);
		appendStringInfoCharMacro(out, ':');
		append_value(out, &members[i].value, NULL, depth);
	}
	appendStringInfoCharMacro(out, '}');
	pfree(members);
}

/* Append a value that lies within depth containers */
static void
append_value(StringInfo out, const JsonbValue *value, ArrayType *ignore,
			 int depth)
{
	CHECK_FOR_INTERRUPTS();

	switch (value->type)
	{
		case jbvNull:
			appendStringInfoString(out, "null");
			break;
		case jbvBool:
			appendStringInfoString(out, value->val.boolean ? "true" : "false");
			break;
		case jbvNumeric:
			canonical_append_number(out, value->val.numeric);
			break;
		case jbvString:
			append_string(
				out, to_utf8(value->val.string.val, value->val.string.len));
			break;
		case jbvBinary:
			if (depth >= MAX_DEPTH)
				refuse(ERRCODE_PROGRAM_LIMIT_EXCEEDED,
					   errmsg("payload is nested too deeply"),
					   errdetail("The limit is %d levels.", MAX_DEPTH));
			check_stack_depth();
			if (JsonContainerIsObject(value->val.binary.data))
				append_object(out, value->val.binary.data, ignore, depth + 1);
			else
				append_array(out, value->val.binary.data, depth + 1);
			break;
		default:
			elog(ERROR, "unexpected jsonb type %d", (int) value->type);
	}
}

/* Append JSON, less the top-level members named in ignore, which may be NULL
 */
void
canonical_append(StringInfo out, Jsonb *json, ArrayType *ignore)
{
	JsonbValue value;

	if (JB_ROOT_IS_SCALAR(json))
		JsonbExtractScalar(&json->root, &value);
	else
		JsonbToJsonbValue(json, &value);
	append_value(out, &value, ignore, 0);
}
