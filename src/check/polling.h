/* Both ways of polling. */
#pragma once

#include "check/tracked.h"

void vb_check_install_polling(struct vb_ops *ops);

/* False if there is no memory. */
bool vb_check_wrap_cq(struct vb_tracked *cq, const struct ibv_cq_init_attr_ex *attr);
