#include "dat/worker.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/thread.h"
#include "dat/cno.h"
#include "dat/connection.h"
#include "devtools/valgrind.h"

struct vb_worker {
	struct vb_ia *ia; /* NULL once it is to stop */
	pthread_t thread;
	struct vb_descriptor doorbell;
	bool detached;
};

enum source {
	DOORBELL,
	COMPLETIONS,
	CM,
	DEVICE,
	SOURCES
};

static void serve_completions(struct vb_ia *ia)
{
	struct ibv_cq *cq;
	void *evd;

	if (ibv_get_cq_event(ia->completions, &cq, &evd))
		return;
	ibv_ack_cq_events(cq, 1);
	vb_evd_notified(evd);
}

static void serve_qp_event(struct vb_ep *ep, enum ibv_event_type type)
{
	struct vb_ia *ia = ep->object.ia;

	if (type == IBV_EVENT_COMM_EST) {
		if (ep->link)
			rdma_notify(ep->link->id, type);
		return;
	}
	if (type == IBV_EVENT_QP_LAST_WQE_REACHED) {
		vb_ia_report(ia, DAT_ASYNC_ERROR_EP_BROKEN, ep->object.handle, DAT_EP_OTHER_ERROR);
		return;
	}
	ia->counters[DCNT_IA_ASYNC_QP_ERROR]++;
	vb_ia_report(ia, DAT_ASYNC_ERROR_EP_BROKEN, ep->object.handle, DAT_EP_TRANSFER_TO_ERROR);
	vb_connection_break(ep);
}

static void serve_device(struct vb_ia *ia)
{
	struct ibv_async_event event;

	if (ibv_get_async_event(ia->verbs, &event))
		return;
	/* The lock keeps the event's object alive. */
	ibv_ack_async_event(&event);
	switch (event.event_type) {
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
		serve_qp_event(event.element.qp->qp_context, event.event_type);
		break;
	case IBV_EVENT_CQ_ERR:
		ia->counters[DCNT_IA_ASYNC_CQ_ERROR]++;
		vb_ia_report(ia, DAT_ASYNC_ERROR_EVD_OVERFLOW,
			     vb_handle_of(event.element.cq->cq_context), DAT_EVD_OVERFLOW_ERROR);
		break;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
	case IBV_EVENT_SRQ_ERR:
		/* DAT has reasons for an SRQ's events, but no event number. */
		vb_ia_report(ia, DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR,
			     vb_handle_of(event.element.srq->srq_context),
			     event.event_type == IBV_EVENT_SRQ_ERR ? DAT_SRQ_OTHER_ERROR
								   : DAT_SRQ_LOW_WATERMARK_EVENT);
		break;
	case IBV_EVENT_DEVICE_FATAL:
		vb_ia_report(ia, DAT_ASYNC_ERROR_IA_CATASTROPHIC, vb_ia_public_handle(ia),
			     DAT_IA_CATASTROPHIC_ERROR);
		break;
	default:
		break;
	}
}

/* Without the lock meanwhile, so the IA may be gone afterwards. */
static void await_sources(const struct vb_worker *worker, struct pollfd sources[SOURCES])
{
	const struct vb_ia *ia = worker->ia;
	uint64_t now = vb_now(), deadline = ia->agents_due ? now : ia->next_deadline;
	struct timespec left = vb_timespec(deadline > now ? deadline - now : 0);

	sources[DOORBELL] = (struct pollfd){ vb_descriptor_number(worker->doorbell), POLLIN, 0 };
	sources[COMPLETIONS] = (struct pollfd){ ia->completions->fd, POLLIN, 0 };
	sources[CM] = (struct pollfd){ ia->cm->fd, POLLIN, 0 };
	sources[DEVICE] = (struct pollfd){ ia->verbs->async_fd, POLLIN, 0 };
	vb_unlock();
	ppoll(sources, SOURCES, deadline == VB_NEVER ? NULL : &left, NULL);
	vb_lock();
}

static void serve_sources(const struct vb_worker *worker, const struct pollfd sources[SOURCES])
{
	struct vb_ia *ia = worker->ia;
	eventfd_t rings;

	if (sources[DOORBELL].revents)
		eventfd_read(vb_descriptor_number(worker->doorbell), &rings);
	if (sources[COMPLETIONS].revents)
		serve_completions(ia);
	if (sources[DEVICE].revents)
		serve_device(ia);
	if (sources[CM].revents)
		vb_links_serve(ia);
	vb_links_expire(ia);
	vb_cno_call_agent(ia);
}

static void free_worker(struct vb_worker *worker)
{
	vb_descriptor_close(&worker->doorbell);
	free(worker);
}

static void *work(void *argument)
{
	VB_LOCKED;
	struct vb_worker *worker = argument;
	struct pollfd sources[SOURCES];

	vb_valgrind_note_thread();
	while (worker->ia) {
		await_sources(worker, sources);
		if (worker->ia)
			serve_sources(worker, sources);
	}
	if (worker->detached)
		free_worker(worker);
	return NULL;
}

bool vb_worker_start(struct vb_ia *ia)
{
	if (ia->worker)
		return true;

	struct vb_worker *worker = malloc(sizeof(*worker));

	if (!worker)
		return false;
	*worker = (struct vb_worker){
		.ia = ia, .doorbell = vb_descriptor_keep(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))
	};
	if (!vb_descriptor_is_set(worker->doorbell) ||
	    vb_thread_start(&worker->thread, work, worker)) {
		free_worker(worker);
		return false;
	}
	pthread_setname_np(worker->thread, "verbena-dat");
	ia->worker = worker;
	return true;
}

void vb_worker_wake(struct vb_ia *ia)
{
	if (ia->worker)
		eventfd_write(vb_descriptor_number(ia->worker->doorbell), 1);
}

void vb_worker_stop(struct vb_ia *ia)
{
	struct vb_worker *worker = ia->worker;

	if (!worker)
		return;
	worker->ia = NULL;
	/* An agent is closing the IA. */
	if (pthread_equal(worker->thread, pthread_self())) {
		worker->detached = true;
		pthread_detach(worker->thread);
		return;
	}
	vb_worker_wake(ia);
	vb_unlock();
	pthread_join(worker->thread, NULL);
	vb_lock();
	free_worker(worker);
}
