/* Posting work. The post_ functions insist on success and return the wr_id: 1, 2, 3 and so on. */
#pragma once

#include "support/endpoint.h"

enum {
	IMMEDIATE = 0x0a0b0c0d,
};

/* `sge` is used unless the test points `wr.sg_list` elsewhere. */
struct request {
	struct ibv_send_wr wr;
	struct ibv_sge sge;
};

/*
 * A signaled request between the starts of the local and the remote buffer, for the test to adjust.
 * A fetch-and-add adds 1; a compare-and-swap turns 0 into 1.
 */
struct request make_request(struct endpoint *endpoint, enum ibv_wr_opcode opcode, uint32_t length);

/* Sets the remote address and key in the place where the opcode looks for them. */
void set_target(struct request *request, uint64_t address, uint32_t rkey);

struct ibv_sge buffer_sge(const struct endpoint *endpoint, size_t offset, uint32_t length);

/* The try_ functions return the verb's result, and check bad_wr if that is an error. */
int try_post(struct endpoint *endpoint, struct request request);
uint64_t post(struct endpoint *endpoint, struct request request);
uint64_t post_op(struct endpoint *endpoint, enum ibv_wr_opcode opcode, uint32_t length);

/* Receives go to the endpoint's SRQ, if it has one. */
int try_post_receive(struct endpoint *endpoint, uint64_t wr_id, struct ibv_sge *sges, int count);
uint64_t post_receive_into(struct endpoint *endpoint, struct ibv_sge sge);

/* At the start of the buffer, with room for `length` bytes of payload. */
uint64_t post_receive(struct endpoint *endpoint, uint32_t length);

bool is_atomic(enum ibv_wr_opcode opcode);
bool is_send(enum ibv_wr_opcode opcode);
bool consumes_receive(enum ibv_wr_opcode opcode);
