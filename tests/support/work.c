#include "support/work.h"

#include "support/runner.h"

#include <arpa/inet.h>
#include <string.h>

bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

bool is_send(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM ||
	       opcode == IBV_WR_SEND_WITH_INV;
}

bool consumes_receive(enum ibv_wr_opcode opcode)
{
	return is_send(opcode) || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

struct ibv_sge buffer_sge(const struct endpoint *endpoint, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ .addr = (uintptr_t)endpoint->buffer + offset,
				 .length = length,
				 .lkey = endpoint->mr->lkey };
}

void set_target(struct request *request, uint64_t address, uint32_t rkey)
{
	if (is_atomic(request->wr.opcode)) {
		request->wr.wr.atomic.remote_addr = address;
		request->wr.wr.atomic.rkey = rkey;
	} else {
		request->wr.wr.rdma.remote_addr = address;
		request->wr.wr.rdma.rkey = rkey;
	}
}

struct request make_request(struct endpoint *endpoint, enum ibv_wr_opcode opcode, uint32_t length)
{
	struct request request = {
		.wr = { .wr_id = ++endpoint->last_wr_id,
			.num_sge = length ? 1 : 0,
			.opcode = opcode,
			.send_flags = IBV_SEND_SIGNALED,
			.imm_data = htonl(IMMEDIATE) },
		.sge = buffer_sge(endpoint, 0, length),
	};

	if (endpoint->qp->qp_type == IBV_QPT_UD) {
		request.wr.wr.ud.ah = endpoint->ah;
		request.wr.wr.ud.remote_qpn = endpoint->remote.qpn;
		request.wr.wr.ud.remote_qkey = QKEY;
		return request;
	}
	set_target(&request, endpoint->remote.buffer, endpoint->remote.rkey);
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		request.wr.wr.atomic.compare_add = 1;
	if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
		request.wr.wr.atomic.swap = 1;
	return request;
}

int try_post(struct endpoint *endpoint, struct request request)
{
	struct ibv_send_wr *bad = NULL;

	if (!request.wr.sg_list)
		request.wr.sg_list = &request.sge;

	int error = ibv_post_send(endpoint->qp, &request.wr, &bad);

	REQUIRE(!error || bad == &request.wr);
	return error;
}

uint64_t post(struct endpoint *endpoint, struct request request)
{
	int error = try_post(endpoint, request);

	if (error)
		FAIL("cannot post opcode %d: %s", request.wr.opcode, strerror(error));
	return request.wr.wr_id;
}

uint64_t post_op(struct endpoint *endpoint, enum ibv_wr_opcode opcode, uint32_t length)
{
	return post(endpoint, make_request(endpoint, opcode, length));
}

int try_post_receive(struct endpoint *endpoint, uint64_t wr_id, struct ibv_sge *sges, int count)
{
	struct ibv_recv_wr wr = { .wr_id = wr_id, .sg_list = sges, .num_sge = count };
	struct ibv_recv_wr *bad = NULL;
	int error = endpoint->srq ? ibv_post_srq_recv(endpoint->srq, &wr, &bad)
				  : ibv_post_recv(endpoint->qp, &wr, &bad);

	REQUIRE(!error || bad == &wr);
	return error;
}

uint64_t post_receive_into(struct endpoint *endpoint, struct ibv_sge sge)
{
	uint64_t wr_id = ++endpoint->last_wr_id;
	int error = try_post_receive(endpoint, wr_id, &sge, sge.length ? 1 : 0);

	if (error)
		FAIL("cannot post a receive: %s", strerror(error));
	return wr_id;
}

uint64_t post_receive(struct endpoint *endpoint, uint32_t length)
{
	return post_receive_into(endpoint,
				 buffer_sge(endpoint, 0, payload_offset(endpoint) + length));
}
