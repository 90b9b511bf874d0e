/*
 * The faults that have been injected into this process's devices. A run's faults must not reach
 * other runs, which share the ports' records, so they are laid over each of its contexts instead.
 * Callers make one change at a time.
 */
#pragma once

#include "fabric/service.h"
#include "object/object.h"

/* Gives a new context the faults that its device has had so far. */
void vb_condition_describe(struct vb_context_record *record);

bool vb_condition_port_is_up(unsigned device);

/* Where the GID that started at `index` is now. */
uint8_t vb_condition_gid_index(unsigned device, uint8_t index);

/* `notify` sends each context its event. Those that return bool say whether anything changed. */
bool vb_condition_set_port(unsigned device, bool up, bool notify);
void vb_condition_move_gids(unsigned device, bool notify);

/* Overruns the CQs of a QP, or with `qpn` 0 all of them. */
bool vb_condition_overrun(unsigned device, uint32_t qpn);

/* Ends the contexts that are open now. Later ones find the device reset. */
bool vb_condition_kill(unsigned device);

/* The timer is to fire after each such death. */
void vb_condition_on_death(struct vb_timer *timer);
