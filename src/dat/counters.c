/* Reading, printing and resetting the counters of DAPL's IB extension. */
#include "dat/counters.h"

#include <inttypes.h>

#include "dat/ep.h"

/* The counters that are kept. The others stay 0. */
#define IA(name) [DCNT_IA_##name] = "DCNT_IA_" #name
#define EP(name) [DCNT_EP_##name] = "DCNT_EP_" #name
#define EVD(name) [DCNT_EVD_##name] = "DCNT_EVD_" #name

static const char *const ia_names[DCNT_IA_ALL_COUNTERS] = {
	IA(PZ_CREATE),	    IA(PZ_FREE),	IA(LMR_CREATE),	    IA(LMR_FREE),
	IA(RMR_CREATE),	    IA(RMR_FREE),	IA(PSP_CREATE),	    IA(PSP_CREATE_ANY),
	IA(PSP_FREE),	    IA(RSP_CREATE),	IA(RSP_FREE),	    IA(EVD_CREATE),
	IA(EVD_FREE),	    IA(EP_CREATE),	IA(EP_FREE),	    IA(SRQ_CREATE),
	IA(SRQ_FREE),	    IA(SP_CR),		IA(SP_CR_ACCEPTED), IA(SP_CR_REJECTED),
	IA(ASYNC_ERROR),    IA(ASYNC_QP_ERROR), IA(ASYNC_CQ_ERROR), IA(CM_LISTEN),
	IA(CM_REQ_TX),	    IA(CM_REQ_RX),	IA(CM_USER_REJ_RX), IA(CM_ACTIVE_EST),
	IA(CM_PASSIVE_EST), IA(CM_AH_REQ_TX),	IA(CM_AH_REQ_RX),   IA(CM_AH_RESOLVED),
	IA(CM_DREQ_TX),	    IA(CM_ERR_REQ_DUP), IA(CM_ERR_TIMEOUT), IA(CM_ERR_REJ_RX),
};

static const char *const ep_names[DCNT_EP_ALL_COUNTERS] = {
	EP(CONNECT),	  EP(DISCONNECT),	 EP(POST_SEND),	     EP(POST_SEND_DATA),
	EP(POST_SEND_UD), EP(POST_SEND_UD_DATA), EP(POST_RECV),	     EP(POST_RECV_DATA),
	EP(POST_WRITE),	  EP(POST_WRITE_DATA),	 EP(POST_WRITE_IMM), EP(POST_WRITE_IMM_DATA),
	EP(POST_READ),	  EP(POST_READ_DATA),	 EP(POST_CMP_SWAP),  EP(POST_FETCH_ADD),
	EP(RECV),	  EP(RECV_DATA),	 EP(RECV_UD),	     EP(RECV_UD_DATA),
	EP(RECV_IMM),	  EP(RECV_IMM_DATA),	 EP(RECV_RDMA_IMM),  EP(RECV_RDMA_IMM_DATA),
};

static const char *const evd_names[DCNT_EVD_ALL_COUNTERS] = {
	EVD(WAIT),	    EVD(WAIT_BLOCKED),	    EVD(DEQUEUE),
	EVD(DEQUEUE_FOUND), EVD(DEQUEUE_NOT_FOUND), EVD(DTO_CALLBACK),
};

struct selection {
	DAT_UINT64 *values;
	const char *const *names;
	int first, end;
};

static DAT_RETURN select_counters(DAT_HANDLE handle, int which, struct selection *chosen)
{
	struct vb_ia *ia = vb_find(handle, DAT_HANDLE_TYPE_IA);
	struct vb_ep *ep = vb_find(handle, DAT_HANDLE_TYPE_EP);
	struct vb_evd *evd = vb_find(handle, DAT_HANDLE_TYPE_EVD);

	if (ia)
		*chosen = (struct selection){ ia->counters, ia_names, 0, DCNT_IA_ALL_COUNTERS };
	else if (ep)
		*chosen = (struct selection){ ep->counters, ep_names, 0, DCNT_EP_ALL_COUNTERS };
	else if (evd)
		*chosen = (struct selection){ evd->counters, evd_names, 0, DCNT_EVD_ALL_COUNTERS };
	else
		return VB_BAD_HANDLE(1);
	if (which < 0 || which > chosen->end)
		return VB_BAD_ARGUMENT(2);
	if (which < chosen->end) {
		chosen->first = which;
		chosen->end = which + 1;
	}
	return DAT_SUCCESS;
}

DAT_RETURN vb_counters_query(DAT_HANDLE handle, int which, DAT_UINT64 *values, bool reset)
{
	struct selection chosen;
	DAT_RETURN result = select_counters(handle, which, &chosen);

	if (result || !values)
		return result ? result : VB_BAD_ARGUMENT(3);
	for (int i = chosen.first; i < chosen.end; i++) {
		values[i] = chosen.values[i];
		if (reset)
			chosen.values[i] = 0;
	}
	return DAT_SUCCESS;
}

DAT_RETURN vb_counters_print(DAT_HANDLE handle, int which, bool reset)
{
	struct selection chosen;
	DAT_RETURN result = select_counters(handle, which, &chosen);

	if (result)
		return result;
	for (int i = chosen.first; i < chosen.end; i++) {
		if (chosen.names[i])
			printf("%s = %" PRIu64 "\n", chosen.names[i], chosen.values[i]);
		if (reset)
			chosen.values[i] = 0;
	}
	return DAT_SUCCESS;
}
