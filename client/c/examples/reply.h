/*
 * reply.h
 *		Sending responses and problems with libmicrohttpd.
 *
 * Headers are a JSON object, with a string or an array of strings for each
 * name.
 */
#ifndef REPLY_H
#define REPLY_H

#include <jansson.h>
#include <microhttpd.h>
#include <pgidem.h>

/* The page that every problem links to. */
#define DOCUMENTATION "/idempotency"

/* Sends a response, and takes over its headers. */
enum MHD_Result send_response(struct MHD_Connection *http, int status,
							  json_t *headers, const void *body,
							  size_t length);

/* Sends a response whose json is its headers. */
enum MHD_Result reply(struct MHD_Connection *http, pgidem_response response);

/* Sends what pgidem_run_http() gave. */
enum MHD_Result reply_with_result(struct MHD_Connection *http,
								  const pgidem_result *result);

/* A problem as a response, for pgidem_respond(). */
pgidem_response problem_response(const pgidem_problem *problem);

/* Sends a problem, and one more header unless name is NULL. */
enum MHD_Result refuse_with(struct MHD_Connection *http,
							const pgidem_problem *problem, const char *name,
							const char *value);
enum MHD_Result refuse(struct MHD_Connection *http,
					   const pgidem_problem *problem);

#endif /* REPLY_H */
