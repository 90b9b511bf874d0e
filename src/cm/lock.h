/* The one lock over all ids and channels. */
#pragma once

#include <stdbool.h>
#include <time.h>

/* Its holder may call verbs that do not wait for peers, and cannot be cancelled. */
void vb_cm_lock(void);
bool vb_cm_try_lock(void);
void vb_cm_unlock(void);

/* The parent's other threads are gone, and may have been waiting. */
void vb_cm_unlock_in_child(void);

/* With the lock: waits until the program acknowledges some event. False at a deadline, if any. */
bool vb_cm_await_acknowledgement(const struct timespec *deadline);
void vb_cm_announce_acknowledgement(void);
