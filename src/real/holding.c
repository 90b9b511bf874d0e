/*
 * A post that is held has already returned success, so only one that the device is sure to accept
 * may be held. That is a plain request on a connected QP in RTS, among the first that its send
 * queue takes: they all fit, whatever has completed.
 */
#include "real/holding.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/hostile.h"
#include "base/journal.h"
#include "base/list.h"
#include "base/thread.h"

enum {
	/* For a program that does not poll. */
	LONGEST_NAPS = 20
};

struct held_qp {
	struct vb_hash_entry by_address;
	struct vb_list among_all;
	struct ibv_qp *verbs;
	struct ibv_context *context;
	struct ibv_qp_cap cap;
	uint32_t ordinal;
	uint64_t posts;
	uint64_t slots_used; /* since it was last reset */
	struct vb_list node; /* in `holders`, if it has requests */
	struct ibv_send_wr *first, **end;
	unsigned polls_left;
};

/* Over all of this, and over every post, so that each QP's requests keep their order. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct vb_hash_table by_address;
static struct vb_list holders = VB_LIST_INIT(holders);
static struct vb_list all_qps = VB_LIST_INIT(all_qps);
static bool has_timer;

static const struct vb_ops *below(struct ibv_context *context)
{
	return vb_below(context, VB_LAYER_HOLDING);
}

static struct held_qp *find(const struct ibv_qp *qp)
{
	struct vb_hash_entry *entry = vb_hash_find(&by_address, (uintptr_t)qp);

	return entry ? vb_container_of(entry, struct held_qp, by_address) : NULL;
}

static void release(struct held_qp *qp)
{
	struct ibv_send_wr *refused, *next;

	if (!qp || !qp->first)
		return;

	int err = below(qp->verbs->context)->post_send(qp->verbs, qp->first, &refused);

	if (err)
		vb_log("QP %#x refused a request that late-fetch had held back: %s",
		       qp->verbs->qp_num, strerror(err));
	for (; qp->first; qp->first = next) {
		next = qp->first->next;
		free(qp->first);
	}
	vb_list_remove(&qp->node);
}

static void release_holders(void)
{
	vb_list_for_each(node, &holders)
		release(vb_container_of(node, struct held_qp, node));
}

__attribute__((destructor)) static void release_all(void)
{
	pthread_mutex_lock(&mutex);
	release_holders();
	pthread_mutex_unlock(&mutex);
}

static void *release_later(void *unused VB_UNUSED)
{
	vb_nap(LONGEST_NAPS);
	pthread_mutex_lock(&mutex);
	release_holders();
	has_timer = false;
	pthread_mutex_unlock(&mutex);
	return NULL;
}

static bool start_timer(void)
{
	pthread_t thread;

	if (has_timer)
		return true;
	has_timer = !vb_thread_start(&thread, release_later, NULL);
	if (has_timer)
		pthread_detach(thread);
	return has_timer;
}

static bool is_sure_to_be_accepted(const struct held_qp *qp, const struct ibv_send_wr *wr)
{
	const unsigned plain_flags = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED;
	bool reads_buffers = wr->opcode == IBV_WR_SEND || wr->opcode == IBV_WR_SEND_WITH_IMM ||
			     wr->opcode == IBV_WR_RDMA_WRITE ||
			     wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;

	return reads_buffers && !(wr->send_flags & ~plain_flags) && wr->num_sge > 0 &&
	       (uint32_t)wr->num_sge <= qp->cap.max_send_sge && qp->verbs->state == IBV_QPS_RTS &&
	       qp->slots_used < qp->cap.max_send_wr;
}

static bool hold(struct held_qp *qp, const struct ibv_send_wr *wr)
{
	const struct vb_subject subject = vb_subject_of(VB_SUBJECT_QP, qp->ordinal, qp->posts + 1);

	if (!is_sure_to_be_accepted(qp, wr) || !vb_subject_is_struck(&subject, VB_LATE_FETCH) ||
	    !start_timer())
		return false;

	size_t sge_bytes = (size_t)wr->num_sge * sizeof(*wr->sg_list);
	struct ibv_send_wr *copy = malloc(sizeof(*copy) + sge_bytes);

	if (!copy)
		return false;
	*copy = *wr;
	copy->next = NULL;
	copy->sg_list = memcpy(copy + 1, wr->sg_list, sge_bytes);
	if (!qp->first) {
		qp->end = &qp->first;
		qp->polls_left = vb_subject_delay(&subject, VB_LATE_FETCH, false).ticks;
		vb_list_append(&holders, &qp->node);
	}
	*qp->end = copy;
	qp->end = &copy->next;
	qp->posts++;
	qp->slots_used++;
	vb_journal_decision(&subject, VB_LATE_FETCH, true, "is held back after its post");
	return true;
}

static int post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	pthread_mutex_lock(&mutex);

	struct held_qp *qp = find(verbs);
	int err = 0;

	/* Its builders may be waiting for this thread, with the provider's lock. */
	if (!qp) {
		pthread_mutex_unlock(&mutex);
		return below(verbs->context)->post_send(verbs, wr, bad_wr);
	}
	while (wr && hold(qp, wr))
		wr = wr->next;
	for (const struct ibv_send_wr *each = wr; each; each = each->next) {
		qp->posts++;
		qp->slots_used++;
	}
	if (wr) {
		release(qp);
		err = below(verbs->context)->post_send(verbs, wr, bad_wr);
	}
	pthread_mutex_unlock(&mutex);
	return err;
}

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	pthread_mutex_lock(&mutex);
	vb_list_for_each(node, &holders) {
		struct held_qp *qp = vb_container_of(node, struct held_qp, node);

		if (!qp->polls_left--)
			release(qp);
	}
	pthread_mutex_unlock(&mutex);
	return below(cq->context)->poll_cq(cq, count, wc);
}

static int bind_mw(struct ibv_qp *verbs, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	pthread_mutex_lock(&mutex);

	struct held_qp *qp = find(verbs);

	release(qp);
	/* A provider may take several slots for it. */
	if (qp)
		qp->slots_used = qp->cap.max_send_wr;
	pthread_mutex_unlock(&mutex);
	return below(verbs->context)->bind_mw(verbs, mw, bind);
}

static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp *verbs = below(context)->create_qp(context, attr);
	uint32_t ordinal = verbs ? vb_hostile_enrol(VB_SUBJECT_QP) : 0;
	/* A request that ibv_wr_*() builds would pass those that are held. */
	bool may_hold = verbs && (attr->qp_type == IBV_QPT_RC || attr->qp_type == IBV_QPT_UC) &&
			!(attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS);
	struct held_qp *qp = may_hold ? malloc(sizeof(*qp)) : NULL;

	if (!qp)
		return verbs;
	*qp = (struct held_qp){ .by_address.key = (uintptr_t)verbs,
				.verbs = verbs,
				.context = context,
				.cap = attr->cap,
				.ordinal = ordinal };
	pthread_mutex_lock(&mutex);
	vb_hash_add(&by_address, &qp->by_address);
	vb_list_append(&all_qps, &qp->among_all);
	pthread_mutex_unlock(&mutex);
	return verbs;
}

static int modify_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask)
{
	pthread_mutex_lock(&mutex);

	struct held_qp *qp = find(verbs);

	release(qp);

	int err = below(verbs->context)->modify_qp(verbs, attr, mask);

	if (qp && !err && (mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_RESET)
		qp->slots_used = 0;
	pthread_mutex_unlock(&mutex);
	return err;
}

static void forget(struct held_qp *qp)
{
	if (!qp)
		return;
	release(qp);
	vb_hash_remove(&by_address, &qp->by_address);
	vb_list_remove(&qp->among_all);
	free(qp);
}

/* If the destruction fails, the QP's posts are no longer held. */
static int destroy_qp(struct ibv_qp *verbs)
{
	pthread_mutex_lock(&mutex);
	forget(find(verbs));
	pthread_mutex_unlock(&mutex);
	return below(verbs->context)->destroy_qp(verbs);
}

static int dereg_mr(struct ibv_mr *mr)
{
	release_all();
	return below(mr->context)->dereg_mr(mr);
}

static void close_context(struct ibv_context *context)
{
	pthread_mutex_lock(&mutex);
	vb_list_for_each(node, &all_qps) {
		struct held_qp *qp = vb_container_of(node, struct held_qp, among_all);

		if (qp->context == context)
			forget(qp);
	}
	pthread_mutex_unlock(&mutex);
	below(context)->close_context(context);
}

/* The child must not post the parent's requests a second time. */
static void lock_for_fork(void)
{
	pthread_mutex_lock(&mutex);
	release_holders();
}

static void unlock_in_parent(void)
{
	pthread_mutex_unlock(&mutex);
}

static void unlock_in_child(void)
{
	has_timer = false;
	pthread_mutex_unlock(&mutex);
}

static void watch_forks(void)
{
	pthread_atfork(lock_for_fork, unlock_in_parent, unlock_in_child);
}

int vb_holding_attach(struct ibv_context *context VB_UNUSED, struct vb_ops *ops)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int err = vb_hostile_start();

	if (err || !vb_hostile_does(VB_LATE_FETCH))
		return err;
	pthread_once(&once, watch_forks);
	ops->post_send = post_send;
	ops->poll_cq = poll_cq;
	ops->bind_mw = bind_mw;
	ops->create_qp = create_qp;
	ops->modify_qp = modify_qp;
	ops->destroy_qp = destroy_qp;
	ops->dereg_mr = dereg_mr;
	ops->close_context = close_context;
	return 0;
}
