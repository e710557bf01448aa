/*
 * bounds.h
 *	  The limits on what a record holds.
 */
#ifndef IDEM_BOUNDS_H
#define IDEM_BOUNDS_H

#include "datatype/timestamp.h"

#define MAX_NAME_BYTES 255
#define FINGERPRINT_BYTES 32

/* 100 years of twelve 30-day months, as intervals are compared */
#define MAX_DURATION_DAYS (100 * MONTHS_PER_YEAR * DAYS_PER_MONTH)

#endif /* IDEM_BOUNDS_H */
