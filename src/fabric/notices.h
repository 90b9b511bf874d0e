/* Fault rules for all the processes of a fabric. They are added to the end of its file. */
#pragma once

#include "fabric/process.h"

/* Beside enum vb_attention. It stays set until the process has acted on every notice. */
enum {
	VB_ATTENTION_NOTICE = 1 << 8
};

struct vb_notice {
	uint64_t posted_at;
	uint64_t seed;
	bool is_for_paths; /* a `clear` then ends only the rules that change paths */
	char text[240];
};

/* Returns 0 or an errno value. */
int vb_notices_post(const struct vb_notice *notices, size_t count);

/* False if there are not that many. */
bool vb_notice_read(unsigned index, struct vb_notice *notice);

/* On the service thread, after an alert: calls `act`, which may be NULL, if there are new ones. */
void vb_notices_attend(void (*act)(void));
