/*
 * old_records.h
 *		Replaying what releases 1.0 and 1.1 of this service stored.
 *
 * They fingerprinted the body without the target, so http_begin() takes their
 * retries for another request.  A mismatch writes nothing, so it is safe to
 *ask again in their way.  A new service needs none of this.
 */
#ifndef OLD_RECORDS_H
#define OLD_RECORDS_H

#include <microhttpd.h>
#include <pgidem.h>

/* After a mismatch.  *record is NULL unless the request is such a retry. */
pgidem_error find_old_record(pgidem *db, const pgidem_http_request *http,
							 const char *key, pgidem_result **record);

enum MHD_Result replay_old_record(struct MHD_Connection *http,
								  const pgidem_result *record);

#endif /* OLD_RECORDS_H */
