/* dat_extension_op: reads each IB extension's arguments, in the order of its macro. */
#include "dat/counters.h"
#include "dat/peers.h"
#include "dat/post.h"

static DAT_RETURN post_atomic(DAT_EP_HANDLE ep, enum vb_operation operation, va_list arguments)
{
	struct vb_request request = { .operation = operation, .count = 1 };

	request.operand = va_arg(arguments, DAT_UINT64);
	if (operation == VB_COMPARE_SWAP)
		request.swap = va_arg(arguments, DAT_UINT64);
	request.segments = va_arg(arguments, DAT_LMR_TRIPLET *);
	request.cookie = va_arg(arguments, DAT_DTO_COOKIE);
	request.remote = va_arg(arguments, DAT_RMR_TRIPLET *);
	request.flags = va_arg(arguments, DAT_COMPLETION_FLAGS);
	return vb_post_request(ep, &request);
}

static DAT_RETURN post_write_immediate(DAT_EP_HANDLE ep, va_list arguments)
{
	struct vb_request request = { .operation = VB_WRITE_IMMEDIATE };

	request.count = va_arg(arguments, DAT_COUNT);
	request.segments = va_arg(arguments, DAT_LMR_TRIPLET *);
	request.cookie = va_arg(arguments, DAT_DTO_COOKIE);
	request.remote = va_arg(arguments, DAT_RMR_TRIPLET *);
	request.operand = va_arg(arguments, DAT_UINT32);
	request.flags = va_arg(arguments, DAT_COMPLETION_FLAGS);
	return vb_post_request(ep, &request);
}

static DAT_RETURN post_datagram(DAT_EP_HANDLE ep, va_list arguments)
{
	struct vb_request request = { .operation = VB_SEND_DATAGRAM };

	request.count = va_arg(arguments, DAT_COUNT);
	request.segments = va_arg(arguments, DAT_LMR_TRIPLET *);
	request.destination = va_arg(arguments, DAT_IB_ADDR_HANDLE *);
	request.cookie = va_arg(arguments, DAT_DTO_COOKIE);
	request.flags = va_arg(arguments, DAT_COMPLETION_FLAGS);
	return vb_post_request(ep, &request);
}

static DAT_RETURN read_counters(DAT_HANDLE handle, bool print, va_list arguments)
{
	int which = va_arg(arguments, int);
	DAT_UINT64 *values = print ? NULL : va_arg(arguments, DAT_UINT64 *);
	bool reset = va_arg(arguments, int);

	return print ? vb_counters_print(handle, which, reset)
		     : vb_counters_query(handle, which, values, reset);
}

static DAT_RETURN open_query(DAT_NAME_PTR name, va_list arguments)
{
	DAT_IA_HANDLE *ia = va_arg(arguments, DAT_IA_HANDLE *);
	DAT_IA_ATTR_MASK ia_mask = va_arg(arguments, DAT_IA_ATTR_MASK);
	DAT_IA_ATTR *ia_attr = va_arg(arguments, DAT_IA_ATTR *);
	DAT_PROVIDER_ATTR_MASK provider_mask = va_arg(arguments, DAT_PROVIDER_ATTR_MASK);
	DAT_PROVIDER_ATTR *provider_attr = va_arg(arguments, DAT_PROVIDER_ATTR *);
	DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;
	DAT_RETURN result = vb_dat_ia_open(name, 1, &async_evd, ia);

	return result ? result
		      : vb_dat_ia_query(*ia, NULL, ia_mask, ia_attr, provider_mask, provider_attr);
}

static DAT_RETURN operate(DAT_HANDLE handle, DAT_EXTENDED_OP operation, va_list arguments)
{
	VB_LOCKED;

	switch (operation) {
	case DAT_IB_FETCH_AND_ADD_OP:
		return post_atomic(handle, VB_FETCH_ADD, arguments);
	case DAT_IB_CMP_AND_SWAP_OP:
		return post_atomic(handle, VB_COMPARE_SWAP, arguments);
	case DAT_IB_RDMA_WRITE_IMMED_OP:
		return post_write_immediate(handle, arguments);
	case DAT_IB_UD_SEND_OP:
		return post_datagram(handle, arguments);
	case DAT_IB_QUERY_COUNTERS_OP:
	case DAT_IB_PRINT_COUNTERS_OP:
		return read_counters(handle, operation == DAT_IB_PRINT_COUNTERS_OP, arguments);
	case DAT_IB_UD_CM_FREE_OP:
		return vb_peer_free_cm(handle, va_arg(arguments, DAT_CONTEXT));
	case DAT_IB_UD_AH_FREE_OP:
		return vb_peer_free_ah(handle, va_arg(arguments, DAT_IB_ADDR_HANDLE *));
	default:
		return vb_object_of(handle) ? VB_ERROR(DAT_NOT_IMPLEMENTED, DAT_NO_SUBTYPE)
					    : VB_BAD_HANDLE(1);
	}
}

DAT_RETURN vb_dat_handle_extendedop(DAT_HANDLE handle, DAT_EXTENDED_OP operation, va_list arguments)
{
	/* libdat2 passes the provider's name in place of a handle. */
	if (operation == DAT_IB_OPEN_QUERY_OP)
		return open_query(handle, arguments);
	if (operation == DAT_IB_CLOSE_QUERY_OP)
		return vb_dat_ia_close(handle, DAT_CLOSE_ABRUPT_FLAG);
	return operate(handle, operation, arguments);
}
