#include "check/layer.h"

const struct vb_ops *vb_check_layer(struct vb_context *context VB_UNUSED,
				    const struct vb_ops *below)
{
	return below;
}
