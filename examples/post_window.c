/* The ibv_wr_*() API lends part of a buffer through a memory window, and takes it back. */
#include "common.h"

#include <string.h>

enum {
	WINDOW_START = 8,
	WINDOW_LENGTH = 8
};

static char buffer[] = "........................";

static uint32_t lend(struct ibv_qp_ex *owner, struct ibv_mw *window, struct ibv_mr *mr)
{
	uint32_t rkey = ibv_inc_rkey(window->rkey);
	struct ibv_mw_bind_info range = {
		.mr = mr,
		.addr = (uintptr_t)buffer + WINDOW_START,
		.length = WINDOW_LENGTH,
		.mw_access_flags = IBV_ACCESS_REMOTE_WRITE,
	};

	ibv_wr_start(owner);
	owner->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_bind_mw(owner, window, rkey, &range);
	check(ibv_wr_complete(owner), "ibv_wr_complete");
	require_success(next_completion(owner->qp_base.send_cq).status);
	return rkey;
}

static void take_back(struct ibv_qp_ex *owner, uint32_t rkey)
{
	ibv_wr_start(owner);
	owner->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_local_inv(owner, rkey);
	check(ibv_wr_complete(owner), "ibv_wr_complete");
	require_success(next_completion(owner->qp_base.send_cq).status);
}

/* Two writes in one batch. Nothing starts before ibv_wr_complete(). */
static void write_halves(struct ibv_qp_ex *guest, uint32_t rkey, char *first, char *second)
{
	uintptr_t address = (uintptr_t)buffer + WINDOW_START;

	ibv_wr_start(guest);
	guest->wr_flags = 0;
	ibv_wr_rdma_write(guest, rkey, address);
	ibv_wr_set_inline_data(guest, first, strlen(first));
	guest->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_write(guest, rkey, address + strlen(first));
	ibv_wr_set_inline_data(guest, second, strlen(second));
	check(ibv_wr_complete(guest), "ibv_wr_complete");

	enum ibv_wc_status status = next_completion(guest->qp_base.send_cq).status;
	printf("%s  %s\n", buffer, ibv_wc_status_str(status));
}

int main(void)
{
	struct ibv_context *context = open_first_device();
	struct ibv_pd *pd = alloc_pd(context);
	struct ibv_qp *owner = create_qp(pd, IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV);
	struct ibv_qp *guest = create_qp(pd, IBV_QP_EX_WITH_RDMA_WRITE);
	/* The MR allows no remote access: the window is the only way in. */
	struct ibv_mr *mr = register_memory(pd, buffer, sizeof(buffer),
					    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	struct ibv_mw *window = ibv_alloc_mw(pd, IBV_MW_TYPE_2);

	require(window, "ibv_alloc_mw");
	connect_pair(owner, guest);

	uint32_t rkey = lend(ibv_qp_to_qp_ex(owner), window, mr);
	write_halves(ibv_qp_to_qp_ex(guest), rkey, "open", "door");
	take_back(ibv_qp_to_qp_ex(owner), rkey);
	write_halves(ibv_qp_to_qp_ex(guest), rkey, "too ", "late");

	check(ibv_dealloc_mw(window), "ibv_dealloc_mw");
	check(ibv_dereg_mr(mr), "ibv_dereg_mr");
	destroy_qp(owner);
	destroy_qp(guest);
	check(ibv_dealloc_pd(pd), "ibv_dealloc_pd");
	require(!ibv_close_device(context), "ibv_close_device");
	return 0;
}
