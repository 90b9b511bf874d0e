/* Reclaims what dead processes and closed contexts leave behind. */
#pragma once

#include "fabric/arena.h"

/* Called for each numbered object of an arena that is being reclaimed, once nobody can use it. */
typedef void vb_object_reclaimer(const struct vb_arena *arena, void *object);

/*
 * Every step can be repeated, so a reaper may be killed too. With `patient` set it waits for peers
 * that are in the middle of using an arena; otherwise it leaves that arena for next time.
 */
void vb_reap_arena(uint32_t slot, bool patient, vb_object_reclaimer *reclaim_object);

void vb_reap(vb_object_reclaimer *reclaim_object);
