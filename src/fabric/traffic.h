/* How much work each process has had its devices carry out. */
#pragma once

#include "fabric/process.h"
#include "fabric/stats.h"

struct vb_traffic_total {
	uint64_t requests, bytes;
};

/* Only the guard's thread writes its counters, so this needs no locked instruction. */
static inline void vb_traffic_add(_Atomic uint64_t *counter, uint64_t amount)
{
	atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
			      memory_order_relaxed);
}

static inline void vb_traffic_count(struct vb_guard *own, enum vb_traffic_kind kind, uint32_t bytes)
{
	vb_traffic_add(&own->traffic[kind].requests, 1);
	vb_traffic_add(&own->traffic[kind].bytes, bytes);
}

static inline void vb_traffic_count_drop(enum vb_drop reason)
{
	atomic_fetch_add_explicit(&vb_process_get(vb_self)->drops[reason], 1, memory_order_relaxed);
	vb_stats_count_drop(reason);
}

extern const char *const vb_traffic_names[VB_TRAFFIC_KINDS];
extern const char *const vb_drop_names[VB_DROPS];

/* The sum over a live process's threads, past and present. Any process of the fabric may ask. */
struct vb_traffic_total vb_traffic_of(vb_pid id, enum vb_traffic_kind kind);
