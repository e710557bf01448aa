/*
 * server.c
 *		What the extension's parsers need of the server.
 *
 * There is one memory context.  Each allocation is one of malloc's, so that
 * the sanitizer knows where it ends.
 */
#include "postgres.h"

#include "lib/ilist.h"
#include "miscadmin.h"
#include "utils/memutils.h"

static dlist_head allocations = DLIST_STATIC_INIT(allocations);

volatile sig_atomic_t InterruptPending;

void
ProcessInterrupts(void)
{
}

void
check_stack_depth(void)
{
}

void *
repalloc(void *pointer, Size size)
{
	dlist_node *header = pointer ? (dlist_node *) pointer - 1 : NULL;
	dlist_node *moved;

	if (header != NULL)
		dlist_delete(header);
	moved = realloc(header, sizeof(dlist_node) + size);
	if (moved == NULL)
		abort();
	dlist_push_head(&allocations, moved);
	return moved + 1;
}

void *
palloc(Size size)
{
	return repalloc(NULL, size);
}

void
pfree(void *pointer)
{
	dlist_node *header = (dlist_node *) pointer - 1;

	dlist_delete(header);
	free(header);
}

void
MemoryContextReset(MemoryContext context)
{
	dlist_mutable_iter allocation;

	dlist_foreach_modify(allocation, &allocations)
	{
		free(allocation.cur);
	}
	dlist_init(&allocations);
}
