/*
 * reply.c
 *		The functions of reply.h.
 */
#include <string.h>

#include <jansson.h>

#include "reply.h"

/*
 * Takes over headers.  One that cannot be sent is left out: the payment is
 * committed by now, and its caller must hear of it.
 */
static enum MHD_Result
send_response(struct MHD_Connection *http, int status, json_t *headers,
			  const void *body, size_t length)
{
	struct MHD_Response *response = MHD_create_response_from_buffer(
		length, (void *) body, MHD_RESPMEM_MUST_COPY);
	enum MHD_Result sent = MHD_NO;
	const char *name;
	json_t *value;

	if (response != NULL && headers != NULL)
	{
		json_object_foreach(headers, name, value)
		{
			if (json_is_string(value))
				MHD_add_response_header(response, name,
										json_string_value(value));
			for (size_t i = 0; i < json_array_size(value); i++)
				if (json_is_string(json_array_get(value, i)))
					MHD_add_response_header(
						response, name,
						json_string_value(json_array_get(value, i)));
		}
		sent = MHD_queue_response(http, status, response);
	}
	MHD_destroy_response(response);
	json_decref(headers);
	return sent;
}

/*
 * This service stores its headers as the result itself.  The middlewares, and
 * keys imported for them, have them under "headers".
 */
static json_t *
replayed_headers(const char *result)
{
	json_t *stored = json_loads(result ? result : "{}", JSON_DECODE_ANY, NULL);
	json_t *nested = json_object_get(stored, "headers");
	json_t *headers = json_is_object(nested) ? nested : stored;
	json_t *kept = json_object();
	const char *name;
	json_t *value;

	json_object_foreach(headers, name, value)
	{
		if (pgidem_header_is_replayed(name))
			json_object_set(kept, name, value);
	}
	json_decref(stored);
	return kept;
}

char *
headers_to_store(const char *headers)
{
	json_t *kept = replayed_headers(headers);
	char *text = json_dumps(kept, JSON_COMPACT);

	json_decref(kept);
	return text;
}

enum MHD_Result
reply(struct MHD_Connection *http, const pgidem_response *response)
{
	return send_response(http, response->status,
						 json_loads(response->json, 0, NULL), response->body,
						 response->body_length);
}

enum MHD_Result
replay(struct MHD_Connection *http, const pgidem_result *result)
{
	json_t *headers = replayed_headers(pgidem_result_json(result));
	int status = pgidem_result_status(result);
	size_t length;
	const void *body = pgidem_result_body(result, &length);

	json_object_set_new(headers, "Idempotent-Replayed", json_string("true"));
	return send_response(http, status ? status : MHD_HTTP_OK, headers, body,
						 length);
}

enum MHD_Result
refuse_with(struct MHD_Connection *http, const pgidem_problem *problem,
			const char *name, const char *value)
{
	json_t *headers =
		json_pack("{ss ss}", "Content-Type", PGIDEM_PROBLEM_CONTENT_TYPE,
				  "Link", "<" DOCUMENTATION ">; rel=\"describedby\"");
	char body[512];

	if (name != NULL)
		json_object_set_new(headers, name, json_string(value));
	pgidem_format_problem(problem, DOCUMENTATION, body, sizeof(body));
	return send_response(http, problem->status, headers, body, strlen(body));
}

enum MHD_Result
refuse(struct MHD_Connection *http, const pgidem_problem *problem)
{
	return refuse_with(http, problem, NULL, NULL);
}
