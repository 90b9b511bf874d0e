/* What a request does to both ends, by the InfiniBand specification. */
#include "model/model.h"

struct result {
	enum ibv_wc_status status;
	bool fails_peer;
	bool may_be_any_error;
};

bool is_answered(const struct object *qp)
{
	return qp->connection && qp->peer->connection == qp->connection &&
	       qp->peer->state != IBV_QPS_ERR;
}

static void complete_request(struct object *qp, struct result result)
{
	static const enum ibv_wc_opcode opcodes[] = {
		[IBV_WR_SEND] = IBV_WC_SEND,
		[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
		[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
		[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
		[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
		[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
	};

	qp->has_request = false;
	expect((struct expectation){ qp, .may_be_any_error = result.may_be_any_error,
				     .wc = { .wr_id = qp->request.wr.wr_id,
					     .status = result.status,
					     .opcode = opcodes[qp->request.wr.opcode] } });
}

static void complete_receive(struct object *qp, struct ibv_wc wc, bool may_be_any_error)
{
	struct object *queue = qp->srq ? qp->srq : qp;

	wc.wr_id = queue->receives[0].wr_id;
	memmove(queue->receives, queue->receives + 1,
		--queue->receive_count * sizeof(queue->receives[0]));
	expect((struct expectation){ qp, true, may_be_any_error, wc });
}

/* An SRQ's receives stay where they are. */
void predict_failure(struct object *qp)
{
	qp->state = IBV_QPS_ERR;
	if (qp->has_request)
		complete_request(qp, (struct result){ .status = IBV_WC_WR_FLUSH_ERR });
	while (qp->receive_count)
		complete_receive(qp, (struct ibv_wc){ .status = IBV_WC_WR_FLUSH_ERR }, false);
}

/* The model's bytes for a range, or NULL if no MR of the PD opens it. An empty one needs no key. */
static uint8_t *open_range(const struct object *pd, struct ibv_sge range, unsigned access)
{
	struct side *side = pd->side;

	if (!range.length)
		return side->expected_memory;
	for (const struct object *mr = side->objects[MR]; mr < side->objects[MR] + SLOTS; mr++) {
		if (mr->real && mr->key == range.lkey && mr->pd == pd &&
		    (mr->access & access) == access && range.addr >= mr->start &&
		    range.addr + range.length <= mr->start + mr->length)
			return side->expected_memory + (range.addr - (uintptr_t)side->memory);
	}
	return NULL;
}

static struct ibv_wc arrival_of(const struct request *request)
{
	enum ibv_wr_opcode opcode = request->wr.opcode;

	return (struct ibv_wc){ .opcode = is_send(opcode) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
				.byte_len = request->sge.length,
				.imm_data = request->wr.imm_data,
				.wc_flags = opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM };
}

static struct result deliver(struct object *peer, const struct request *request,
			     const uint8_t *bytes)
{
	const struct object *queue = peer->srq ? peer->srq : peer;
	struct ibv_sge used = queue->receives[0].sge;
	struct ibv_wc arrival = arrival_of(request);
	bool is_short = used.length < arrival.byte_len;

	if (!queue->receive_count)
		return (struct result){ .status = IBV_WC_RNR_RETRY_EXC_ERR };
	if (!is_short)
		used.length = arrival.byte_len;

	uint8_t *buffer = open_range(queue->pd, used, IBV_ACCESS_LOCAL_WRITE);

	if (buffer && !is_short) {
		memcpy(buffer, bytes, used.length);
		complete_receive(peer, arrival, false);
		return (struct result){ .status = IBV_WC_SUCCESS };
	}
	/* The first packets may land before either fault shows. */
	used.length = 1;
	if (open_range(queue->pd, used, IBV_ACCESS_LOCAL_WRITE))
		allow_any_bytes(peer->side, used.addr, queue->receives[0].sge.length);
	arrival.status = is_short ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR;
	complete_receive(peer, arrival, is_short && !buffer);
	return (struct result){ is_short ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR, true,
				is_short && !buffer };
}

static void apply_atomic(const struct ibv_send_wr *wr, uint8_t *local, uint8_t *remote)
{
	uint64_t word;

	memcpy(&word, remote, sizeof(word));
	memcpy(local, &word, sizeof(word));
	if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		word += wr->wr.atomic.compare_add;
	else if (word == wr->wr.atomic.compare_add)
		word = wr->wr.atomic.swap;
	memcpy(remote, &word, sizeof(word));
}

static struct result access_memory(struct object *peer, const struct request *request,
				   uint8_t *local)
{
	const struct ibv_send_wr *wr = &request->wr;
	bool atomic = is_atomic(wr->opcode), reads = wr->opcode == IBV_WR_RDMA_READ;
	unsigned right = atomic	 ? IBV_ACCESS_REMOTE_ATOMIC
			 : reads ? IBV_ACCESS_REMOTE_READ
				 : IBV_ACCESS_REMOTE_WRITE;
	struct ibv_sge range = { atomic ? wr->wr.atomic.remote_addr : wr->wr.rdma.remote_addr,
				 request->sge.length,
				 atomic ? wr->wr.atomic.rkey : wr->wr.rdma.rkey };
	uint8_t *remote = open_range(peer->pd, range, right);

	if (!(peer->access & right) || (atomic && range.addr % sizeof(uint64_t)))
		return (struct result){ .status = IBV_WC_REM_INV_REQ_ERR, .fails_peer = true };
	if (!remote)
		return (struct result){ .status = IBV_WC_REM_ACCESS_ERR, .fails_peer = true };
	if (consumes_receive(wr->opcode) && !(peer->srq ? peer->srq : peer)->receive_count) {
		/* Only its last packet needs the receive. */
		allow_any_bytes(peer->side, range.addr, range.length);
		return (struct result){ .status = IBV_WC_RNR_RETRY_EXC_ERR };
	}
	if (atomic)
		apply_atomic(wr, local, remote);
	else
		memcpy(reads ? local : remote, reads ? remote : local, range.length);
	if (consumes_receive(wr->opcode))
		complete_receive(peer, arrival_of(request), false);
	return (struct result){ .status = IBV_WC_SUCCESS };
}

static struct result execute(struct object *qp)
{
	const struct request *request = &qp->request;
	bool fetches = is_atomic(request->wr.opcode) || request->wr.opcode == IBV_WR_RDMA_READ;
	uint8_t *local = open_range(qp->pd, request->sge, fetches ? IBV_ACCESS_LOCAL_WRITE : 0);
	static uint8_t discarded[MEMORY_SIZE];

	if (!local && !fetches)
		return (struct result){ .status = IBV_WC_LOC_PROT_ERR };
	if (!is_answered(qp))
		return (struct result){ .status = IBV_WC_RETRY_EXC_ERR };
	if (is_send(request->wr.opcode))
		return deliver(qp->peer, request, local);

	struct result result = access_memory(qp->peer, request, local ? local : discarded);

	/* The lkey of a READ or an atomic is checked when the answer comes. */
	if (!local && !result.status)
		result.status = IBV_WC_LOC_PROT_ERR;
	return result;
}

void predict_request(struct object *qp)
{
	struct result result = execute(qp);

	complete_request(qp, result);
	if (result.status)
		predict_failure(qp);
	if (result.fails_peer)
		predict_failure(qp->peer);
}
