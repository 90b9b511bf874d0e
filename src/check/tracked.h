/* What the checks know of each object, found by the pointer that the program holds. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "base/provider.h"
#include "base/spin.h"
#include "check/finding.h"

enum vb_tracked_kind {
	VB_TRACKED_CONTEXT,
	VB_TRACKED_PD,
	VB_TRACKED_TD,
	VB_TRACKED_XRCD,
	VB_TRACKED_MR,
	VB_TRACKED_MW,
	VB_TRACKED_DM,
	VB_TRACKED_CHANNEL,
	VB_TRACKED_CQ,
	VB_TRACKED_SRQ,
	VB_TRACKED_QP,
	VB_TRACKED_AH,
	VB_TRACKED_FLOW,
	VB_TRACKED_WQ,
	VB_TRACKED_TABLE,
	VB_TRACKED_CM_ID,
	VB_TRACKED_CM_CHANNEL,
};

enum {
	/* How long another thread may take to acknowledge an event, once a destruction waits. */
	VB_ACKNOWLEDGEMENT_SECONDS = 2
};

/*
 * There is one for each address that an object has had. It is never freed, so lookups need no lock:
 * it describes the destroyed object until another is created there.
 */
struct vb_tracked {
	void *object;
	struct vb_tracked *next_in_bucket, *older;
	atomic_bool is_alive;
	enum vb_tracked_kind kind;
	uint32_t number; /* a QP's or WQ's number, or an MR's lkey */
	pid_t creator;
	const struct vb_ops *below;
	struct vb_tracked *context;
	struct vb_queues *queues;	 /* of a QP, WQ or SRQ */
	struct vb_checked_cq *cq;	 /* of a CQ */
	atomic_uint completion_events;	 /* that the program has taken */
	atomic_uint asynchronous_events; /* likewise */
	struct vb_stack created, destroyed;
};

/* Over all that changes on the data path. Never held across a call to the layer below. */
extern struct vb_spinlock vb_check_lock;

const char *vb_tracked_kind_name(enum vb_tracked_kind kind);

/* `context` is NULL for a context, and for librdmacm's objects. NULL if there is no memory. */
struct vb_tracked *vb_track(void *object, enum vb_tracked_kind kind, struct vb_tracked *context);

/* Alive or not. */
struct vb_tracked *vb_tracked_find(const void *object);

/* The head of a list of them all, through `older`. */
struct vb_tracked *vb_tracked_newest(void);

/* Notes that the caller has destroyed it. */
void vb_tracked_end(struct vb_tracked *tracked);

/* Reports an error and sets errno if the object has been destroyed. Returns NULL then. */
struct vb_tracked *vb_use(const char *verb, const void *object);

/* For arguments that may be NULL. */
static inline bool vb_may_use(const char *verb, const void *object)
{
	return !object || vb_use(verb, object);
}

void vb_find_destroyed(struct vb_finding *finding, const char *verb, const char *how,
		       const struct vb_tracked *tracked);
