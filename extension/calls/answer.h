/*
 * answer.h
 *	  Turning a decision into a claim_result.
 */
#ifndef IDEM_ANSWER_H
#define IDEM_ANSWER_H

#include "fmgr.h"
#include "nodes/execnodes.h"

#include "machine/machine.h"

extern ReturnSetInfo *answer_begin_set(FunctionCallInfo fcinfo, int kilobytes);
extern Datum answer_form(FunctionCallInfo fcinfo, const Decision *decision,
						 TimestampTz now);
extern Datum answer_row(FunctionCallInfo fcinfo, const Decision *decision,
						TimestampTz now);
extern bytea *answer_send(const Decision *decision, TimestampTz now);

#endif /* IDEM_ANSWER_H */
