/* A tag-matching SRQ with a QP attached, and the messages that it takes. */
#pragma once

#include "extended/extended.h"

#include <infiniband/tm_types.h>

#define EXACT UINT64_MAX

enum {
	/* Buffers are cut into slots. A tag or a receive completes with its slot as the wr_id. */
	SLOT = 128,
	SLOTS = 256,
	APP_CONTEXT = 0x01020304,
	MATCHED = IBV_WC_TM_MATCH | IBV_WC_TM_DATA_VALID,
	SIGNALED_SYNC = IBV_OPS_SIGNALED | IBV_OPS_TM_SYNC,
	OPERATION_ID = 0x0b0b0b,
};

struct matcher {
	struct endpoint *endpoint;
	struct ibv_srq *srq;
	struct ibv_cq_ex *cq;
	/* The unexpected messages that the program has seen. Operations report this count. */
	uint32_t handled;
};

struct rendezvous {
	struct ibv_tmh tmh;
	struct ibv_rvh rvh;
};

struct ibv_srq_init_attr_ex tag_srq_attributes(struct ibv_pd *pd, struct ibv_cq_ex *cq);

/* Its QP starts in RESET. */
struct matcher *make_matcher(uint32_t tags, uint32_t operations);

/* Another endpoint on the matcher's SRQ, with CQs of its own, in RESET. */
struct endpoint *attach_qp(const struct matcher *matcher);

uint8_t *slot_of(const struct endpoint *endpoint, size_t slot);
struct ibv_sge slot_sge(const struct endpoint *endpoint, size_t slot);

/* An ordinary receive, for a message that matches no tag. */
void post_slot(struct endpoint *endpoint, size_t slot);

/* Signaled and synchronizing, for the test to adjust. */
struct ibv_ops_wr make_operation(const struct matcher *matcher, enum ibv_ops_wr_opcode opcode);
struct ibv_ops_wr make_addition(const struct matcher *matcher, struct ibv_sge *sge, size_t slot,
				uint64_t tag, uint64_t mask);
int try_operation(struct matcher *matcher, struct ibv_ops_wr *wr);

/* These post one operation and do not wait. The first returns the tag's handle. */
uint32_t post_tag(struct matcher *matcher, size_t slot, uint64_t tag, uint64_t mask);
void post_deletion(struct matcher *matcher, uint32_t handle);
void post_sync(struct matcher *matcher);

/* post_tag(), and its completion, which must not ask for a sync. */
uint32_t add_tag(struct matcher *matcher, size_t slot, uint64_t tag, uint64_t mask);

struct ibv_tmh tag_header(enum ibv_tmh_op opcode, uint64_t tag);

/* These wait until the message is sent. The payload is the pattern of `seed`. */
void send_tagged(struct endpoint *sender, enum ibv_tmh_op opcode, uint64_t tag, uint32_t length,
		 uint64_t seed);
void send_rendezvous(struct endpoint *sender, uint64_t tag, const void *data, uint32_t length,
		     uint32_t rkey);

/* Waits for a successful completion with exactly these fields. */
#define expect_tm(matcher, opcode, wr_id, flags) expect_tm_at(HERE, matcher, opcode, wr_id, flags)
#define expect_operation(matcher, opcode, flags) expect_tm(matcher, opcode, OPERATION_ID, flags)
#define expect_match(matcher, slot) expect_tm(matcher, IBV_WC_TM_RECV, slot, MATCHED)
#define expect_unexpected(matcher, slot) expect_tm(matcher, IBV_WC_TM_RECV, slot, 0)

struct completion expect_tm_at(const char *file, int line, struct matcher *matcher,
			       enum ibv_wc_opcode opcode, uint64_t wr_id, unsigned flags);
struct completion next_tm(struct matcher *matcher);
