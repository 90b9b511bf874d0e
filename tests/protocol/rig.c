#include "protocol/rig.h"

#include "base/clock.h"
#include "link/management.h"
#include "provider/data/wqe.h"

void choose_wire(void)
{
	REQUIRE(!setenv("VERBENA_LINK", "wire", 1));
}

struct vb_route own_route(struct ibv_context *context)
{
	union ibv_gid gid = local_gid(context);
	struct vb_route route = { 0 };

	memcpy(route.source, gid.raw, sizeof(gid));
	memcpy(route.destination, gid.raw, sizeof(gid));
	return route;
}

struct vb_qp_record *record_of(const struct endpoint *endpoint)
{
	return vb_soft_qp(endpoint->qp)->requester.qp;
}

bool queue_request(struct endpoint *endpoint, struct request request)
{
	const struct ibv_send_wr *wr = &request.wr;
	struct vb_soft_qp *qp = vb_soft_qp(endpoint->qp);
	struct vb_sq_record *sq = &qp->requester.qp->sq;
	uint32_t position = vb_sq_posted(sq);
	struct vb_send_wqe *wqe;

	if (vb_wqe_begin(qp, position, wr->opcode, wr->wr_id, wr->send_flags, &wqe))
		return false;
	wqe->immediate = wr->imm_data;
	if (is_atomic(wr->opcode))
		vb_wqe_set_remote(wqe, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
				  wr->wr.atomic.compare_add, wr->wr.atomic.swap);
	else
		vb_wqe_set_remote(wqe, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, 0, 0);
	REQUIRE(!vb_wqe_set_sges(qp, wqe, &request.sge, 1));
	vb_sq_publish(sq, position + 1);
	return true;
}

uint64_t run_requester(struct endpoint *endpoint, struct vb_outbox *outbox, uint64_t now)
{
	struct vb_requester *requester = &vb_soft_qp(endpoint->qp)->requester;

	vb_biased_lock(&requester->lock);

	uint64_t due = vb_roce_run(requester, vb_guard_get(), outbox, now) ? requester->retry_at
									   : VB_NEVER;

	vb_biased_unlock(&requester->lock);
	vb_outbox_flush(outbox);
	return due;
}

bool receive_packet(struct vb_outbox *outbox, const struct vb_route *route, const uint8_t *bytes,
		    size_t size)
{
	struct vb_arrival arrival = { .guard = vb_guard_get(),
				      .outbox = outbox,
				      .route = *route,
				      .source_port = VB_ROCE_PORT,
				      .manage = vb_management_arrive };

	return vb_roce_receive(&arrival, bytes, size);
}
