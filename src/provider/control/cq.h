/* Completion queues. */
#pragma once

#include <pthread.h>

#include "object/cq_view.h"
#include "provider/control/memlock.h"

/* The longest that moderation can hold an event back, as on a ConnectX. */
enum {
	VB_LONGEST_MODERATION_US = 4095
};

/* What a completion has beyond struct ibv_wc. */
struct vb_wc_details {
	uint64_t timestamp;
	struct ibv_wc_tm_info match;
};

struct vb_soft_cq {
	struct vb_proxy proxy;
	struct vb_cq_view rings;
	_Atomic uint32_t completions_reported; /* events taken from the channel */
	struct vb_spinlock iterator_lock;      /* from ibv_start_poll to ibv_end_poll */
	_Atomic pthread_t iterating_thread;    /* the same, once there is a completion; else 0 */
	struct ibv_wc current;
	struct vb_wc_details details;
	struct vb_memlock memlock;
	union {
		struct ibv_cq verbs;
		struct ibv_cq_ex extended;
	};
};

static inline struct vb_soft_cq *vb_soft_cq(struct ibv_cq *cq)
{
	return vb_container_of(cq, struct vb_soft_cq, verbs);
}

/* As ibv_poll_cq. `details`, if not NULL, describes the last completion taken. */
int vb_cq_take(struct vb_soft_cq *cq, int count, struct ibv_wc *wc, struct vb_wc_details *details);

void vb_cq_install_iterator(struct ibv_cq_ex *cq);

struct ibv_cq_ex *vb_create_cq(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr);
int vb_resize_cq(struct ibv_cq *cq, int entries);
int vb_modify_cq(struct ibv_cq *cq, const struct ibv_moderate_cq *moderation);
int vb_destroy_cq(struct ibv_cq *cq);
int vb_req_notify_cq(struct ibv_cq *cq, int solicited_only);
int vb_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc);
