/*
 * Forwards the calls of librdmacm that a rule can fail, or of which the checks and the trace keep
 * a record. Its verbs come to us as any program's do.
 */
#include <rdma/rdma_verbs.h>

#include "base/trace.h"
#include "check/cm.h"
#include "check/layer.h"
#include "fault/failing.h"
#include "real/context.h"

VB_THREAD_LOCAL unsigned vb_cm_depth;

/* As on the software device, since a call may come before its id has a device. */
enum {
	DEVICE_OF_CALLS = 0
};

static void leave(const unsigned *depth)
{
	vb_cm_depth = *depth;
}

/* Some builds of librdmacm call their own functions through us. Only the outermost call counts. */
#define IN_CM const unsigned depth __attribute__((cleanup(leave), unused)) = vb_cm_depth++

static bool is_refused(enum vb_call call, bool is_there)
{
	if (!is_there)
		errno = ENOSYS;
	if (!is_there || vb_cm_depth)
		return !is_there;
	vb_real_start();
	return vb_check_result(vb_calls[call].name, vb_fault_device_call(call, DEVICE_OF_CALLS));
}

#define IS_REFUSED(name, call) is_refused(VB_CALL_##call, vb_system(name))

#define CALL_AS(name, call, parameters, arguments) \
	VB_EXPORT int name parameters              \
	{                                          \
		if (IS_REFUSED(name, call))        \
			return -1;                 \
		IN_CM;                             \
		return vb_system(name) arguments;  \
	}
#define CALL(name, parameters, arguments) CALL_AS(name, name, parameters, arguments)

#define ID_MAKER(name, parameters, arguments)                       \
	VB_EXPORT int name parameters                               \
	{                                                           \
		if (IS_REFUSED(name, name))                         \
			return -1;                                  \
		IN_CM;                                              \
		int result = vb_system(name) arguments;             \
                                                                    \
		if (!result && !depth)                              \
			vb_check_cm_created(*id, VB_TRACKED_CM_ID); \
		return result;                                      \
	}

/* clang-format off */
ID_MAKER(rdma_create_id, (struct rdma_event_channel *channel, struct rdma_cm_id **id,
			  void *context, enum rdma_port_space ps), (channel, id, context, ps))
ID_MAKER(rdma_create_ep, (struct rdma_cm_id **id, struct rdma_addrinfo *res, struct ibv_pd *pd,
			  struct ibv_qp_init_attr *qp_init_attr), (id, res, pd, qp_init_attr))
ID_MAKER(rdma_get_request, (struct rdma_cm_id *listen, struct rdma_cm_id **id), (listen, id))

CALL(rdma_getaddrinfo, (const char *node, const char *service, const struct rdma_addrinfo *hints,
			struct rdma_addrinfo **res), (node, service, hints, res))
CALL(rdma_set_option, (struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen),
     (id, level, optname, optval, optlen))
CALL(rdma_migrate_id, (struct rdma_cm_id *id, struct rdma_event_channel *channel), (id, channel))
CALL(rdma_bind_addr, (struct rdma_cm_id *id, struct sockaddr *addr), (id, addr))
CALL(rdma_listen, (struct rdma_cm_id *id, int backlog), (id, backlog))
CALL(rdma_resolve_addr, (struct rdma_cm_id *id, struct sockaddr *src_addr,
			 struct sockaddr *dst_addr, int timeout_ms),
     (id, src_addr, dst_addr, timeout_ms))
CALL(rdma_resolve_route, (struct rdma_cm_id *id, int timeout_ms), (id, timeout_ms))
CALL(rdma_create_srq, (struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr),
     (id, pd, attr))
CALL_AS(rdma_create_srq_ex, rdma_create_srq,
	(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr), (id, attr))
CALL(rdma_create_qp, (struct rdma_cm_id *id, struct ibv_pd *pd,
		      struct ibv_qp_init_attr *qp_init_attr), (id, pd, qp_init_attr))
CALL_AS(rdma_create_qp_ex, rdma_create_qp,
	(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *qp_init_attr), (id, qp_init_attr))
CALL(rdma_init_qp_attr, (struct rdma_cm_id *id, struct ibv_qp_attr *qp_attr, int *qp_attr_mask),
     (id, qp_attr, qp_attr_mask))
CALL(rdma_set_local_ece, (struct rdma_cm_id *id, struct ibv_ece *ece), (id, ece))
CALL(rdma_get_remote_ece, (struct rdma_cm_id *id, struct ibv_ece *ece), (id, ece))
CALL(rdma_connect, (struct rdma_cm_id *id, struct rdma_conn_param *conn_param), (id, conn_param))
CALL(rdma_accept, (struct rdma_cm_id *id, struct rdma_conn_param *conn_param), (id, conn_param))
CALL(rdma_reject, (struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len),
     (id, private_data, private_data_len))
CALL_AS(rdma_reject_ece, rdma_reject,
	(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len),
	(id, private_data, private_data_len))
CALL(rdma_establish, (struct rdma_cm_id *id), (id))
CALL(rdma_notify, (struct rdma_cm_id *id, enum ibv_event_type event), (id, event))
CALL(rdma_join_multicast, (struct rdma_cm_id *id, struct sockaddr *addr, void *context),
     (id, addr, context))
CALL_AS(rdma_join_multicast_ex, rdma_join_multicast,
	(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *mc_join_attr, void *context),
	(id, mc_join_attr, context))
CALL(rdma_leave_multicast, (struct rdma_cm_id *id, struct sockaddr *addr), (id, addr))
CALL(rdma_disconnect, (struct rdma_cm_id *id), (id))
/* clang-format on */

VB_EXPORT struct ibv_context **rdma_get_devices(int *num_devices)
{
	if (IS_REFUSED(rdma_get_devices, rdma_get_devices)) {
		if (num_devices)
			*num_devices = 0;
		return NULL;
	}
	IN_CM;
	return vb_system(rdma_get_devices)(num_devices);
}

VB_EXPORT struct rdma_event_channel *rdma_create_event_channel(void)
{
	if (IS_REFUSED(rdma_create_event_channel, rdma_create_event_channel))
		return NULL;
	IN_CM;

	struct rdma_event_channel *channel = vb_system(rdma_create_event_channel)();

	if (channel && !depth)
		vb_check_cm_created(channel, VB_TRACKED_CM_CHANNEL);
	return channel;
}

/* The checks forget each object first, as its address may be another's once it is destroyed. */
VB_EXPORT void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	vb_check_cm_destroyed(channel);
	vb_system(rdma_destroy_event_channel)(channel);
}

VB_EXPORT int rdma_destroy_id(struct rdma_cm_id *id)
{
	if (IS_REFUSED(rdma_destroy_id, rdma_destroy_id))
		return -1;
	IN_CM;
	vb_check_cm_destroyed(id);
	return vb_system(rdma_destroy_id)(id);
}

VB_EXPORT void rdma_destroy_ep(struct rdma_cm_id *id)
{
	IN_CM;
	vb_check_cm_destroyed(id);
	vb_system(rdma_destroy_ep)(id);
}

VB_EXPORT int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	if (IS_REFUSED(rdma_get_cm_event, rdma_get_cm_event))
		return -1;
	IN_CM;

	int result = vb_system(rdma_get_cm_event)(channel, event);

	if (result)
		return result;
	if (!depth && (*event)->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		vb_check_cm_created((*event)->id, VB_TRACKED_CM_ID);
	vb_trace_text(VB_TRACE_CM_EVENT, "%s, status %d, id %p",
		      vb_system(rdma_event_str)((*event)->event), (*event)->status,
		      (void *)(*event)->id);
	return 0;
}
