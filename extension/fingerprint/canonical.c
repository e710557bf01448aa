/*
 * canonical.c
 *	  The one spelling of a jsonb value: RFC 8785, always in UTF-8.
 *
 * Fingerprints of this text are stored, so it must never change.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/fmgrprotos.h"

#include "base/compat.h"
#include "base/refuse.h"
#include "fingerprint/canonical.h"

/* Of numeric's binary send format */
#define WIRE_NEGATIVE 0x4000
#define WIRE_GROUP_DIGITS 4

typedef struct Member
{
	Bytes name; /* first, so that a name can be compared with a Member */
	JsonbValue value;
	bool ignored;
} Member;

static void append_value(StringInfo out, const JsonbValue *value,
						 ArrayType *ignore, int depth);

/* Convert text from the database's encoding */
static Bytes
to_utf8(const char *bytes, int length)
{
	const char *converted = pg_server_to_any(bytes, length, PG_UTF8);

	return (Bytes){converted, converted == bytes ? length : strlen(converted)};
}

/* The same for a value of type text */
Bytes
text_to_utf8(const text *value)
{
	return to_utf8(VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value));
}

/* Append a number; its text form is no help, being 100 kB long for 1e100000 */
static void
append_number(StringInfo out, Numeric number)
{
	bytea *sent = DatumGetByteaP(
		DirectFunctionCall1(numeric_send, NumericGetDatum(number)));
	StringInfoData wire = {.data = VARDATA(sent),
						   .len = VARSIZE(sent) - VARHDRSZ};
	int end = (int) pq_getmsgint(&wire, 2) * WIRE_GROUP_DIGITS;
	int point = ((int16) pq_getmsgint(&wire, 2) + 1) * WIRE_GROUP_DIGITS;
	bool negative = pq_getmsgint(&wire, 2) == WIRE_NEGATIVE;
	char *digits = palloc(end);

	pq_getmsgint(&wire, 2); /* the display scale */
	for (int i = 0; i < end; i += WIRE_GROUP_DIGITS)
	{
		unsigned int group = pq_getmsgint(&wire, 2);

		for (int j = WIRE_GROUP_DIGITS - 1; j >= 0; j--, group /= 10)
			digits[i + j] = '0' + group % 10;
	}

	canonical_append_decimal(out, negative, digits, end, point);
	pfree(digits);
	pfree(sent);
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

	qsort(members, count, sizeof(Member), canonical_compare_names);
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
		Bytes name;
		Member *member;

		if (isnull)
			continue;
		name = text_to_utf8(DatumGetTextPP(element));
		member = bsearch(&name, members, count, sizeof(Member),
						 canonical_compare_names);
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
		canonical_append_string(out, members[i].name);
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
			append_number(out, value->val.numeric);
			break;
		case jbvString:
			canonical_append_string(
				out, to_utf8(value->val.string.val, value->val.string.len));
			break;
		case jbvBinary:
			if (depth >= CANONICAL_MAX_DEPTH)
				refuse(
					ERRCODE_PROGRAM_LIMIT_EXCEEDED,
					errmsg("payload is nested too deeply"),
					errdetail("The limit is %d levels.", CANONICAL_MAX_DEPTH));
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
