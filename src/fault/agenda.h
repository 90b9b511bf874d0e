/* The events of the plan that are yet to happen, in the order in which they are due. */
#pragma once

#include "fault/plan.h"

/* Call it after setting a fault's `due`. It takes no lock. */
void vb_agenda_note_change(void);

/* With the plan's mutex: makes room for that many events. False if there is no memory. */
bool vb_agenda_reserve(size_t count);

/* With the plan's mutex: the first event that is still due, or NULL. */
struct vb_fault *vb_agenda_next(void);
