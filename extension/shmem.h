/*
 * shmem.h
 *	  The hooks that give the counters and the launcher their shared memory.
 */
#ifndef IDEM_SHMEM_H
#define IDEM_SHMEM_H

extern void shmem_install_hooks(void);

#endif /* IDEM_SHMEM_H */
