#include "fault/layer.h"

const struct vb_ops *vb_fault_layer(struct vb_context *context VB_UNUSED,
				    const struct vb_ops *below)
{
	return below;
}

int vb_fault_call(enum vb_call call VB_UNUSED, struct ibv_context *context_or_null VB_UNUSED)
{
	return 0;
}
