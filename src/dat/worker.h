/* An IA's thread. It serves rdma_cm, timeouts, armed CQs, the device's events and CNO agents. */
#pragma once

#include "dat/ia.h"

/* The descriptors on which the thread sleeps. */
enum vb_source {
	VB_SOURCE_DOORBELL,
	VB_SOURCE_COMPLETIONS,
	VB_SOURCE_CM,
	VB_SOURCE_DEVICE,
	VB_SOURCES
};

/*
 * Starts the thread if need be. That is put off until something depends on it: a device can
 * register memory more cheaply in a process that has a single thread.
 */
bool vb_worker_start(struct vb_ia *ia);

/* Makes it look at the IA's deadline and agents again. */
void vb_worker_wake(struct vb_ia *ia);

/* Lets go of the lock while it waits for the thread to end. */
void vb_worker_stop(struct vb_ia *ia);
