/* Compares a refused call with the rules of the verbs, the device's limits and RLIMIT_MEMLOCK. */
#include "real/refusals.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/explain.h"
#include "base/portability.h"
#include "real/context.h"
#include "transport/qp_states.h"
#include "transport/words.h"

static uint64_t pinned_bytes(void)
{
	static const char key[] = "VmPin:";
	FILE *status = fopen("/proc/self/status", "rce");
	uint64_t kibibytes = 0;
	char line[128];

	while (status && fgets(line, sizeof(line), status)) {
		if (!strncmp(line, key, strlen(key)))
			kibibytes = strtoull(line + strlen(key), NULL, 10);
	}
	if (status)
		fclose(status);
	return kibibytes << 10;
}

/* `bytes` is 0 for a queue, whose size only the provider knows. */
static void explain_memlock(const char *verb, int err, uint64_t bytes)
{
	static atomic_bool has_spoken;
	struct vb_phrase why = { 0 };
	struct rlimit limit;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY ||
	    err != (limit.rlim_cur ? ENOMEM : EPERM) || verbena_is_capable(CAP_IPC_LOCK))
		return;

	uint64_t pinned = pinned_bytes();

	if (!bytes)
		vb_say(&why, "a likely cause is that a card pins its queues, under");
	else if (bytes > limit.rlim_cur || pinned > limit.rlim_cur - bytes)
		vb_say(&why, "pinning %" PRIu64 " more bytes would pass", bytes);
	else
		return;
	vb_say(&why,
	       " RLIMIT_MEMLOCK, %ju bytes, of which %" PRIu64 " are pinned: raise it with "
	       "ulimit -l",
	       (uintmax_t)limit.rlim_cur, pinned);
	vb_note_reason("%s", why.text);
	/* A registration cache meets the limit again and again. */
	if (!atomic_exchange(&has_spoken, true))
		vb_explain("%s failed (%s): %s", verb, strerror(err), why.text);
}

void vb_real_explain_registration(const void *address, size_t length, unsigned access)
{
	uint64_t page = (uint64_t)getpagesize();
	int err = errno;

	if (err == EINVAL && !(access & IBV_ACCESS_LOCAL_WRITE) &&
	    (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)))
		vb_note_reason("REMOTE_WRITE and REMOTE_ATOMIC need LOCAL_WRITE");
	else if (err == EFAULT)
		vb_note_reason("part of the range is likely unmapped, or read-only");
	else if (length && !(access & IBV_ACCESS_ON_DEMAND))
		explain_memlock(
			"ibv_reg_mr", err,
			vb_round_up((uintptr_t)address % page + VB_MIN(length, SIZE_MAX / 2),
				    page));
	errno = err;
}

void vb_real_explain_queue(const char *verb)
{
	int err = errno;

	explain_memlock(verb, err, 0);
	errno = err;
}

static void check_reads(struct vb_phrase *why, struct ibv_context *context,
			const struct ibv_qp_attr *attr, int mask)
{
	struct ibv_device_attr device;

	if (ibv_query_device(context, &device))
		return;
	if ((mask & IBV_QP_MAX_QP_RD_ATOMIC) && attr->max_rd_atomic > device.max_qp_init_rd_atom)
		vb_say(vb_next_fault(why),
		       "max_rd_atomic %u is above the device's max_qp_init_rd_atom, %d",
		       attr->max_rd_atomic, device.max_qp_init_rd_atom);
	if ((mask & IBV_QP_MAX_DEST_RD_ATOMIC) && attr->max_dest_rd_atomic > device.max_qp_rd_atom)
		vb_say(vb_next_fault(why),
		       "max_dest_rd_atomic %u is above the device's max_qp_rd_atom, %d",
		       attr->max_dest_rd_atomic, device.max_qp_rd_atom);
	if ((mask & IBV_QP_PORT) && (!attr->port_num || attr->port_num > device.phys_port_cnt))
		vb_say(vb_next_fault(why), "the device has no port %u", attr->port_num);
}

static void check_address(struct vb_phrase *why, struct ibv_context *context,
			  const struct ibv_ah_attr *address)
{
	struct ibv_port_attr port = { 0 };
	struct ibv_gid_entry source;

	if (ibv_query_port(context, address->port_num, (struct _compat_ibv_port_attr *)&port))
		vb_say(vb_next_fault(why), "ah_attr.port_num %u is no port", address->port_num);
	else if (!address->is_global && port.link_layer == IBV_LINK_LAYER_ETHERNET)
		vb_say(vb_next_fault(why), "RoCE needs ah_attr.is_global, and a GID");
	else if (address->is_global &&
		 ibv_query_gid_ex(context, address->port_num, address->grh.sgid_index, &source, 0))
		vb_say(vb_next_fault(why), "port %u has no GID at sgid_index %u", address->port_num,
		       address->grh.sgid_index);
}

/* A QP fails by itself, so the state that libibverbs remembers may be old. */
static enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	enum ibv_qp_state remembered = qp->state;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	int err = ibv_query_qp(qp, &attr, IBV_QP_STATE, &init);

	qp->state = remembered;
	return err ? remembered : attr.qp_state;
}

void vb_real_explain_modification(struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask,
				  int err)
{
	/* Of its own, so that these questions leave the errno of the program's call alone. */
	VB_PASSAGE();
	VB_IN_SYSTEM;
	enum ibv_qp_state from = state_of(qp), to = mask & IBV_QP_STATE ? attr->qp_state : from;
	struct vb_phrase why = { 0 };

	/* Programs clean up by moving every QP to ERR. A vendor's own type has rules of its own. */
	if ((from == IBV_QPS_RESET && to == IBV_QPS_ERR) || qp->qp_type == IBV_QPT_DRIVER)
		return;
	if (err == EINVAL &&
	    vb_say_mask_faults(&why, vb_qp_change(qp->qp_type, from, to),
			       mask & ~IBV_QP_RATE_LIMIT & ~vb_qp_ignored_attributes(qp->qp_type)))
		check_reads(&why, qp->context, attr, mask);
	if ((mask & IBV_QP_AV) && (err == EINVAL || err == ENODATA))
		check_address(&why, qp->context, &attr->ah_attr);
	if ((mask & IBV_QP_AV) && attr->ah_attr.is_global &&
	    (err == ETIMEDOUT || err == ENETUNREACH || err == EHOSTUNREACH)) {
		vb_say(&why, "the kernel likely found no route or no neighbour for ");
		vb_say_gid(&why, attr->ah_attr.grh.dgid.raw);
		vb_say(&why, " from sgid_index %u", attr->ah_attr.grh.sgid_index);
	}
	if (!why.length)
		return;
	vb_note_reason("%s", why.text);
	vb_explain("QP %#x of pid %d (%s): ibv_modify_qp refused %s to %s on this %s QP: %s",
		   qp->qp_num, getpid(), program_invocation_short_name, vb_word_for_state(from),
		   vb_word_for_state(to), vb_word_for_type(qp->qp_type), why.text);
}
