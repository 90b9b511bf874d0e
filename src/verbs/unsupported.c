/* Exported verbs that no device here supports. */
#include "verbs/refusals.h"

/* Enhanced connection establishment. */
VB_REFUSED(ibv_query_ece);
VB_REFUSED(ibv_set_ece);

/* Exporting a dma-buf, and DMA handles. */
VB_REFUSED_WITH_MINUS_ONE(ibv_dm_export_dmabuf_fd);
VB_REFUSED_WITH_NULL(ibv_alloc_dmah);
VB_REFUSED(ibv_dealloc_dmah);

/* Completion counters. */
VB_REFUSED(_ibv_query_comp_cntr_caps);
VB_REFUSED_WITH_NULL(ibv_create_comp_cntr);
VB_REFUSED(ibv_destroy_comp_cntr);
VB_REFUSED(ibv_inc_comp_cntr);
VB_REFUSED(ibv_inc_err_comp_cntr);
VB_REFUSED(ibv_qp_attach_comp_cntr);
VB_REFUSED(ibv_read_comp_cntr);
VB_REFUSED(ibv_read_err_comp_cntr);
VB_REFUSED(ibv_set_comp_cntr);
VB_REFUSED(ibv_set_err_comp_cntr);

/* Conversions from the kernel's structures, for a librdmacm that talks to the kernel. */
VB_IGNORED(ibv_copy_ah_attr_from_kern);
VB_IGNORED(ibv_copy_path_rec_from_kern);
VB_IGNORED(ibv_copy_path_rec_to_kern);
VB_IGNORED(ibv_copy_qp_attr_from_kern);
