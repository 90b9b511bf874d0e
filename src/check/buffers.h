/* The memory that requests name: is it still there, and what does it hold? With vb_check_lock. */
#pragma once

#include "check/tracked.h"

/* Starts zeroed. A message's last byte is kept apart, because programs use it as a flag. */
struct vb_digest {
	uint64_t body;
	uint8_t last_byte;
};

static inline bool vb_digests_equal(const struct vb_digest *one, const struct vb_digest *other)
{
	return one->body == other->body && one->last_byte == other->last_byte;
}

void vb_buffers_start(void);

/* Whether the whole range is mapped. It needs no lock, and keeps errno. */
bool vb_kernel_has_pages(uintptr_t start, size_t length);

/*
 * Looks for local memory that is unmapped or, `is_posting`, deregistered. `digest`, unless NULL,
 * takes in the bytes. False if they could not be read. A bad key or range is the device's to
 * report.
 */
bool vb_buffer_inspect(struct vb_finding *finding, const char *verb, bool is_posting,
		       struct ibv_context *context, const struct ibv_sge *sge,
		       struct vb_digest *digest);

/* Looks for unmapped memory behind an rkey, if the provider can see its owner. */
void vb_buffer_inspect_remote(struct vb_finding *finding, const char *verb,
			      struct ibv_context *context, const struct ibv_sge *range);

/* For an lkey that the device does not know: finds the destroyed MR that had it. */
VB_COLD void vb_find_deregistered(struct vb_finding *finding, const char *verb,
				  const struct ibv_context *context, uint32_t lkey);
