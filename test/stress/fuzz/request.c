/*
 * request.c
 *		libFuzzer target for the parsers of fingerprint_request().
 *
 * An input is a content type, a target and two JSON Pointers, each ended by a
 * zero byte, and then the body.  Besides memory errors, it looks for output
 * that has lost part of the body, or that is not canonical.
 */
#include "postgres.h"

#include <assert.h>

#include "port/pg_bswap.h"
#include "utils/memutils.h"

#include "fingerprint/canonical_request.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Take count bytes and drop gap more.  A copy has nothing readable after it.
 */
static Bytes
take(Bytes *rest, int count, int gap)
{
	Bytes taken = {memcpy(palloc(count), rest->data, count), count};
	int used = Min(count + gap, rest->length);

	*rest = (Bytes){rest->data + used, rest->length - used};
	return taken;
}

static Bytes
take_field(Bytes *rest)
{
	return take(rest, (int) strnlen(rest->data, rest->length), 1);
}

static Bytes
take_counted(Bytes *rest)
{
	uint32 length;

	assert(rest->length >= sizeof(length));
	memcpy(&length, take(rest, sizeof(length), 0).data, sizeof(length));
	length = pg_ntoh32(length);
	assert(length <= rest->length);
	return take(rest, (int) length, 0);
}

/* Read as the same type, another spelling must give the same output */
static void
assert_spells(Bytes spelling, Bytes content_type, Bytes expected)
{
	StringInfoData out;

	initStringInfo(&out);
	canonical_append_body(&out, spelling, content_type, NULL);
	assert(out.len == expected.length);
	assert(memcmp(out.data, expected.data, out.len) == 0);
}

/* A form with these pairs, and every byte escaped */
static Bytes
escaped_form(Bytes pairs)
{
	StringInfoData form;

	initStringInfo(&form);
	for (int n = 0; pairs.length > 0; n++)
	{
		Bytes part = take_counted(&pairs);

		for (int i = 0; i < part.length; i++)
			appendStringInfo(&form, "%%%02x", (unsigned char) part.data[i]);
		appendStringInfoChar(&form, n % 2 == 0 ? '=' : '&');
	}
	return (Bytes){form.data, form.len};
}

/* The pieces are the whole body, but for one delimiter between each two */
static void
assert_pieces(Bytes pieces, Bytes body)
{
	int gaps = -1;
	int missing = body.length;

	for (Bytes rest = pieces; rest.length > 0; gaps++)
		missing -= take_counted(&rest).length;
	assert(gaps > 0 ? missing % gaps == 0 : missing == 0);

	while (pieces.length > 0)
	{
		Bytes piece = take_counted(&pieces);
		Bytes sent = take(&body, piece.length, missing / Max(gaps, 1));

		assert(memcmp(piece.data, sent.data, piece.length) == 0);
	}
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	Bytes input = {(const char *) data, (int) size};
	Bytes content_type = take_field(&input);
	Bytes target = take_field(&input);
	Ignore ignore = {0};
	StringInfoData out;
	Bytes body;
	BodyKind kind;
	Bytes content;

	ignore_add(&ignore, take_field(&input));
	ignore_add(&ignore, take_field(&input));
	body = take(&input, input.length, 0);

	initStringInfo(&out);
	kind = canonical_append_body(&out, body, content_type, &ignore);
	content = (Bytes){out.data, out.len};
	if (kind == BODY_JSON)
		assert_spells(content, content_type, content);
	else if (kind == BODY_FORM)
		assert_spells(escaped_form(content), content_type, content);
	else if (kind == BODY_MULTIPART)
		assert_pieces(content, body);
	else
		assert(content.length == 0);

	canonical_append_target(&out, target);

	MemoryContextReset(NULL);
	return 0;
}
