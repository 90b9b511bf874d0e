/* The one sparse memfd that holds all of this process's shared pages. */
#pragma once

#include "memory/system.h"

#define VB_POOL_NAME "verbena-pages"
#define VB_POOL_SIZE (UINT64_C(1) << 62)

/* Failure is no error: nothing is shared then. */
void vb_pool_open(void);
void vb_pool_close(void);

/* -1 if there is no pool. */
int vb_pool_fd(void);
uint64_t vb_pool_inode(void);

/* The first run of pages within `positions` that is not a hole; empty if there is none. */
struct vb_range vb_pool_next_data(struct vb_range positions);

/* Fills zeroed memory from the pool, and leaves it untouched where the pool has holes. */
bool vb_pool_read(uint64_t position, struct vb_range into);

/* Frees the pages: they read as zeros in every mapping. */
void vb_pool_discard(uint64_t position, uint64_t size);
