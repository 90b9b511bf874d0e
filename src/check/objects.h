/* The verbs that create, change and destroy objects. */
#pragma once

#include "base/provider.h"

void vb_check_install_objects(struct vb_ops *ops);
