/*
 * canonical_pointer.h
 *	  The JSON Pointers that name what a fingerprint leaves out.
 */
#ifndef IDEM_CANONICAL_POINTER_H
#define IDEM_CANONICAL_POINTER_H

#include "fingerprint/canonical.h"

/* JSON Pointers, merged into a tree of their steps */
typedef struct Ignore
{
	Bytes name;
	bool whole; /* a pointer ends here */
	struct Ignore *children;
	struct Ignore *next;
} Ignore;

extern bool ignore_add(Ignore *root, Bytes pointer);
extern Ignore *ignore_find(const Ignore *parent, Bytes name);

#endif /* IDEM_CANONICAL_POINTER_H */
