/* What the checks know of each object, found by the pointer that the program holds. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "base/hash.h"
#include "base/layer.h"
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
	VB_TRACKED_UNSEEN,
};

enum {
	/* How long another thread may take to acknowledge an event, once a destruction waits. */
	VB_ACKNOWLEDGEMENT_SECONDS = 2
};

/*
 * There is one for each address that an object has had. It is never freed: it describes the
 * destroyed object until another is created there.
 */
struct vb_tracked {
	struct vb_hash_entry by_address;
	void *object;
	struct vb_tracked *older;
	atomic_bool is_alive;
	enum vb_tracked_kind kind;
	uint32_t number;	 /* a QP's or WQ's number, or an MR's lkey */
	unsigned access;	 /* an MR's, if it has a `registration` */
	const struct ibv_pd *pd; /* likewise */
	pid_t creator;
	_Atomic pid_t told_heir; /* of a context: the child whose use of it has been reported */
	const struct ibv_device *device; /* keys are unique only within one */
	const struct vb_ops *below;
	struct vb_tracked *context;
	struct vb_queues *queues;  /* of a QP, WQ or SRQ */
	struct vb_tracked *unseen; /* of a context: what vb_use() gives for unseen objects */
	struct vb_registration *registration; /* of an MR, if we keep one */
	struct vb_checked_cq *cq;	      /* of a CQ */
	atomic_uint completion_events;	      /* that the program has taken */
	atomic_uint asynchronous_events;      /* likewise */
	struct vb_stack created, destroyed;
};

/* Over all that changes on the data path. Never held across a call to the layer below. */
extern struct vb_spinlock vb_check_lock;

/* This process, without a system call. */
extern pid_t vb_check_pid;

const char *vb_tracked_kind_name(enum vb_tracked_kind kind);

/* `context` is NULL for a context, and for librdmacm's objects. NULL if there is no memory. */
struct vb_tracked *vb_track(void *object, enum vb_tracked_kind kind, struct vb_tracked *context);

/* The same for a context, whose calls go on to `below`. */
struct vb_tracked *vb_track_context(struct ibv_context *context, const struct vb_ops *below);

/* Alive or not. The caller does not hold vb_check_lock. */
struct vb_tracked *vb_tracked_find(const void *object);

/* NULL unless it is alive. `object` may be NULL. */
struct vb_tracked *vb_tracked_find_alive(const void *object);

/* The head of a list of them all, through `older`. */
struct vb_tracked *vb_tracked_newest(void);

/* Notes that the caller has destroyed it. */
void vb_tracked_end(struct vb_tracked *tracked);

/*
 * Reports an error, sets errno and returns NULL if the object has been destroyed.
 *
 * Some providers can make objects without our seeing it, even at a destroyed one's address. For
 * those the result has the kind VB_TRACKED_UNSEEN, and nothing but `below` and `context`.
 */
struct vb_tracked *vb_use(const char *verb, struct ibv_context *context, const void *object);

/* The same, for what a forked child may do with its parent's objects: query, and let go. */
struct vb_tracked *vb_use_inherited(const char *verb, struct ibv_context *context,
				    const void *object);

/* For the functions that we put into an object, which prove that we have seen it. */
struct vb_tracked *vb_use_seen(const char *verb, const void *object);

/* For arguments that may be NULL. */
static inline bool vb_may_use(const char *verb, struct ibv_context *context, const void *object)
{
	return !object || vb_use(verb, context, object);
}

void vb_find_destroyed(struct vb_finding *finding, const char *verb, const char *how,
		       const struct vb_tracked *tracked);
