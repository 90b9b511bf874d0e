/* Fills the undefined fields of a completion. The man page of ibv_poll_cq says which they are. */
#include "hostile/junk.h"

#include "base/random.h"

unsigned vb_wc_undefined_fields(const struct ibv_wc *wc, bool may_be_datagram)
{
	if (wc->status != IBV_WC_SUCCESS)
		return wc->status >= IBV_WC_TM_ERR ? 0
						   : VB_WC_OPCODE | VB_WC_FLAGS | VB_WC_BYTE_LEN |
							     VB_WC_IMM_DATA | VB_WC_SOURCE;
	switch (wc->opcode) {
	case IBV_WC_SEND:
	case IBV_WC_RDMA_WRITE:
	case IBV_WC_BIND_MW:
	case IBV_WC_LOCAL_INV:
		return VB_WC_BYTE_LEN | VB_WC_IMM_DATA | VB_WC_SOURCE;
	case IBV_WC_RDMA_READ:
	case IBV_WC_COMP_SWAP:
	case IBV_WC_FETCH_ADD:
		return VB_WC_IMM_DATA | VB_WC_SOURCE;
	case IBV_WC_RECV:
	case IBV_WC_RECV_RDMA_WITH_IMM:
		return (wc->wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV) ? 0 : VB_WC_IMM_DATA) |
		       (may_be_datagram ? 0 : VB_WC_SOURCE);
	default:
		return 0;
	}
}

/* The worst opcode is a likely one of the other queue. */
static enum ibv_wc_opcode junk_opcode(enum ibv_wc_opcode actual, uint64_t draw)
{
	if (draw % 8 == 0)
		return (enum ibv_wc_opcode)((draw >> 3 & 0x7f) | (~actual & IBV_WC_RECV));
	return actual & IBV_WC_RECV ? IBV_WC_SEND : IBV_WC_RECV;
}

void vb_wc_fill_with_junk(struct ibv_wc *wc, unsigned fields, uint64_t draw)
{
	uint64_t more = vb_mix(draw);

	if (fields & VB_WC_OPCODE)
		wc->opcode = junk_opcode(wc->opcode, draw);
	if (fields & VB_WC_FLAGS)
		wc->wc_flags = (uint8_t)(draw >> 16);
	if (fields & VB_WC_BYTE_LEN)
		wc->byte_len = (uint32_t)(draw >> 32);
	if (fields & VB_WC_IMM_DATA)
		wc->imm_data = (uint32_t)more;
	if (fields & VB_WC_SOURCE) {
		wc->src_qp = (uint32_t)(more >> 40);
		wc->pkey_index = (uint16_t)(more >> 8);
		wc->slid = (uint16_t)(more >> 24);
		wc->sl = (more >> 4) & 0xf;
		wc->dlid_path_bits = (draw >> 24) & 0x7f;
	}
}
