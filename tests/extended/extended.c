#include "extended/extended.h"

struct ibv_device_attr_ex extended_limits(struct ibv_context *context)
{
	struct ibv_device_attr_ex limits;

	REQUIRE(ibv_query_device_ex(context, NULL, &limits) == 0);
	return limits;
}

struct ibv_qp *create_qp_with_ops(struct ibv_pd *pd, struct ibv_qp_init_attr *init, uint64_t ops)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_context = init->qp_context,
		.send_cq = init->send_cq,
		.recv_cq = init->recv_cq,
		.srq = init->srq,
		.cap = init->cap,
		.qp_type = init->qp_type,
		.sq_sig_all = init->sq_sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = ops,
	};
	struct ibv_qp *qp = ibv_create_qp_ex(pd->context, &attr);

	init->cap = attr.cap;
	return qp;
}

struct ibv_qp *create_extended_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	if (init->qp_type == IBV_QPT_UD)
		return create_qp_with_ops(pd, init, SEND_OPS);
	return create_qp_with_ops(pd, init, init->qp_type == IBV_QPT_UC ? UC_OPS : RC_OPS);
}

struct endpoint *partner_of(struct endpoint *endpoint)
{
	struct endpoint *partner = ENDPOINT(.type = endpoint->qp->qp_type);

	connect_pair(endpoint, partner);
	return partner;
}

void connect_again(struct endpoint *a, struct endpoint *b)
{
	move_to(a, IBV_QPS_RESET);
	move_to(b, IBV_QPS_RESET);
	connect_pair(a, b);
}

struct ibv_qp_ex *start_batch(struct endpoint *endpoint)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(endpoint->qp);

	REQUIRE(qp);
	ibv_wr_start(qp);
	qp->wr_id = ++endpoint->last_wr_id;
	qp->wr_flags = IBV_SEND_SIGNALED;
	return qp;
}

enum ibv_wc_status outcome_of(struct endpoint *endpoint, struct request request)
{
	uint64_t wr_id = post(endpoint, request);
	struct ibv_wc wc = next_completion(endpoint->send_cq);

	REQUIRE(wc.wr_id == wr_id);
	return wc.status;
}

enum ibv_wc_status access_remote(struct endpoint *endpoint, enum ibv_wr_opcode opcode,
				 uint64_t address, uint32_t rkey, uint32_t length)
{
	struct request request = make_request(endpoint, opcode, length);

	set_target(&request, address, rkey);
	return outcome_of(endpoint, request);
}

enum ibv_wc_status access_local(struct endpoint *endpoint, enum ibv_wr_opcode opcode,
				struct ibv_sge sge)
{
	struct request request = make_request(endpoint, opcode, sge.length);

	request.sge = sge;
	return outcome_of(endpoint, request);
}

struct ibv_sge sge_at(const void *memory, uint32_t length, uint32_t lkey)
{
	return (struct ibv_sge){ .addr = (uintptr_t)memory, .length = length, .lkey = lkey };
}

static int dispose_window(void *window)
{
	return ibv_dealloc_mw(window);
}

struct ibv_mw *make_window(struct ibv_pd *pd, enum ibv_mw_type type)
{
	return defer(dispose_window, ibv_alloc_mw(pd, type));
}

static int dispose_dm(void *dm)
{
	return ibv_free_dm(dm);
}

struct ibv_dm *make_dm(struct ibv_context *context, size_t length)
{
	struct ibv_alloc_dm_attr attr = { .length = length, .log_align_req = 3 };

	return defer(dispose_dm, ibv_alloc_dm(context, &attr));
}

struct ibv_mr *make_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	return own_mr(ibv_reg_dm_mr(pd, dm, offset, length, FULL_ACCESS | IBV_ACCESS_ZERO_BASED));
}

struct ibv_cq_ex *make_cq_ex(struct ibv_context *context, int depth, uint64_t fields)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = (uint32_t)depth,
					    .wc_flags = IBV_WC_STANDARD_FLAGS | fields };

	return defer(dispose_cq, ibv_create_cq_ex(context, &attr));
}

static void read_fields(struct ibv_cq_ex *cq, uint64_t fields, struct completion *completion)
{
	completion->wc.opcode = ibv_wc_read_opcode(cq);
	completion->wc.byte_len = ibv_wc_read_byte_len(cq);
	completion->wc.imm_data = ibv_wc_read_imm_data(cq);
	completion->wc.src_qp = ibv_wc_read_src_qp(cq);
	completion->wc.wc_flags = ibv_wc_read_wc_flags(cq);
	if (fields & IBV_WC_EX_WITH_TM_INFO)
		ibv_wc_read_tm_info(cq, &completion->tm);
	if (fields & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP)
		completion->ticks = ibv_wc_read_completion_ts(cq);
	if (fields & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)
		completion->wallclock_ns = ibv_wc_read_completion_wallclock_ns(cq);
}

bool poll_extended(struct ibv_cq_ex *cq, uint64_t fields, struct completion *completion)
{
	struct ibv_poll_cq_attr attr = { 0 };
	int error = ibv_start_poll(cq, &attr);

	if (error == ENOENT)
		return false;
	REQUIRE(error == 0);
	*completion = (struct completion){
		.wc = { .wr_id = cq->wr_id, .status = cq->status, .qp_num = ibv_wc_read_qp_num(cq) }
	};
	if (cq->status == IBV_WC_SUCCESS)
		read_fields(cq, fields, completion);
	ibv_end_poll(cq);
	return true;
}

struct completion await_extended(struct ibv_cq_ex *cq, uint64_t fields)
{
	struct completion completion;

	WAIT_UNTIL(poll_extended(cq, fields, &completion));
	return completion;
}
