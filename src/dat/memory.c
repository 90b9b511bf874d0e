/* The calls on protection zones (PDs), LMRs (MRs) and RMRs (memory windows). */
#include "dat/memory.h"

#include "dat/post.h"

enum {
	ALL_PRIVILEGES = DAT_MEM_PRIV_ALL_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC,
	REMOTE_CHANGES = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
};

struct vb_lmr {
	struct vb_object object;
	struct vb_pz *pz;
	struct ibv_mr *mr;
	DAT_LMR_PARAM param;
};

struct vb_rmr {
	struct vb_object object;
	struct vb_pz *pz;
	struct ibv_mw *mw;
	/* As of the last bind that was posted. */
	struct vb_lmr *lmr;
	DAT_LMR_TRIPLET range;
	DAT_MEM_PRIV_FLAGS privileges;
};

static void release_pz(struct vb_object *object)
{
	struct vb_pz *pz = (struct vb_pz *)object;

	if (pz->pd)
		ibv_dealloc_pd(pz->pd);
}

DAT_RETURN vb_dat_pz_create(DAT_IA_HANDLE ia_handle, DAT_PZ_HANDLE *handle)
{
	VB_LOCKED;
	struct vb_ia *ia = vb_find(ia_handle, DAT_HANDLE_TYPE_IA);

	if (!ia)
		return VB_BAD_HANDLE(_IA);
	if (!handle)
		return VB_BAD_ARGUMENT(2);

	struct vb_pz *pz = vb_object_create(ia, DAT_HANDLE_TYPE_PZ, sizeof(*pz), release_pz);

	if (!pz)
		return VB_NO_MEMORY;
	if (!(pz->pd = ibv_alloc_pd(ia->verbs)))
		return vb_object_abandon(&pz->object, vb_failure(errno));
	ia->counters[DCNT_IA_PZ_CREATE]++;
	*handle = pz->object.handle;
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_pz_query(DAT_PZ_HANDLE handle, DAT_PZ_PARAM_MASK mask VB_UNUSED,
			   DAT_PZ_PARAM *param)
{
	VB_LOCKED;
	const struct vb_pz *pz = vb_find(handle, DAT_HANDLE_TYPE_PZ);

	if (!pz)
		return VB_BAD_HANDLE(_PZ);
	if (!param)
		return VB_BAD_ARGUMENT(3);
	param->ia_handle = vb_ia_public_handle(pz->object.ia);
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_pz_free(DAT_PZ_HANDLE handle)
{
	return vb_free_call(handle, DAT_HANDLE_TYPE_PZ, VB_BAD_HANDLE(_PZ),
			    VB_BAD_STATE(PZ_IN_USE));
}

static unsigned remote_access(unsigned privileges)
{
	return (privileges & DAT_MEM_PRIV_REMOTE_READ_FLAG ? IBV_ACCESS_REMOTE_READ : 0) |
	       (privileges & DAT_MEM_PRIV_REMOTE_WRITE_FLAG ? IBV_ACCESS_REMOTE_WRITE : 0) |
	       (privileges & DAT_IB_MEM_PRIV_REMOTE_ATOMIC ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

static bool is_writable(unsigned privileges)
{
	return (privileges & DAT_MEM_PRIV_LOCAL_WRITE_FLAG) ||
	       (remote_access(privileges) & REMOTE_CHANGES);
}

static void release_lmr(struct vb_object *object)
{
	struct vb_lmr *lmr = (struct vb_lmr *)object;

	if (lmr->mr)
		ibv_dereg_mr(lmr->mr);
	vb_drop(lmr->pz);
}

/* Fills in the address and size to register. */
static DAT_RETURN locate_region(const struct vb_ia *ia, DAT_LMR_PARAM *param)
{
	if (param->mem_type == DAT_MEM_TYPE_VIRTUAL) {
		param->registered_address = (uintptr_t)param->region_desc.for_va;
		param->registered_size = param->length;
		if (!param->registered_address)
			return VB_BAD_ARGUMENT(3);
		return param->length ? DAT_SUCCESS : VB_BAD_ARGUMENT(4);
	}
	if (param->mem_type != DAT_MEM_TYPE_LMR)
		return VB_UNSUPPORTED;

	const struct vb_lmr *base =
		vb_find_in(ia, param->region_desc.for_lmr_handle, DAT_HANDLE_TYPE_LMR);

	if (!base)
		return VB_BAD_HANDLE(_LMR);
	param->registered_address = base->param.registered_address;
	param->registered_size = base->param.registered_size;
	return DAT_SUCCESS;
}

static DAT_RETURN register_region(struct vb_pz *pz, DAT_LMR_PARAM *param, DAT_LMR_HANDLE *handle)
{
	struct vb_ia *ia = pz->object.ia;
	struct vb_lmr *lmr = vb_object_create(ia, DAT_HANDLE_TYPE_LMR, sizeof(*lmr), release_lmr);
	unsigned access = remote_access(param->mem_priv) |
			  (is_writable(param->mem_priv) ? IBV_ACCESS_LOCAL_WRITE : 0) |
			  (vb_ia_has_windows(ia) ? IBV_ACCESS_MW_BIND : 0);

	if (!lmr)
		return VB_NO_MEMORY;
	lmr->pz = vb_hold(pz);
	lmr->mr = ibv_reg_mr(pz->pd, (void *)(uintptr_t)param->registered_address,
			     param->registered_size, access);
	if (!lmr->mr)
		return vb_object_abandon(&lmr->object, vb_failure(errno));
	param->lmr_context = lmr->mr->lkey;
	param->rmr_context = lmr->mr->rkey;
	lmr->param = *param;
	ia->counters[DCNT_IA_LMR_CREATE]++;
	*handle = lmr->object.handle;
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_lmr_create(DAT_IA_HANDLE ia_handle, DAT_MEM_TYPE type,
			     DAT_REGION_DESCRIPTION region, DAT_VLEN length,
			     DAT_PZ_HANDLE pz_handle, DAT_MEM_PRIV_FLAGS privileges,
			     DAT_VA_TYPE va_type, DAT_LMR_HANDLE *handle,
			     DAT_LMR_CONTEXT *lmr_context, DAT_RMR_CONTEXT *rmr_context,
			     DAT_VLEN *size, DAT_VADDR *address)
{
	VB_LOCKED;
	struct vb_ia *ia = vb_find(ia_handle, DAT_HANDLE_TYPE_IA);
	struct vb_pz *pz = vb_find_in(ia, pz_handle, DAT_HANDLE_TYPE_PZ);
	DAT_LMR_PARAM param = { .mem_type = type,
				.region_desc = region,
				.length = length,
				.pz_handle = pz_handle,
				.mem_priv = privileges,
				.va_type = va_type };

	if (!ia || !pz)
		return ia ? VB_BAD_HANDLE(_PZ) : VB_BAD_HANDLE(_IA);
	if (privileges & ~ALL_PRIVILEGES)
		return VB_BAD_ARGUMENT(6);
	if (va_type != DAT_VA_TYPE_VA)
		return VB_UNSUPPORTED;
	if (!handle)
		return VB_BAD_ARGUMENT(8);

	DAT_RETURN result = locate_region(ia, &param);

	if (result || (result = register_region(pz, &param, handle)))
		return result;
	if (lmr_context)
		*lmr_context = param.lmr_context;
	if (rmr_context)
		*rmr_context = param.rmr_context;
	if (size)
		*size = param.registered_size;
	if (address)
		*address = param.registered_address;
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_lmr_query(DAT_LMR_HANDLE handle, DAT_LMR_PARAM_MASK mask VB_UNUSED,
			    DAT_LMR_PARAM *param)
{
	VB_LOCKED;
	const struct vb_lmr *lmr = vb_find(handle, DAT_HANDLE_TYPE_LMR);

	if (!lmr)
		return VB_BAD_HANDLE(_LMR);
	if (!param)
		return VB_BAD_ARGUMENT(3);
	*param = lmr->param;
	param->ia_handle = vb_ia_public_handle(lmr->object.ia);
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_lmr_free(DAT_LMR_HANDLE handle)
{
	VB_LOCKED;
	struct vb_lmr *lmr = vb_find(handle, DAT_HANDLE_TYPE_LMR);

	if (!lmr)
		return VB_BAD_HANDLE(_LMR);
	/*
	 * Deregistration fails if a window is still bound here, because its rebinding has failed or
	 * has not completed.
	 */
	if (lmr->object.users || ibv_dereg_mr(lmr->mr))
		return VB_BAD_STATE(LMR_IN_USE);
	lmr->mr = NULL;
	vb_count_free(&lmr->object);
	vb_object_destroy(&lmr->object);
	return DAT_SUCCESS;
}

/* Verbs memory is coherent, so there is nothing to synchronize. */
DAT_RETURN vb_dat_lmr_sync_rdma_read(DAT_IA_HANDLE ia, const DAT_LMR_TRIPLET *segments,
				     DAT_VLEN count)
{
	VB_LOCKED;

	if (!vb_find(ia, DAT_HANDLE_TYPE_IA))
		return VB_BAD_HANDLE(_IA);
	return count && !segments ? VB_BAD_ARGUMENT(2) : DAT_SUCCESS;
}

DAT_RETURN vb_dat_lmr_sync_rdma_write(DAT_IA_HANDLE ia, const DAT_LMR_TRIPLET *segments,
				      DAT_VLEN count)
{
	return vb_dat_lmr_sync_rdma_read(ia, segments, count);
}

static void release_rmr(struct vb_object *object)
{
	struct vb_rmr *rmr = (struct vb_rmr *)object;

	if (rmr->mw)
		ibv_dealloc_mw(rmr->mw);
	vb_drop(rmr->lmr);
	vb_drop(rmr->pz);
}

DAT_RETURN vb_dat_rmr_create(DAT_PZ_HANDLE pz_handle, DAT_RMR_HANDLE *handle)
{
	VB_LOCKED;
	struct vb_pz *pz = vb_find(pz_handle, DAT_HANDLE_TYPE_PZ);

	if (!pz)
		return VB_BAD_HANDLE(_PZ);
	if (!handle)
		return VB_BAD_ARGUMENT(2);

	struct vb_rmr *rmr =
		vb_object_create(pz->object.ia, DAT_HANDLE_TYPE_RMR, sizeof(*rmr), release_rmr);

	if (!rmr)
		return VB_NO_MEMORY;
	rmr->pz = vb_hold(pz);
	if (!(rmr->mw = ibv_alloc_mw(pz->pd, IBV_MW_TYPE_1)))
		return vb_object_abandon(&rmr->object, vb_failure(errno));
	pz->object.ia->counters[DCNT_IA_RMR_CREATE]++;
	*handle = rmr->object.handle;
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_rmr_query(DAT_RMR_HANDLE handle, DAT_RMR_PARAM_MASK mask VB_UNUSED,
			    DAT_RMR_PARAM *param)
{
	VB_LOCKED;
	const struct vb_rmr *rmr = vb_find(handle, DAT_HANDLE_TYPE_RMR);

	if (!rmr)
		return VB_BAD_HANDLE(_RMR);
	if (!param)
		return VB_BAD_ARGUMENT(3);
	*param = (DAT_RMR_PARAM){ .ia_handle = vb_ia_public_handle(rmr->object.ia),
				  .pz_handle = vb_handle_of(rmr->pz),
				  .lmr_triplet = rmr->range,
				  .mem_priv = rmr->privileges,
				  .rmr_context = rmr->mw->rkey,
				  .rmr_scope = DAT_RMR_SCOPE_PZ };
	return DAT_SUCCESS;
}

static DAT_RETURN check_binding(const struct vb_rmr *rmr, const struct vb_lmr *lmr,
				const DAT_LMR_TRIPLET *range, DAT_MEM_PRIV_FLAGS privileges)
{
	if (!lmr)
		return VB_BAD_HANDLE(_LMR);

	DAT_VLEN offset = range->virtual_address - lmr->param.registered_address;

	if (lmr->pz != rmr->pz)
		return VB_ERROR(DAT_PROTECTION_VIOLATION, DAT_NO_SUBTYPE);
	if (offset > lmr->param.registered_size ||
	    range->segment_length > lmr->param.registered_size - offset)
		return VB_BAD_ARGUMENT(3);
	if (privileges & ~ALL_PRIVILEGES)
		return VB_BAD_ARGUMENT(4);
	if ((remote_access(privileges) & REMOTE_CHANGES) && !is_writable(lmr->param.mem_priv))
		return VB_ERROR(DAT_PRIVILEGES_VIOLATION, DAT_PRIVILEGES_RDMA_WRITE);
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_rmr_bind(DAT_RMR_HANDLE handle, DAT_LMR_HANDLE lmr_handle,
			   const DAT_LMR_TRIPLET *range, DAT_MEM_PRIV_FLAGS privileges,
			   DAT_VA_TYPE va_type, DAT_EP_HANDLE ep_handle, DAT_RMR_COOKIE cookie,
			   DAT_COMPLETION_FLAGS flags, DAT_RMR_CONTEXT *context)
{
	VB_LOCKED;
	struct vb_rmr *rmr = vb_find(handle, DAT_HANDLE_TYPE_RMR);
	struct vb_ep *ep = vb_find(ep_handle, DAT_HANDLE_TYPE_EP);
	struct vb_lmr *lmr = NULL;
	struct ibv_mw_bind_info binding = { 0 };
	DAT_RETURN result;

	if (!rmr || !ep)
		return rmr ? VB_BAD_HANDLE(_EP) : VB_BAD_HANDLE(_RMR);
	if (!range)
		return VB_BAD_ARGUMENT(3);
	if (va_type != DAT_VA_TYPE_VA)
		return VB_UNSUPPORTED;
	if (ep->parts.pz != rmr->pz)
		return VB_ERROR(DAT_PROTECTION_VIOLATION, DAT_NO_SUBTYPE);
	/* An empty range unbinds. */
	if (range->segment_length) {
		lmr = vb_find(lmr_handle, DAT_HANDLE_TYPE_LMR);
		if ((result = check_binding(rmr, lmr, range, privileges)))
			return result;
		binding = (struct ibv_mw_bind_info){ lmr->mr, range->virtual_address,
						     range->segment_length,
						     remote_access(privileges) };
	}
	if ((result = vb_post_bind(ep, handle, rmr->mw, &binding, cookie, flags)))
		return result;
	vb_drop(rmr->lmr);
	rmr->lmr = vb_hold(lmr);
	rmr->range = *range;
	rmr->privileges = privileges;
	if (context)
		*context = rmr->mw->rkey;
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_rmr_free(DAT_RMR_HANDLE handle)
{
	return vb_free_call(handle, DAT_HANDLE_TYPE_RMR, VB_BAD_HANDLE(_RMR), DAT_SUCCESS);
}
