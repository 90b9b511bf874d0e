/* The dat_srq_* calls, apart from posting. */
#include "dat/srq.h"

#include "dat/post.h"

static void release_srq(struct vb_object *object)
{
	struct vb_srq *srq = (struct vb_srq *)object;

	if (srq->srq)
		ibv_destroy_srq(srq->srq);
	vb_receives_free(&srq->receives);
	vb_drop(srq->pz);
}

static DAT_RETURN set_low_watermark(struct vb_srq *srq, DAT_COUNT watermark)
{
	struct ibv_srq_attr attr = { .srq_limit = (uint32_t)watermark };

	if (watermark < 0 || watermark > srq->attr.max_recv_dtos)
		return VB_BAD_ARGUMENT(2);

	int err = ibv_modify_srq(srq->srq, &attr, IBV_SRQ_LIMIT);

	if (err)
		return vb_failure(err);
	srq->attr.low_watermark = watermark;
	return DAT_SUCCESS;
}

static bool is_possible(const struct vb_ia *ia, const DAT_SRQ_ATTR *attr)
{
	return attr && attr->max_recv_dtos > 0 && attr->max_recv_dtos <= ia->device.max_srq_wr &&
	       attr->max_recv_iov >= 0 &&
	       attr->max_recv_iov <= VB_MIN(ia->device.max_srq_sge, VB_MOST_SEGMENTS);
}

DAT_RETURN vb_dat_srq_create(DAT_IA_HANDLE ia_handle, DAT_PZ_HANDLE pz_handle, DAT_SRQ_ATTR *attr,
			     DAT_SRQ_HANDLE *handle)
{
	VB_LOCKED;
	struct vb_ia *ia = vb_find(ia_handle, DAT_HANDLE_TYPE_IA);
	struct vb_pz *pz = vb_find_in(ia, pz_handle, DAT_HANDLE_TYPE_PZ);

	if (!ia || !pz)
		return ia ? VB_BAD_HANDLE(_PZ) : VB_BAD_HANDLE(_IA);
	if (!is_possible(ia, attr))
		return VB_BAD_ARGUMENT(3);
	if (!handle)
		return VB_BAD_ARGUMENT(4);

	struct vb_srq *srq = vb_object_create(ia, DAT_HANDLE_TYPE_SRQ, sizeof(*srq), release_srq);
	struct ibv_srq_init_attr wanted = {
		.srq_context = srq,
		.attr = { .max_wr = attr->max_recv_dtos, .max_sge = VB_MAX(attr->max_recv_iov, 1) },
	};

	if (!srq)
		return VB_NO_MEMORY;
	srq->pz = vb_hold(pz);
	srq->attr = *attr;
	if (!(srq->srq = ibv_create_srq(pz->pd, &wanted)))
		return vb_object_abandon(&srq->object, vb_failure(errno));
	srq->capacity = (DAT_COUNT)wanted.attr.max_wr;

	DAT_RETURN result = attr->low_watermark ? set_low_watermark(srq, attr->low_watermark) : 0;

	if (result)
		return vb_object_abandon(&srq->object, result);
	ia->counters[DCNT_IA_SRQ_CREATE]++;
	*handle = srq->object.handle;
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_srq_free(DAT_SRQ_HANDLE handle)
{
	return vb_free_call(handle, DAT_HANDLE_TYPE_SRQ, VB_BAD_HANDLE(_SRQ),
			    VB_BAD_STATE(SRQ_IN_USE));
}

DAT_RETURN vb_dat_srq_query(DAT_SRQ_HANDLE handle, DAT_SRQ_PARAM_MASK mask VB_UNUSED,
			    DAT_SRQ_PARAM *param)
{
	VB_LOCKED;
	const struct vb_srq *srq = vb_find(handle, DAT_HANDLE_TYPE_SRQ);

	if (!srq)
		return VB_BAD_HANDLE(_SRQ);
	if (!param)
		return VB_BAD_ARGUMENT(3);
	*param = (DAT_SRQ_PARAM){ .ia_handle = vb_ia_public_handle(srq->object.ia),
				  .srq_state = DAT_SRQ_STATE_OPERATIONAL,
				  .pz_handle = vb_handle_of(srq->pz),
				  .max_recv_dtos = srq->attr.max_recv_dtos,
				  .max_recv_iov = srq->attr.max_recv_iov,
				  .low_watermark = srq->attr.low_watermark,
				  .available_dto_count = DAT_VALUE_UNKNOWN,
				  .outstanding_dto_count = srq->receives.posted };
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_srq_resize(DAT_SRQ_HANDLE handle, DAT_COUNT size)
{
	VB_LOCKED;
	struct vb_srq *srq = vb_find(handle, DAT_HANDLE_TYPE_SRQ);
	struct ibv_srq_attr attr = { .max_wr = (uint32_t)size };

	if (!srq)
		return VB_BAD_HANDLE(_SRQ);
	if (size < 1 || size > srq->object.ia->device.max_srq_wr)
		return VB_BAD_ARGUMENT(2);
	if (size < srq->receives.posted || size < srq->attr.low_watermark)
		return VB_BAD_STATE(SRQ_IN_USE);
	if (size > srq->capacity) {
		if (ibv_modify_srq(srq->srq, &attr, IBV_SRQ_MAX_WR))
			return VB_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_SRQ);
		srq->capacity = size;
	}
	srq->attr.max_recv_dtos = size;
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_srq_set_lw(DAT_SRQ_HANDLE handle, DAT_COUNT watermark)
{
	VB_LOCKED;
	struct vb_srq *srq = vb_find(handle, DAT_HANDLE_TYPE_SRQ);

	return srq ? set_low_watermark(srq, watermark) : VB_BAD_HANDLE(_SRQ);
}
