/* Using the objects of a context that another process opened. Importing a device is in device.c. */
#include "verbs/verbs.h"

VB_EXPORT struct ibv_pd *ibv_import_pd(struct ibv_context *context, uint32_t pd_handle)
{
	VB_NO_CANCELLATION;

	return vb_finish_pd(vb_ops(context)->import_pd(context, pd_handle), context);
}

VB_EXPORT void ibv_unimport_pd(struct ibv_pd *pd)
{
	VB_NO_CANCELLATION;

	vb_ops(pd->context)->unimport_pd(pd);
}

/* The exporter's address would mean nothing here. */
VB_EXPORT struct ibv_mr *ibv_import_mr(struct ibv_pd *pd, uint32_t mr_handle)
{
	VB_NO_CANCELLATION;
	struct ibv_mr *mr = vb_ops(pd->context)->import_mr(pd, mr_handle);

	return mr ? vb_finish_mr(mr, pd, NULL, mr->length) : NULL;
}

VB_EXPORT void ibv_unimport_mr(struct ibv_mr *mr)
{
	VB_NO_CANCELLATION;

	vb_ops(mr->context)->unimport_mr(mr);
}

VB_EXPORT struct ibv_dm *ibv_import_dm(struct ibv_context *context, uint32_t dm_handle)
{
	VB_NO_CANCELLATION;

	return vb_finish_dm(vb_ops(context)->import_dm(context, dm_handle), context);
}

VB_EXPORT void ibv_unimport_dm(struct ibv_dm *dm)
{
	VB_NO_CANCELLATION;

	vb_ops(dm->context)->unimport_dm(dm);
}
