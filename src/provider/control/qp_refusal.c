/* Lists everything that is wrong with a call of ibv_modify_qp. */
#include "provider/control/qp_refusal.h"

#include "base/explain.h"
#include "base/newer_verbs.h"
#include "provider/control/ah.h"
#include "provider/device/device.h"
#include "provider/device/limits.h"
#include "transport/qp_states.h"
#include "transport/words.h"

enum {
	LONGEST_TIMER = 31,
	MOST_RETRIES = 7,
	QP_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
		    IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED |
		    IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE |
		    VB_ACCESS_FLUSH,
};

static void check_numbers(struct vb_phrase *why, const struct ibv_qp_attr *attr, int mask)
{
	const struct bound {
		int bit;
		uint32_t value, most;
		const char *name, *limit;
	} bounds[] = {
		{ IBV_QP_PKEY_INDEX, attr->pkey_index, 0, "pkey_index", "the last index," },
		{ IBV_QP_TIMEOUT, attr->timeout, LONGEST_TIMER, "timeout", "the largest," },
		{ IBV_QP_MIN_RNR_TIMER, attr->min_rnr_timer, LONGEST_TIMER, "min_rnr_timer",
		  "the largest," },
		{ IBV_QP_RETRY_CNT, attr->retry_cnt, MOST_RETRIES, "retry_cnt", "the largest," },
		{ IBV_QP_RNR_RETRY, attr->rnr_retry, MOST_RETRIES, "rnr_retry", "the largest," },
		{ IBV_QP_MAX_QP_RD_ATOMIC, attr->max_rd_atomic, vb_limits.reads_in_flight,
		  "max_rd_atomic", "the device's max_qp_init_rd_atom," },
		{ IBV_QP_MAX_DEST_RD_ATOMIC, attr->max_dest_rd_atomic, vb_limits.reads_in_flight,
		  "max_dest_rd_atomic", "the device's max_qp_rd_atom," },
		{ IBV_QP_DEST_QPN, attr->dest_qp_num, VB_PSN_MASK, "dest_qp_num", "the largest," },
	};

	for (const struct bound *bound = bounds; bound < bounds + VB_COUNT(bounds); bound++) {
		if ((mask & bound->bit) && bound->value > bound->most)
			vb_say(vb_next_fault(why), "%s %u is above %s %u", bound->name,
			       bound->value, bound->limit, bound->most);
	}
}

static void check_mtu(struct vb_phrase *why, enum ibv_mtu mtu, enum ibv_mtu active)
{
	if (mtu < IBV_MTU_256 || mtu > IBV_MTU_4096)
		vb_say(vb_next_fault(why), "path_mtu %d is none of IBV_MTU_256 to IBV_MTU_4096",
		       mtu);
	else if (mtu > active)
		vb_say(vb_next_fault(why), "path_mtu %u is above the port's active_mtu, %u",
		       vb_mtu_bytes(mtu), vb_mtu_bytes(active));
}

static void check_values(struct vb_phrase *why, const struct vb_arena *arena,
			 const struct vb_qp_record *qp, const struct ibv_qp_attr *attr, int mask)
{
	const struct vb_port_key *port = &vb_qp_port(qp)->key;

	check_numbers(why, attr, mask);
	if ((mask & IBV_QP_ACCESS_FLAGS) && (attr->qp_access_flags & ~(unsigned)QP_ACCESS))
		vb_say(vb_next_fault(why), "qp_access_flags has unknown bits %#x",
		       attr->qp_access_flags & ~(unsigned)QP_ACCESS);
	if ((mask & IBV_QP_PORT) && !vb_port_id(arena, attr->port_num))
		vb_say(vb_next_fault(why), "port_num is %u, but %s", attr->port_num,
		       vb_words_for_ports(arena));
	if (mask & IBV_QP_PATH_MTU)
		check_mtu(why, attr->path_mtu, vb_active_mtu(port));
	if ((mask & IBV_QP_ALT_PATH) ||
	    ((mask & IBV_QP_PATH_MIG_STATE) && attr->path_mig_state != IBV_MIG_MIGRATED))
		vb_say(vb_next_fault(why), "the device has no path migration");
	if ((mask & IBV_QP_AV) && !vb_address_is_valid(arena, &attr->ah_attr))
		vb_say_address_fault(vb_next_fault(why), arena, &attr->ah_attr);
	else if ((mask & IBV_QP_AV) &&
		 attr->ah_attr.port_num != (mask & IBV_QP_PORT ? attr->port_num : port->number))
		vb_say(vb_next_fault(why), "ah_attr.port_num is %u, which is not the QP's port",
		       attr->ah_attr.port_num);
}

bool vb_qp_may_change(const struct vb_arena *arena, const struct vb_qp_record *qp,
		      enum ibv_qp_state from, const struct ibv_qp_attr *attr, int mask)
{
	enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : from;
	struct vb_qp_change change = vb_qp_change(qp->type, from, to);
	struct vb_phrase why = { 0 };

	if (vb_say_mask_faults(&why, change, mask))
		check_values(&why, arena, qp, attr, mask & (change.required | change.optional));
	if ((mask & IBV_QP_CUR_STATE) && attr->cur_qp_state != from)
		vb_say(vb_next_fault(&why), "cur_qp_state is %s",
		       vb_word_for_state(attr->cur_qp_state));
	if (!why.length)
		return true;
	/* Programs clean up by moving every QP to ERR, even one that they never used. */
	if (from == IBV_QPS_RESET && to == IBV_QPS_ERR)
		return vb_refuse(false, "a QP in RESET cannot move to ERR");

	struct vb_phrase name = { 0 };

	vb_say_qp(&name, qp);
	vb_explain("%s: ibv_modify_qp refused %s to %s on this %s QP: %s", name.text,
		   vb_word_for_state(from), vb_word_for_state(to), vb_word_for_type(qp->type),
		   why.text);
	return vb_refuse(false, "%s", why.text);
}
