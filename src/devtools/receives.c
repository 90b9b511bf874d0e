/* Follows posted receives, to tell a tool which bytes each completion has written. */
#include "devtools/receives.h"

#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/lifecycle.h"
#include "base/list.h"
#include "base/spin.h"
#include "devtools/thread_sanitizer.h"
#include "devtools/valgrind.h"

/* Only valgrind needs these. Addresses are inverted, or its leak check would follow them. */
struct receive {
	struct vb_list node;
	uint64_t inverted_wr_id;
	int count;
	struct ibv_sge inverted[];
};

struct queue {
	struct vb_hash_entry by_qp_num;
	uintptr_t inverted_context;
	const void *source;	 /* where its receives are posted: the QP, or its SRQ */
	struct vb_list receives; /* oldest first */
};

static struct vb_hash_table queues;
static struct vb_spinlock lock = VB_SPINLOCK(VB_RANK_DEVTOOLS);

/* Stands for the queue of a completion that does not tell which it was: one of XRC or RSS. */
#define ANY_SHARED_QUEUE ((const void *)&queues)

static void lock_queues(void)
{
	vb_spin_lock(&lock);
}

static void unlock_queues(void)
{
	vb_spin_unlock(&lock);
}

/* The lock is held over a fork, so that the child never gets a table that is half resized. */
__attribute__((constructor)) static void install_hooks(void)
{
	vb_lifecycle_register(
		VB_ROOM_DEVTOOLS,
		&(struct vb_lifecycle_hooks){ lock_queues, unlock_queues, unlock_queues, NULL });
}

/* Each device numbers its own QPs, so the number alone is not enough. */
static struct queue *find(const struct ibv_context *context, uint32_t qp_num)
{
	for (struct vb_hash_entry *entry = vb_hash_find(&queues, qp_num); entry;
	     entry = vb_hash_find_next(entry)) {
		struct queue *queue = vb_container_of(entry, struct queue, by_qp_num);

		if (queue->inverted_context == ~(uintptr_t)context)
			return queue;
	}
	return NULL;
}

static struct receive *receive_at(struct vb_list *node)
{
	return vb_container_of(node, struct receive, node);
}

void vb_receives_forget(const struct ibv_context *context, uint32_t qp_num)
{
	vb_spin_lock(&lock);

	struct queue *queue = find(context, qp_num);

	if (queue)
		vb_hash_remove(&queues, &queue->by_qp_num);
	vb_spin_unlock(&lock);
	for (struct vb_list *node; queue && (node = vb_list_take(&queue->receives));)
		free(receive_at(node));
	free(queue);
}

void vb_receives_follow(const struct ibv_context *context, const struct ibv_qp *qp,
			const struct ibv_srq *srq)
{
	struct queue *queue = malloc(sizeof(*queue));

	vb_receives_forget(context, qp->qp_num);
	if (!queue)
		return;
	*queue = (struct queue){ .by_qp_num.key = qp->qp_num,
				 .inverted_context = ~(uintptr_t)context,
				 .source = srq ? (const void *)srq : qp };
	vb_list_init(&queue->receives);
	vb_spin_lock(&lock);
	vb_hash_add(&queues, &queue->by_qp_num);
	vb_spin_unlock(&lock);
}

static void define_all(const struct ibv_sge *sges, int count)
{
	for (int i = 0; i < count; i++)
		vb_valgrind_define(sges[i].addr, sges[i].length);
}

static void remember(struct queue *queue, const struct ibv_recv_wr *wr)
{
	int count = VB_MAX(wr->num_sge, 0);
	struct receive *receive =
		queue ? malloc(sizeof(*receive) + (size_t)count * sizeof(struct ibv_sge)) : NULL;

	if (!receive) {
		define_all(wr->sg_list, count);
		return;
	}
	*receive = (struct receive){ .inverted_wr_id = ~wr->wr_id, .count = count };
	/* A program that never reads wr_id need not set it. */
	vb_valgrind_define((uintptr_t)&receive->inverted_wr_id, sizeof(uint64_t));
	for (int i = 0; i < count; i++)
		receive->inverted[i] =
			(struct ibv_sge){ ~wr->sg_list[i].addr, wr->sg_list[i].length, 0 };
	vb_list_append(&queue->receives, &receive->node);
}

void vb_receives_post(const struct ibv_qp *qp, const struct ibv_recv_wr *wr)
{
	vb_tsan_release_object(qp);
	if (!vb_valgrind_is_present())
		return;
	vb_spin_lock(&lock);
	for (struct queue *queue = find(qp->context, qp->qp_num); wr; wr = wr->next)
		remember(queue, wr);
	vb_spin_unlock(&lock);
}

void vb_receives_withdraw(const struct ibv_qp *qp, const struct ibv_recv_wr *refused)
{
	vb_spin_lock(&lock);

	struct queue *queue = find(qp->context, qp->qp_num);

	for (; queue && refused && !vb_list_empty(&queue->receives); refused = refused->next) {
		struct vb_list *newest = queue->receives.previous;

		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a removal changes `previous`. */
		vb_list_remove(newest);
		free(receive_at(newest));
	}
	vb_spin_unlock(&lock);
}

/* A completion does not say which of these it took, so they count as written from now on. */
void vb_receives_post_shared(const void *queue, const struct ibv_sge *sges, int count)
{
	vb_tsan_release_object(queue);
	vb_tsan_release_object(ANY_SHARED_QUEUE);
	if (vb_valgrind_is_present())
		define_all(sges, count);
}

static void define_received(const struct receive *receive, uint32_t length)
{
	for (int i = 0; i < receive->count && length; i++) {
		uint32_t part = VB_MIN(length, receive->inverted[i].length);

		vb_valgrind_define(~receive->inverted[i].addr, part);
		length -= part;
	}
}

/* By wr_id and not just the oldest, because a CQ that overruns may lose completions. */
static void finish(struct queue *queue, const struct ibv_wc *wc)
{
	vb_list_for_each(node, &queue->receives) {
		struct receive *receive = receive_at(node);

		if (receive->inverted_wr_id != ~wc->wr_id)
			continue;
		if (wc->opcode != IBV_WC_RECV_RDMA_WITH_IMM)
			define_received(receive, wc->byte_len);
		vb_list_remove(node);
		free(receive);
		return;
	}
}

void vb_receives_complete(const struct ibv_context *context, const struct ibv_wc *wc)
{
	vb_spin_lock(&lock);

	struct queue *queue = find(context, wc->qp_num);

	vb_tsan_acquire_object(queue ? queue->source : ANY_SHARED_QUEUE);
	/* A failure may be a send's. The receives of a QP in error go when it is reset. */
	if (queue && wc->status == IBV_WC_SUCCESS)
		finish(queue, wc);
	vb_spin_unlock(&lock);
}
