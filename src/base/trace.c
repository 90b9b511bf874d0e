/* Adds events to the calling thread's chunk of the trace. */
#include "base/trace.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/lifecycle.h"

struct vb_spool *vb_trace_spool;
atomic_bool vb_requests_are_watched;

static VB_THREAD_LOCAL struct {
	struct vb_trace_chunk *chunk;
	uint64_t ticket;
	uint32_t used;
	int32_t pid, tid;
} own;

VB_APART static void take_chunk(struct vb_spool *spool)
{
	own.ticket = atomic_fetch_add(&spool->taken, 1) + 1;
	own.used = 0;
	if (!own.tid) {
		own.pid = getpid();
		own.tid = gettid();
	}

	struct vb_trace_chunk *chunk = own.chunk = vb_trace_chunk_at(spool, own.ticket);

	/* A reader that copies the chunk meanwhile finds that its ticket has changed. */
	atomic_store(&chunk->ticket, 0);
	atomic_thread_fence(memory_order_release);
	atomic_store_explicit(&chunk->used, 0, memory_order_relaxed);
	chunk->taken_at = vb_clock_read(CLOCK_MONOTONIC);
	chunk->pid = own.pid;
	chunk->tid = own.tid;
	strncpy(chunk->program, program_invocation_short_name, sizeof(chunk->program) - 1);
	strncpy(chunk->node, vb_own_node_name(), sizeof(chunk->node) - 1);
	atomic_store_explicit(&chunk->ticket, own.ticket, memory_order_release);
}

static struct vb_trace_event *add(const struct vb_trace_event *event, uint32_t places)
{
	struct vb_spool *spool = vb_trace_spool;

	if (vb_unlikely(!own.chunk || own.used + places > VB_TRACE_CHUNK_EVENTS ||
			atomic_load_explicit(&spool->taken, memory_order_relaxed) - own.ticket >=
				vb_trace_chunk_life(spool)))
		take_chunk(spool);

	struct vb_trace_event *place = &own.chunk->events[own.used];

	own.used += places;
	/*
	 * The ring is larger than a cache, and a post's next locked instruction awaits our stores.
	 */
	vb_prefetch_for_write(place + places);
	*place = *event;
	if (!event->time)
		place->time = vb_clock_read(CLOCK_MONOTONIC);
	return place;
}

/* Last, so that a process which is killed leaves no half of an event. */
static void publish(void)
{
	atomic_store_explicit(&own.chunk->used, own.used, memory_order_release);
}

void vb_trace(const struct vb_trace_event *event)
{
	if (!vb_trace_spool)
		return;
	add(event, 1);
	publish();
}

void vb_trace_text(enum vb_trace_kind kind, const char *format, ...)
{
	char text[VB_TRACE_LONGEST_TEXT + 1];
	int saved_errno = errno;
	va_list arguments;

	if (!vb_trace_spool)
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);

	const struct vb_trace_event event = { .kind = kind, .length = strlen(text) };

	memcpy(add(&event, 1 + vb_trace_text_places(event.length)) + 1, text, event.length + 1);
	publish();
	errno = saved_errno;
}

static void forget_parent(void)
{
	memset(&own, 0, sizeof(own));
}

/* Now, so that the spool is kept for a daemon that opens its first device much later. */
__attribute__((constructor)) static void join_trace(void)
{
	vb_trace_spool = vb_spool_join(VB_TRACE_SPOOL_VARIABLE, sizeof(struct vb_trace_chunk));
	if (vb_trace_spool)
		vb_requests_are_watched = true;
	vb_lifecycle_register(VB_ROOM_TRACE,
			      &(struct vb_lifecycle_hooks){ .child = forget_parent });
}
