/* Event dispatchers: a queue of events, in front of a CQ if they take completions. */
#pragma once

#include "dat/ia.h"

struct vb_evd {
	struct vb_object object;
	DAT_EVD_FLAGS flags;
	DAT_COUNT length, count;
	struct vb_list queue; /* older than anything in the CQ */
	struct ibv_cq *cq;
	int hidden; /* room in the CQ for completions that become no event */
	bool armed;
	unsigned watchers; /* while there are any, the worker empties the CQ as it fills */
	bool disabled, unwaitable;
	struct vb_list waiters;

	struct vb_cno *cno;
	struct vb_list cno_node, triggered_node;
	DAT_UINT64 counters[DCNT_EVD_ALL_COUNTERS];
};

DAT_RETURN vb_evd_create(struct vb_ia *ia, DAT_COUNT length, DAT_EVD_FLAGS flags,
			 struct vb_evd **created);

/* The EVD, if it is `ia`'s and takes one of these streams. */
struct vb_evd *vb_evd_for(const struct vb_ia *ia, DAT_EVD_HANDLE handle, DAT_EVD_FLAGS streams);

/* Changes `hidden` by `change`, and grows the CQ to match. Only an increase can fail. */
bool vb_evd_reserve(struct vb_evd *evd, int change);
