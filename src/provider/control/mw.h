/* Memory windows. Binding is a work request: see transport/window.h. */
#pragma once

#include "provider/context.h"

struct ibv_mw *vb_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type);
int vb_dealloc_mw(struct ibv_mw *mw);
