/* Changes that the program makes to its mappings, as they bear on its regions. */
#pragma once

#include "memory/mappings.h"

/*
 * Takes the registry's lock and gives the pages that a call names. False, and no lock, if the call
 * cannot concern us or the kernel will refuse it.
 */
bool vb_change_begin(const void *address, size_t length, struct vb_range *pages);

/* Frees the lock and restores errno. */
void vb_change_end(void);

/* Stops direct access to the regions over these pages, unless `protection` still allows it. */
void vb_change_protection(struct vb_range pages, int protection);

/* These addresses no longer lead to the pages that were registered. */
void vb_change_gone(struct vb_range pages);

/* Whether a region over these pages is a hostile card's, which does not follow MADV_DONTNEED. */
bool vb_change_keeps_old_pages(struct vb_range pages);

/* For such regions, these addresses are about to lead to new pages. */
void vb_change_dropped(struct vb_range pages);

/* Visits the pooled mappings among the pages. */
void vb_change_pooled(struct vb_range pages, void (*visit)(const struct vb_mapping *mapping));
