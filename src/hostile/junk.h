/* Which fields of a completion are undefined, and the junk that goes in them. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

enum vb_wc_fields {
	VB_WC_OPCODE = 1,
	VB_WC_FLAGS = 2,
	VB_WC_BYTE_LEN = 4,
	VB_WC_IMM_DATA = 8,
	VB_WC_SOURCE = 16, /* src_qp, pkey_index, slid, sl and dlid_path_bits */
};

/* From the status, the opcode and the flags. The source is defined only for a datagram. */
unsigned vb_wc_undefined_fields(const struct ibv_wc *wc, bool may_be_datagram);

void vb_wc_fill_with_junk(struct ibv_wc *wc, unsigned fields, uint64_t draw);
