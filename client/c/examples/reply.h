/*
 * reply.h
 *		Sending responses, replays and problems with libmicrohttpd.
 *
 * Headers are a JSON object, with a string or an array of strings for each
 * name.
 */
#ifndef REPLY_H
#define REPLY_H

#include <microhttpd.h>
#include <pgidem.h>

/* The page that every problem links to. */
#define DOCUMENTATION "/idempotency"

/* Sends a response whose json is its headers. */
enum MHD_Result reply(struct MHD_Connection *http,
					  const pgidem_response *response);

/* Sends what is stored for a key whose outcome is PGIDEM_REPLAY. */
enum MHD_Result replay(struct MHD_Connection *http,
					   const pgidem_result *result);

/* Sends a problem, and one more header unless name is NULL. */
enum MHD_Result refuse_with(struct MHD_Connection *http,
							const pgidem_problem *problem, const char *name,
							const char *value);
enum MHD_Result refuse(struct MHD_Connection *http,
					   const pgidem_problem *problem);

/* The headers that belong in a replay, to be freed; NULL if memory is short.
 */
char *headers_to_store(const char *headers);

#endif /* REPLY_H */
