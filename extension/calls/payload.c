/*
 * payload.c
 *	  The limits on a result, a body and a checkpoint.
 *
 * What is stored must be fit to send again, and no row of over 1 GB can be
 * sent.  The stored size does not settle that: as text, the number 1e131071
 * has 131,072 digits.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"

#include "base/compat.h"
#include "base/refuse.h"
#include "base/settings.h"
#include "calls/payload.h"

PG_FUNCTION_INFO_V1(idempotency_max_result_size);

#define MAX_TEXT_BYTES 1000000000

/* A number takes at least 10 bytes of a jsonb, and 147,457 of text at most. */
#define MAX_TEXT_PER_JSONB_BYTE 15000

/* The uncompressed size of a variable-length value; zero if it is null */
static Size
stored_size(NullableDatum value)
{
	return value.isnull ? 0 : toast_raw_datum_size(value.value) - VARHDRSZ;
}

/* The length of a number as text, or up to five bytes more */
static int64
number_text_size(Numeric number)
{
	bytea *binary = DatumGetByteaP(
		DirectFunctionCall1(numeric_send, NumericGetDatum(number)));
	StringInfoData in = {.data = VARDATA(binary),
						 .len = (int) (VARSIZE(binary) - VARHDRSZ)};
	int weight;
	int scale;

	/* The count of digits, the weight in base 10,000, the sign, the scale */
	(void) pq_getmsgint(&in, 2);
	weight = (int16) pq_getmsgint(&in, 2);
	(void) pq_getmsgint(&in, 2);
	scale = (int) pq_getmsgint(&in, 2);
	pfree(binary);

	return 4 * (Max(weight, 0) + 1) + scale + 2;
}

/* The length of a string as JSON text, or a little more */
static int64
string_text_size(const char *bytes, int length)
{
	int64 size = length + 2;

	for (int i = 0; i < length; i++)
		if (bytes[i] == '"' || bytes[i] == '\\')
			size += 1;
		else if ((unsigned char) bytes[i] < ' ')
			size += 5;
	return size;
}

/* Whether a jsonb fits into that many bytes of text */
static bool
fits_as_text(struct varlena *json, int64 room)
{
	JsonbIterator *iterator;
	JsonbIteratorToken token;
	JsonbValue value;

	if ((int64) VARSIZE_ANY(json) * MAX_TEXT_PER_JSONB_BYTE <= room)
		return true;

	iterator = JsonbIteratorInit(&DatumGetJsonbP(PointerGetDatum(json))->root);
	while (room >= 0 &&
		   (token = JsonbIteratorNext(&iterator, &value, false)) != WJB_DONE)
	{
		CHECK_FOR_INTERRUPTS();

		/* A bracket, or the comma or colon after a scalar, and a space */
		room -= 2;
		if (token != WJB_KEY && token != WJB_VALUE && token != WJB_ELEM)
			continue;

		if (value.type == jbvNumeric)
			room -= number_text_size(value.val.numeric);
		else if (value.type == jbvString)
			room -=
				string_text_size(value.val.string.val, value.val.string.len);
		else
			room -= sizeof("false") - 1;
	}
	return room >= 0;
}

/* Check the size of a jsonb, which may be null, with a body's; detoast it */
static struct varlena *
checked_json(NullableDatum json, Size body_size, const char *name)
{
	Size size = stored_size(json) + body_size;
	struct varlena *value;

	if (size > (Size) idem_max_result_size)
		refuse(ERRCODE_PROGRAM_LIMIT_EXCEEDED, errmsg("%s is too large", name),
			   errdetail("It has %zu bytes, and the limit is %d.", size,
						 idem_max_result_size),
			   errhint("Store less, or raise idempotency.max_result_size."));
	if (json.isnull)
		return NULL;

	/* As text, a body has two digits for each byte. */
	value = PG_DETOAST_DATUM_PACKED(json.value);
	if (!fits_as_text(value, MAX_TEXT_BYTES - 2 * (int64) body_size))
		refuse(ERRCODE_PROGRAM_LIMIT_EXCEEDED, errmsg("%s is too large", name),
			   errdetail("As text it has over %d bytes, and could not be "
						 "sent again.",
						 MAX_TEXT_BYTES),
			   errhint("Store less. A number is sent with all its digits, "
					   "and no exponent."));
	return value;
}

/* A response that may be stored, detoasted */
Response
payload_response(NullableDatum result, NullableDatum status,
				 NullableDatum body)
{
	Response response = {.status = status};

	response.result =
		checked_json(result, stored_size(body), "result with body");
	response.body = body.isnull ? NULL : PG_DETOAST_DATUM_PACKED(body.value);
	return response;
}

/* A checkpoint that may be stored, detoasted */
struct varlena *
payload_checkpoint(Datum checkpoint)
{
	return checked_json((NullableDatum){.value = checkpoint}, 0, "checkpoint");
}

/* max_result_size() */
Datum
idempotency_max_result_size(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT32(idem_max_result_size);
}
