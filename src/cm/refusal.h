/* How a call fails. Under --check it is then reported, with the reason that was noted. */
#pragma once

#include "cm/id.h"

/* For `return vb_cm_refuse(EINVAL, "why")`. */
#define vb_cm_refuse(err, ...) (verbena_cm.note_reason(__VA_ARGS__), (err))

/* EINVAL, for an id in the wrong state. */
int vb_id_refuse_state(const struct vb_id *id);

/* Turns an errno value into what an rdma_cm call returns. */
static inline int vb_cm_result_of(const char *call, int err)
{
	if (!err)
		return 0;
	errno = verbena_cm.refused(call, err);
	return -1;
}

/* The same, once it has released the lock. */
int vb_cm_unlock_in(const char *call, int err);

/* For the exported functions themselves. */
#define vb_cm_result(err) vb_cm_result_of(__func__, err)
#define vb_cm_unlock_with(err) vb_cm_unlock_in(__func__, err)
#define vb_id_conclude(id, err) vb_id_conclude_in(__func__, id, err)
