/*
 * payload.h
 *	  The limits on a result, a body and a checkpoint.
 */
#ifndef IDEM_PAYLOAD_H
#define IDEM_PAYLOAD_H

#include "machine/record.h"

extern Response payload_response(NullableDatum result, NullableDatum status,
								 NullableDatum body);
extern struct varlena *payload_checkpoint(Datum checkpoint);

#endif /* IDEM_PAYLOAD_H */
