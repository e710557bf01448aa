/*
 * duration.h
 *	  Converting between intervals and durations, which are microseconds.
 */
#ifndef IDEM_DURATION_H
#define IDEM_DURATION_H

#include "datatype/timestamp.h"

extern int64 interval_length(const Interval *interval, const char *name);
extern int64 duration_from_interval(const Interval *interval,
									const char *name);
extern Datum duration_to_interval(int64 duration);

#endif /* IDEM_DURATION_H */
