/*
 * canonical_pointer.c
 *	  The JSON Pointers (RFC 6901) that name what a fingerprint leaves out.
 */
#include "postgres.h"

#include "fingerprint/canonical_pointer.h"

/* The step of that name below parent, if any; parent may be NULL */
Ignore *
ignore_find(const Ignore *parent, Bytes name)
{
	for (Ignore *step = parent ? parent->children : NULL; step;
		 step = step->next)
		if (step->name.length == name.length &&
			memcmp(step->name.data, name.data, name.length) == 0)
			return step;
	return NULL;
}

/* The same, made if it is missing */
static Ignore *
find_or_add(Ignore *parent, Bytes name)
{
	Ignore *step = ignore_find(parent, name);

	if (step == NULL)
	{
		step = palloc(sizeof(Ignore));
		*step = (Ignore){.name = name, .next = parent->children};
		parent->children = step;
	}
	return step;
}

/* Add a pointer to the tree; false if it is no pointer */
bool
ignore_add(Ignore *root, Bytes pointer)
{
	const char *in = pointer.data;
	const char *end = in + pointer.length;
	char *out = palloc(pointer.length);
	Ignore *step = root;

	while (in < end)
	{
		const char *name = out;

		if (*in++ != '/')
			return false;
		for (; in < end && *in != '/'; in++)
		{
			if (*in != '~')
				*out++ = *in;
			else if (++in < end && (*in == '0' || *in == '1'))
				*out++ = *in == '0' ? '~' : '/';
			else
				return false;
		}
		step = find_or_add(step, (Bytes){name, out - name});
	}
	step->whole = true;
	return true;
}
