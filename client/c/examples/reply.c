/*
 * reply.c
 *		The functions of reply.h.
 */
#include <string.h>

#include "reply.h"

#define PROBLEM_HEADERS                                                       \
	"{\"Content-Type\": \"" PGIDEM_PROBLEM_CONTENT_TYPE "\","                 \
	" \"Link\": \"<" DOCUMENTATION ">; rel=\\\"describedby\\\"\"}"

/*
 * A header that cannot be sent is left out: the payment is committed by now,
 * and its caller must hear of it.
 */
enum MHD_Result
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

enum MHD_Result
reply(struct MHD_Connection *http, pgidem_response response)
{
	return send_response(http, response.status,
						 json_loads(response.json, 0, NULL), response.body,
						 response.body_length);
}

enum MHD_Result
reply_with_result(struct MHD_Connection *http, const pgidem_result *result)
{
	pgidem_response response = {.status = pgidem_result_status(result),
								.json = pgidem_result_json(result)};

	response.body = pgidem_result_body(result, &response.body_length);
	return reply(http, response);
}

pgidem_response
problem_response(const pgidem_problem *problem)
{
	return (pgidem_response){.status = problem->status,
							 .json = PROBLEM_HEADERS,
							 .body = problem->body,
							 .body_length = strlen(problem->body)};
}

enum MHD_Result
refuse_with(struct MHD_Connection *http, const pgidem_problem *problem,
			const char *name, const char *value)
{
	json_t *headers = json_loads(PROBLEM_HEADERS, 0, NULL);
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
