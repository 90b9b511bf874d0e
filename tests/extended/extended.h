/* What the suites of the extended verbs share. */
#pragma once

#include "support/harness.h"

#include <arpa/inet.h>
#include <sys/mman.h>

enum {
	PAGE = 4096,
	BINDABLE = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND,
	SEND_OPS = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
	UC_OPS = SEND_OPS | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
		 IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV,
	RC_OPS = UC_OPS | IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_RDMA_READ |
		 IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
		 IBV_QP_EX_WITH_ATOMIC_WRITE,
};

/* For verbs whose errno differs from one device to the next. */
#define expect_failure(call) (errno = 0, REQUIRE(!(call)), REQUIRE(errno != 0))

/* Everything that an extended CQ says about one completion. */
struct completion {
	struct ibv_wc wc;
	struct ibv_wc_tm_info tm;
	uint64_t ticks, wallclock_ns;
};

struct ibv_device_attr_ex extended_limits(struct ibv_context *context);

/* These return NULL and set errno, as the verbs do. */
struct ibv_qp *create_qp_with_ops(struct ibv_pd *pd, struct ibv_qp_init_attr *init, uint64_t ops);
struct ibv_qp *create_extended_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init);

/* An endpoint whose QP has every builder that its type allows. */
#define EXTENDED_ENDPOINT(...) ENDPOINT(.create_qp = create_extended_qp, __VA_ARGS__)

/* A plain endpoint on a context of its own, connected to `endpoint`. */
struct endpoint *partner_of(struct endpoint *endpoint);

/* Both through RESET, for after an error. */
void connect_again(struct endpoint *a, struct endpoint *b);

/* Calls ibv_wr_start(), with the next request set to be signaled. */
struct ibv_qp_ex *start_batch(struct endpoint *endpoint);

/* These post one request, and return the status that it completes with. */
enum ibv_wc_status outcome_of(struct endpoint *endpoint, struct request request);
enum ibv_wc_status access_remote(struct endpoint *endpoint, enum ibv_wr_opcode opcode,
				 uint64_t address, uint32_t rkey, uint32_t length);
enum ibv_wc_status access_local(struct endpoint *endpoint, enum ibv_wr_opcode opcode,
				struct ibv_sge sge);

struct ibv_sge sge_at(const void *memory, uint32_t length, uint32_t lkey);

struct ibv_mw *make_window(struct ibv_pd *pd, enum ibv_mw_type type);
struct ibv_dm *make_dm(struct ibv_context *context, size_t length);
struct ibv_mr *make_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length);
struct ibv_cq_ex *make_cq_ex(struct ibv_context *context, int depth, uint64_t fields);

/* `fields` are those to read beyond the standard ones. */
bool poll_extended(struct ibv_cq_ex *cq, uint64_t fields, struct completion *completion);
struct completion await_extended(struct ibv_cq_ex *cq, uint64_t fields);
