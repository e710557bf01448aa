/*
 * old_records.c
 *		The functions of old_records.h.
 */
#include "old_records.h"
#include "reply.h"

pgidem_error
find_old_record(pgidem *db, const pgidem_http_request *http, const char *key,
				pgidem_result **record)
{
	unsigned char fingerprint[PGIDEM_FINGERPRINT_SIZE];
	pgidem_request request = {.scope = http->scope,
							  .key = key,
							  .operation = http->operation,
							  .fingerprint = fingerprint};
	pgidem_result *found = NULL;

	/* With no target, this is the fingerprint of the JSON alone. */
	pgidem_error error = pgidem_fingerprint_request(
		db, http->body, http->body_length, http->content_type, NULL, NULL,
		fingerprint);

	if (error == PGIDEM_OK)
		error = pgidem_verify(db, &request, &found);
	*record = pgidem_result_outcome(found) == PGIDEM_REPLAY ? found : NULL;
	if (*record == NULL)
		pgidem_result_free(found);
	return error;
}

/* Their result is the headers, unless the key was imported for them. */
enum MHD_Result
replay_old_record(struct MHD_Connection *http, const pgidem_result *record)
{
	const char *json = pgidem_result_json(record);
	json_t *result = json_loads(json ? json : "{}", JSON_DECODE_ANY, NULL);
	json_t *nested = json_object_get(result, "headers");
	json_t *stored = json_is_object(nested) ? nested : result;
	json_t *headers = json_pack("{ss}", "idempotent-replayed", "true");
	int status = pgidem_result_status(record);
	size_t length;
	const void *body = pgidem_result_body(record, &length);
	const char *name;
	json_t *value;

	json_object_foreach(stored, name, value)
	{
		if (pgidem_header_is_replayed(name))
			json_object_set(headers, name, value);
	}
	json_decref(result);
	return send_response(http, status ? status : MHD_HTTP_OK, headers, body,
						 length);
}
