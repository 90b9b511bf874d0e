/* The one sparse memfd that holds all of this process's shared pages. */
#pragma once

#include "base/descriptor.h"
#include "memory/mappings.h"

#define VB_POOL_NAME "verbena-pages"
#define VB_POOL_SIZE (UINT64_C(1) << 62)

/* If this fails, no pages are shared and regions are reached through the kernel. */
void vb_pool_open(void);

/*
 * After a close, the pool's mappings are still recognised, until it is forgotten or another is
 * opened.
 */
void vb_pool_close(void);
void vb_pool_forget(void);

/* -1 if there is no pool. */
int vb_pool_fd(void);
struct vb_descriptor vb_pool_descriptor(void);
uint64_t vb_pool_inode(void);

/* The first run of pages within `positions` that is not a hole; empty if there is none. */
struct vb_range vb_pool_next_data(struct vb_range positions);

/* Copies a pooled mapping or a remnant to zeroed memory, and leaves that untouched for holes. */
bool vb_pool_copy(const struct vb_mapping *mapping, uint64_t to);

/* The same for pages that are no longer mapped, which it frees as it goes. */
void vb_pool_drain(uint64_t position, struct vb_range into);

/* Frees the pages: they read as zeros in every mapping. */
void vb_pool_discard(uint64_t position, uint64_t size);

/* The same for those of a pooled mapping, even if the pool is closed. */
void vb_pool_discard_mapped(const struct vb_mapping *mapping);
