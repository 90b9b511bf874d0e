#include "extended/tags.h"

#include <endian.h>

struct ibv_srq_init_attr_ex tag_srq_attributes(struct ibv_pd *pd, struct ibv_cq_ex *cq)
{
	return (struct ibv_srq_init_attr_ex){
		.attr = { .max_wr = SLOTS, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ |
			     IBV_SRQ_INIT_ATTR_TM,
		.srq_type = IBV_SRQT_TM,
		.pd = pd,
		.cq = ibv_cq_ex_to_cq(cq),
		.tm_cap = { .max_num_tags = 16, .max_ops = 16 },
	};
}

static struct ibv_qp *create_without_queues(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	init->cap = (struct ibv_qp_cap){ 0 };
	return ibv_create_qp(pd, init);
}

struct endpoint *attach_qp(const struct matcher *matcher)
{
	return ENDPOINT(.srq = matcher->srq, .size = (size_t)SLOTS * SLOT,
			.create_qp = create_without_queues);
}

struct matcher *make_matcher(uint32_t tags, uint32_t operations)
{
	struct matcher *matcher = heap_memory(sizeof(*matcher));
	struct ibv_pd *pd = make_pd(open_device(0));

	matcher->cq = make_cq_ex(pd->context, 4 * SLOTS, IBV_WC_EX_WITH_TM_INFO);

	struct ibv_srq_init_attr_ex attr = tag_srq_attributes(pd, matcher->cq);

	attr.tm_cap = (struct ibv_tm_cap){ .max_num_tags = tags, .max_ops = operations };
	matcher->srq = own_srq(ibv_create_srq_ex(pd->context, &attr));
	matcher->endpoint = attach_qp(matcher);
	return matcher;
}

uint8_t *slot_of(const struct endpoint *endpoint, size_t slot)
{
	return endpoint->buffer + slot * SLOT;
}

struct ibv_sge slot_sge(const struct endpoint *endpoint, size_t slot)
{
	return buffer_sge(endpoint, slot * SLOT, SLOT);
}

void post_slot(struct endpoint *endpoint, size_t slot)
{
	struct ibv_sge sge = slot_sge(endpoint, slot);

	REQUIRE(try_post_receive(endpoint, slot, &sge, 1) == 0);
}

struct ibv_ops_wr make_operation(const struct matcher *matcher, enum ibv_ops_wr_opcode opcode)
{
	return (struct ibv_ops_wr){ .wr_id = OPERATION_ID,
				    .opcode = opcode,
				    .flags = SIGNALED_SYNC,
				    .tm.unexpected_cnt = matcher->handled };
}

struct ibv_ops_wr make_addition(const struct matcher *matcher, struct ibv_sge *sge, size_t slot,
				uint64_t tag, uint64_t mask)
{
	struct ibv_ops_wr wr = make_operation(matcher, IBV_WR_TAG_ADD);

	wr.tm.add.recv_wr_id = slot;
	wr.tm.add.sg_list = sge;
	wr.tm.add.num_sge = sge ? 1 : 0;
	wr.tm.add.tag = tag;
	wr.tm.add.mask = mask;
	return wr;
}

int try_operation(struct matcher *matcher, struct ibv_ops_wr *wr)
{
	struct ibv_ops_wr *bad = NULL;
	int error = ibv_post_srq_ops(matcher->srq, wr, &bad);

	REQUIRE(!error || bad == wr);
	return error;
}

uint32_t post_tag(struct matcher *matcher, size_t slot, uint64_t tag, uint64_t mask)
{
	struct ibv_sge sge = slot_sge(matcher->endpoint, slot);
	struct ibv_ops_wr wr = make_addition(matcher, &sge, slot, tag, mask);

	assert_int_equal(try_operation(matcher, &wr), 0);
	return wr.tm.handle;
}

void post_deletion(struct matcher *matcher, uint32_t handle)
{
	struct ibv_ops_wr wr = make_operation(matcher, IBV_WR_TAG_DEL);

	wr.tm.handle = handle;
	assert_int_equal(try_operation(matcher, &wr), 0);
}

void post_sync(struct matcher *matcher)
{
	struct ibv_ops_wr wr = make_operation(matcher, IBV_WR_TAG_SYNC);

	assert_int_equal(try_operation(matcher, &wr), 0);
}

uint32_t add_tag(struct matcher *matcher, size_t slot, uint64_t tag, uint64_t mask)
{
	uint32_t handle = post_tag(matcher, slot, tag, mask);

	expect_operation(matcher, IBV_WC_TM_ADD, 0);
	return handle;
}

struct ibv_tmh tag_header(enum ibv_tmh_op opcode, uint64_t tag)
{
	return (struct ibv_tmh){ .opcode = (uint8_t)opcode,
				 .app_ctx = htobe32(APP_CONTEXT),
				 .tag = htobe64(tag) };
}

static void send_buffer(struct endpoint *sender, size_t length)
{
	post_op(sender, IBV_WR_SEND, (uint32_t)length);
	expect_send(sender, IBV_WC_SUCCESS);
}

void send_tagged(struct endpoint *sender, enum ibv_tmh_op opcode, uint64_t tag, uint32_t length,
		 uint64_t seed)
{
	struct ibv_tmh header = tag_header(opcode, tag);

	memcpy(sender->buffer, &header, sizeof(header));
	fill_pattern(sender->buffer + sizeof(header), length, seed);
	send_buffer(sender, sizeof(header) + length);
}

void send_rendezvous(struct endpoint *sender, uint64_t tag, const void *data, uint32_t length,
		     uint32_t rkey)
{
	struct rendezvous headers = {
		.tmh = tag_header(IBV_TMH_RNDV, tag),
		.rvh = { htobe64((uintptr_t)data), htobe32(rkey), htobe32(length) },
	};

	memcpy(sender->buffer, &headers, sizeof(headers));
	send_buffer(sender, sizeof(headers));
}

struct completion next_tm(struct matcher *matcher)
{
	return await_extended(matcher->cq, IBV_WC_EX_WITH_TM_INFO);
}

struct completion expect_tm_at(const char *file, int line, struct matcher *matcher,
			       enum ibv_wc_opcode opcode, uint64_t wr_id, unsigned flags)
{
	struct completion completion = next_tm(matcher);
	const struct ibv_wc *wc = &completion.wc;

	if (wc->status != IBV_WC_SUCCESS)
		fail_at(file, line, "the status is \"%s\"", ibv_wc_status_str(wc->status));
	if (wc->opcode != opcode || wc->wr_id != wr_id || wc->wc_flags != flags)
		fail_at(file, line, "opcode, id and flags are %d, %llu, %#x, not %d, %llu, %#x",
			wc->opcode, (unsigned long long)wc->wr_id, wc->wc_flags, opcode,
			(unsigned long long)wr_id, flags);
	return completion;
}
