/* dat_ia_query: what the adapter and the provider can do. */
#include <string.h>

#include "dat/ia.h"
#include "dat/link.h"

static void describe_adapter(struct vb_ia *ia, DAT_IA_ATTR *attr)
{
	const struct ibv_device_attr *device = &ia->device;

	*attr = (DAT_IA_ATTR){
		.hardware_version_major = device->hw_ver,
		.ia_address_ptr = &ia->address.any,
		.max_eps = device->max_qp,
		.max_dto_per_ep = vb_ia_most_dtos(ia),
		.max_rdma_read_per_ep_in = device->max_qp_rd_atom,
		.max_rdma_read_per_ep_out = device->max_qp_init_rd_atom,
		.max_evds = device->max_cq - 1,
		.max_evd_qlen = device->max_cqe,
		.max_iov_segments_per_dto = vb_ia_most_segments(ia),
		.max_lmrs = device->max_mr,
		.max_lmr_block_size = (DAT_SEG_LENGTH)VB_MIN(device->max_mr_size, UINT32_MAX),
		.max_lmr_virtual_address = UINTPTR_MAX,
		.max_pzs = device->max_pd,
		.max_message_size = ia->port_attr.max_msg_sz,
		.max_rdma_size = ia->port_attr.max_msg_sz,
		.max_rmrs = vb_ia_has_windows(ia) ? device->max_mw : 0,
		.max_rmr_target_address = UINTPTR_MAX,
		.max_srqs = device->max_srq,
		.max_ep_per_srq = device->max_qp,
		.max_recv_per_srq = device->max_srq_wr,
		.max_iov_segments_per_rdma_read =
			VB_MIN(device->max_sge_rd, vb_ia_most_segments(ia)),
		.max_iov_segments_per_rdma_write = vb_ia_most_segments(ia),
		.max_rdma_read_in = device->max_res_rd_atom,
		.max_rdma_read_out = device->max_res_rd_atom,
		.max_rdma_read_per_ep_in_guaranteed = DAT_TRUE,
		.max_rdma_read_per_ep_out_guaranteed = DAT_TRUE,
		.extension_supported = DAT_EXTENSION_IB,
		.extension_version = DAT_IB_EXTENSION_VERSION,
	};
	snprintf(attr->adapter_name, sizeof(attr->adapter_name), "%s", ia->name);
	snprintf(attr->vendor_name, sizeof(attr->vendor_name), "0x%06x", device->vendor_id);
}

static void name_attributes(struct vb_ia *ia)
{
	const char *atomics = ia->device.atomic_cap == IBV_ATOMIC_NONE ? "FALSE" : "TRUE";
	const DAT_NAMED_ATTR named[VB_NAMED_ATTRIBUTES] = {
		{ "DAT_IB_DEVICE_NAME", ibv_get_device_name(ia->verbs->device) },
		{ "DAT_IB_TRANSPORT_MTU", ia->mtu_text },
		{ "DAT_EXTENSION_INTERFACE", "TRUE" },
		{ DAT_IB_ATTR_FETCH_AND_ADD, atomics },
		{ DAT_IB_ATTR_CMP_AND_SWAP, atomics },
		{ DAT_IB_ATTR_IMMED_DATA, "TRUE" },
		{ DAT_IB_ATTR_UD, "TRUE" },
		{ DAT_IB_ATTR_COUNTERS, "TRUE" },
	};

	snprintf(ia->mtu_text, sizeof(ia->mtu_text), "%hu", (unsigned short)vb_ia_mtu(ia));
	memcpy(ia->named, named, sizeof(named));
}

#define WITH_EVERY_STREAM                                                  \
	{                                                                  \
		DAT_TRUE, DAT_TRUE, DAT_TRUE, DAT_TRUE, DAT_TRUE, DAT_TRUE \
	}

static void describe_provider(struct vb_ia *ia, DAT_PROVIDER_ATTR *attr)
{
	const DAT_PROVIDER_ATTR described = {
		.provider_name = "verbena",
		/* libdat2 looks the registry's entry up by this version when an IA closes. */
		.provider_version_major = DAT_VERSION_MAJOR,
		.provider_version_minor = DAT_VERSION_MINOR,
		.dapl_version_major = DAT_VERSION_MAJOR,
		.dapl_version_minor = DAT_VERSION_MINOR,
		.lmr_mem_types_supported = DAT_MEM_TYPE_VIRTUAL | DAT_MEM_TYPE_LMR,
		.iov_ownership_on_return = DAT_IOV_CONSUMER,
		.dat_qos_supported = DAT_QOS_BEST_EFFORT,
		.completion_flags_supported = DAT_COMPLETION_SUPPRESS_FLAG |
					      DAT_COMPLETION_SOLICITED_WAIT_FLAG |
					      DAT_COMPLETION_BARRIER_FENCE_FLAG,
		/* And by this, which the stock headers make false in every consumer. */
		.is_thread_safe = DAT_FALSE,
		.max_private_data_size = VB_REQUEST_FIELD - VB_TRAILER,
		.ep_creator = DAT_PSP_CREATES_EP_NEVER,
		.pz_support = DAT_PZ_UNIQUE,
		.optimal_buffer_alignment = DAT_OPTIMAL_ALIGNMENT,
		.evd_stream_merging_supported = { WITH_EVERY_STREAM, WITH_EVERY_STREAM,
						  WITH_EVERY_STREAM, WITH_EVERY_STREAM,
						  WITH_EVERY_STREAM, WITH_EVERY_STREAM },
		.srq_supported = ia->device.max_srq > 0,
		.srq_watermarks_supported = 1, /* the low one */
		.srq_ep_pz_difference_supported = DAT_TRUE,
		.rmr_scope_supported = DAT_RMR_SCOPE_PZ,
		.num_provider_specific_attr = VB_NAMED_ATTRIBUTES,
		.provider_specific_attr = ia->named,
	};

	name_attributes(ia);
	memcpy(attr, &described, sizeof(described));
}

DAT_RETURN vb_dat_ia_query(DAT_IA_HANDLE handle, DAT_EVD_HANDLE *async_evd,
			   DAT_IA_ATTR_MASK ia_mask, DAT_IA_ATTR *ia_attr,
			   DAT_PROVIDER_ATTR_MASK provider_mask, DAT_PROVIDER_ATTR *provider_attr)
{
	VB_LOCKED;
	struct vb_ia *ia = vb_find(handle, DAT_HANDLE_TYPE_IA);

	if (!ia)
		return VB_BAD_HANDLE(_IA);
	if (async_evd)
		*async_evd = vb_handle_of(ia->async_evd);
	if (ia_mask && ia_attr)
		describe_adapter(ia, ia_attr);
	if (provider_mask && provider_attr)
		describe_provider(ia, provider_attr);
	return DAT_SUCCESS;
}
