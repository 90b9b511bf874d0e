/* The provider's side of each DAT call. Each takes the lock itself. */
#pragma once

#include <errno.h>

/* The DAT headers need this one first. */
#include <netinet/in.h>

#include <dat2/udat.h>

#include <dat2/dat_ib_extensions.h>
#include <dat2/dat_registry.h>

/* Each call's name in DAT_PROVIDER, and its type's. */
#define VB_DAT_CALLS(X)                               \
	X(ia_open, IA_OPEN)                           \
	X(ia_query, IA_QUERY)                         \
	X(ia_close, IA_CLOSE)                         \
	X(set_consumer_context, SET_CONSUMER_CONTEXT) \
	X(get_consumer_context, GET_CONSUMER_CONTEXT) \
	X(get_handle_type, GET_HANDLE_TYPE)           \
	X(cno_create, CNO_CREATE)                     \
	X(cno_modify_agent, CNO_MODIFY_AGENT)         \
	X(cno_query, CNO_QUERY)                       \
	X(cno_free, CNO_FREE)                         \
	X(cno_wait, CNO_WAIT)                         \
	X(cr_query, CR_QUERY)                         \
	X(cr_accept, CR_ACCEPT)                       \
	X(cr_reject, CR_REJECT)                       \
	X(cr_handoff, CR_HANDOFF)                     \
	X(evd_create, EVD_CREATE)                     \
	X(evd_query, EVD_QUERY)                       \
	X(evd_modify_cno, EVD_MODIFY_CNO)             \
	X(evd_enable, EVD_ENABLE)                     \
	X(evd_disable, EVD_DISABLE)                   \
	X(evd_wait, EVD_WAIT)                         \
	X(evd_resize, EVD_RESIZE)                     \
	X(evd_post_se, EVD_POST_SE)                   \
	X(evd_dequeue, EVD_DEQUEUE)                   \
	X(evd_free, EVD_FREE)                         \
	X(evd_set_unwaitable, EVD_SET_UNWAITABLE)     \
	X(evd_clear_unwaitable, EVD_CLEAR_UNWAITABLE) \
	X(ep_create, EP_CREATE)                       \
	X(ep_create_with_srq, EP_CREATE_WITH_SRQ)     \
	X(ep_query, EP_QUERY)                         \
	X(ep_modify, EP_MODIFY)                       \
	X(ep_connect, EP_CONNECT)                     \
	X(ep_dup_connect, EP_DUP_CONNECT)             \
	X(ep_disconnect, EP_DISCONNECT)               \
	X(ep_post_send, EP_POST_SEND)                 \
	X(ep_post_recv, EP_POST_RECV)                 \
	X(ep_post_rdma_read, EP_POST_RDMA_READ)       \
	X(ep_post_rdma_write, EP_POST_RDMA_WRITE)     \
	X(ep_get_status, EP_GET_STATUS)               \
	X(ep_recv_query, EP_RECV_QUERY)               \
	X(ep_set_watermark, EP_SET_WATERMARK)         \
	X(ep_reset, EP_RESET)                         \
	X(ep_free, EP_FREE)                           \
	X(lmr_create, LMR_CREATE)                     \
	X(lmr_query, LMR_QUERY)                       \
	X(lmr_free, LMR_FREE)                         \
	X(lmr_sync_rdma_read, LMR_SYNC_RDMA_READ)     \
	X(lmr_sync_rdma_write, LMR_SYNC_RDMA_WRITE)   \
	X(rmr_create, RMR_CREATE)                     \
	X(rmr_query, RMR_QUERY)                       \
	X(rmr_bind, RMR_BIND)                         \
	X(rmr_free, RMR_FREE)                         \
	X(psp_create, PSP_CREATE)                     \
	X(psp_create_any, PSP_CREATE_ANY)             \
	X(psp_query, PSP_QUERY)                       \
	X(psp_free, PSP_FREE)                         \
	X(rsp_create, RSP_CREATE)                     \
	X(rsp_query, RSP_QUERY)                       \
	X(rsp_free, RSP_FREE)                         \
	X(pz_create, PZ_CREATE)                       \
	X(pz_query, PZ_QUERY)                         \
	X(pz_free, PZ_FREE)                           \
	X(srq_create, SRQ_CREATE)                     \
	X(srq_free, SRQ_FREE)                         \
	X(srq_post_recv, SRQ_POST_RECV)               \
	X(srq_query, SRQ_QUERY)                       \
	X(srq_resize, SRQ_RESIZE)                     \
	X(srq_set_lw, SRQ_SET_LW)                     \
	X(handle_extendedop, HANDLE_EXTENDEDOP)

#define VB_DECLARE_CALL(name, type) __typeof__(*(DAT_##type##_FUNC)0) vb_dat_##name;
VB_DAT_CALLS(VB_DECLARE_CALL)

#define VB_ERROR(type, subtype) ((DAT_RETURN)(DAT_CLASS_ERROR | (type) | (subtype)))
#define VB_BAD_HANDLE(which) VB_ERROR(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE##which)
#define VB_BAD_ARGUMENT(position) VB_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG##position)
#define VB_BAD_STATE(why) VB_ERROR(DAT_INVALID_STATE, DAT_INVALID_STATE_##why)
#define VB_NO_MEMORY VB_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY)
#define VB_UNSUPPORTED VB_ERROR(DAT_MODEL_NOT_SUPPORTED, DAT_NO_SUBTYPE)

/* What a failure of verbs or rdma_cm means to the consumer. Never DAT_SUCCESS. */
static inline DAT_RETURN vb_failure(int err)
{
	switch (err) {
	case EINVAL:
	case EFAULT:
		return VB_ERROR(DAT_INVALID_PARAMETER, DAT_NO_SUBTYPE);
	case EADDRINUSE:
		return VB_ERROR(DAT_CONN_QUAL_IN_USE, DAT_NO_SUBTYPE);
	case EACCES:
	case EPERM:
		return VB_ERROR(DAT_PRIVILEGES_VIOLATION, DAT_NO_SUBTYPE);
	case ENETUNREACH:
	case EHOSTUNREACH:
		return VB_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE);
	case EOPNOTSUPP:
		return VB_UNSUPPORTED;
	default:
		return VB_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_DEVICE);
	}
}

static inline DAT_IB_EXTENSION_EVENT_DATA *vb_extension_of(DAT_EVENT *event)
{
	return (DAT_IB_EXTENSION_EVENT_DATA *)event->event_extension_data;
}
