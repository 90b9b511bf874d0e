/* An IA's thread, which sleeps until a descriptor is readable or a deadline passes. */
#include "dat/worker.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/thread.h"
#include "devtools/valgrind.h"

struct vb_worker {
	struct vb_ia *ia; /* NULL once it is to stop */
	pthread_t thread;
	struct vb_descriptor doorbell;
	bool detached;
};

/* Releases the lock while it sleeps, so the IA may be gone afterwards. */
static void await_sources(const struct vb_worker *worker, struct pollfd sources[VB_SOURCES])
{
	const struct vb_ia *ia = worker->ia;
	uint64_t now = vb_now(), deadline = ia->agents_due ? now : ia->next_deadline;
	struct timespec left = vb_timespec(deadline > now ? deadline - now : 0);

	sources[VB_SOURCE_DOORBELL] =
		(struct pollfd){ vb_descriptor_number(worker->doorbell), POLLIN, 0 };
	sources[VB_SOURCE_COMPLETIONS] = (struct pollfd){ ia->completions->fd, POLLIN, 0 };
	sources[VB_SOURCE_CM] = (struct pollfd){ ia->cm->fd, POLLIN, 0 };
	sources[VB_SOURCE_DEVICE] = (struct pollfd){ ia->verbs->async_fd, POLLIN, 0 };
	vb_unlock();
	ppoll(sources, VB_SOURCES, deadline == VB_NEVER ? NULL : &left, NULL);
	vb_lock();
}

static void serve_sources(const struct vb_worker *worker, const struct pollfd sources[VB_SOURCES])
{
	unsigned readable = 0;
	eventfd_t rings;

	if (sources[VB_SOURCE_DOORBELL].revents)
		eventfd_read(vb_descriptor_number(worker->doorbell), &rings);
	for (unsigned source = 0; source < VB_SOURCES; source++)
		readable |= sources[source].revents ? 1U << source : 0;
	worker->ia->dispatch(worker->ia, readable);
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
	struct pollfd sources[VB_SOURCES];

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
	/*
	 * If a CNO agent is closing the IA, this is the worker's own thread, which cannot join
	 * itself.
	 */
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
