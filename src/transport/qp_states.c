/* The table of QP state changes, with the attributes of each. */
#include "transport/qp_states.h"

#include "transport/operation.h"

enum {
	STATES = IBV_QPS_ERR + 1,
	PLACE = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
	RIGHTS = IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY,
	PEER = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
	RESPONDING = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	REQUESTING = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	MIGRATION = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE,
	WHILE_SENDING = IBV_QP_CUR_STATE | RIGHTS | MIGRATION | IBV_QP_MIN_RNR_TIMER,
	EVERY_TYPE = IBV_QP_CUR_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY | PLACE,
	CONNECTED = EVERY_TYPE | IBV_QP_SQ_PSN | IBV_QP_ACCESS_FLAGS | PEER | MIGRATION,
};

/* For a QP that had every attribute. Each type keeps those that it has. */
static const struct vb_qp_change changes[STATES][STATES] = {
	[IBV_QPS_RESET][IBV_QPS_INIT] = { true, PLACE | RIGHTS, 0 },
	[IBV_QPS_INIT][IBV_QPS_INIT] = { true, 0, PLACE | RIGHTS },
	[IBV_QPS_INIT][IBV_QPS_RTR] = { true, PEER | RESPONDING,
					IBV_QP_PKEY_INDEX | RIGHTS | IBV_QP_ALT_PATH },
	[IBV_QPS_RTR][IBV_QPS_RTS] = { true, IBV_QP_SQ_PSN | REQUESTING, WHILE_SENDING },
	[IBV_QPS_RTS][IBV_QPS_RTS] = { true, 0, WHILE_SENDING },
	[IBV_QPS_RTS][IBV_QPS_SQD] = { true, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY },
	[IBV_QPS_SQD][IBV_QPS_RTS] = { true, 0, WHILE_SENDING },
	[IBV_QPS_SQD][IBV_QPS_SQD] = { true, 0,
				       PLACE | RIGHTS | IBV_QP_AV | RESPONDING | REQUESTING |
					       MIGRATION },
	[IBV_QPS_SQE][IBV_QPS_RTS] = { true, 0, IBV_QP_CUR_STATE | RIGHTS },
};

int vb_qp_ignored_attributes(enum ibv_qp_type type)
{
	if (type == IBV_QPT_XRC_SEND)
		return RESPONDING;
	return type == IBV_QPT_XRC_RECV ? REQUESTING & ~IBV_QP_TIMEOUT : 0;
}

static int attributes_of(enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_UD:
		return EVERY_TYPE | IBV_QP_SQ_PSN | IBV_QP_QKEY;
	case IBV_QPT_RAW_PACKET:
		return EVERY_TYPE & ~IBV_QP_PKEY_INDEX;
	case IBV_QPT_UC:
		return CONNECTED;
	default:
		return (CONNECTED | RESPONDING | REQUESTING) & ~vb_qp_ignored_attributes(type);
	}
}

struct vb_qp_change vb_qp_change(enum ibv_qp_type type, enum ibv_qp_state from,
				 enum ibv_qp_state to)
{
	if ((unsigned)from >= STATES || (unsigned)to >= STATES)
		return (struct vb_qp_change){ .legal = false };
	/* As in Linux, RESET to ERR does not exist. */
	if (to == IBV_QPS_RESET || to == IBV_QPS_ERR)
		return (struct vb_qp_change){ .legal = to == IBV_QPS_RESET ||
						       from != IBV_QPS_RESET };

	struct vb_qp_change change = changes[from][to];

	change.required &= attributes_of(type);
	change.optional &= attributes_of(type);
	if (from == IBV_QPS_SQD && !vb_is_reliable(type))
		change.optional &= ~IBV_QP_PORT;
	return change;
}

static void say_mask(struct vb_phrase *why, int mask)
{
	static const char *const names[] = {
		"IBV_QP_STATE",
		"IBV_QP_CUR_STATE",
		"IBV_QP_EN_SQD_ASYNC_NOTIFY",
		"IBV_QP_ACCESS_FLAGS",
		"IBV_QP_PKEY_INDEX",
		"IBV_QP_PORT",
		"IBV_QP_QKEY",
		"IBV_QP_AV",
		"IBV_QP_PATH_MTU",
		"IBV_QP_TIMEOUT",
		"IBV_QP_RETRY_CNT",
		"IBV_QP_RNR_RETRY",
		"IBV_QP_RQ_PSN",
		"IBV_QP_MAX_QP_RD_ATOMIC",
		"IBV_QP_ALT_PATH",
		"IBV_QP_MIN_RNR_TIMER",
		"IBV_QP_SQ_PSN",
		"IBV_QP_MAX_DEST_RD_ATOMIC",
		"IBV_QP_PATH_MIG_STATE",
		"IBV_QP_CAP",
		"IBV_QP_DEST_QPN",
		[25] = "IBV_QP_RATE_LIMIT",
	};

	vb_say_flags(why, (unsigned)mask, names, VB_COUNT(names));
}

bool vb_say_mask_faults(struct vb_phrase *why, struct vb_qp_change change, int mask)
{
	int missing = change.required & ~mask;
	int extra = mask & ~(IBV_QP_STATE | change.required | change.optional);

	if (!change.legal) {
		vb_say(vb_next_fault(why), "%s",
		       mask & IBV_QP_STATE ? "there is no such change of state"
					   : "attr_mask lacks IBV_QP_STATE");
		return false;
	}
	if (missing) {
		vb_say(vb_next_fault(why), "attr_mask lacks ");
		say_mask(why, missing);
	}
	if (extra) {
		vb_say(vb_next_fault(why), "attr_mask may not have ");
		say_mask(why, extra);
	}
	return true;
}
