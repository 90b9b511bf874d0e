/* The memory that requests name: is it still there, and what does it hold? With vb_check_lock. */
#pragma once

#include "check/tracked.h"

/* Starts zeroed. A message's last byte is kept apart, because programs use it as a flag. */
struct vb_digest {
	uint64_t body;
	uint8_t last_byte;
};

void vb_buffers_start(void);

/*
 * Looks for local memory that is unmapped or, `is_posting`, deregistered. `digest`, unless NULL,
 * takes in the bytes. False if they could not be read. A bad key or range is the device's to
 * report.
 */
bool vb_buffer_inspect(struct vb_finding *finding, const char *verb, bool is_posting,
		       struct ibv_context *context, const struct ibv_sge *sge,
		       struct vb_digest *digest);

/* Looks for unmapped memory behind an rkey, if its owner is on this host. */
void vb_buffer_inspect_remote(struct vb_finding *finding, const char *verb,
			      const struct ibv_sge *range);
