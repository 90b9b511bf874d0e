/* Handing a context, a PD and an MR to another holder. */
#pragma once

#include "extended/extended.h"

/* What an importer must be told, besides the descriptor. */
struct offer {
	uint32_t pd, mr;
	uint32_t lkey, rkey;
	uint64_t address, length;
};

/* Views that are unimported, or closed, when the test ends. */
struct imported {
	struct offer offer;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
};

struct offer offer_of(const struct ibv_mr *mr);

struct ibv_pd *import_pd(struct ibv_context *context, uint32_t handle);
struct ibv_mr *import_mr(struct ibv_pd *pd, uint32_t handle);
struct imported import_offer(int fd, struct offer offer);
struct imported import_here(const struct ibv_mr *mr);

/* The descriptor travels by SCM_RIGHTS. */
void export_to(struct peer *peer, const struct ibv_mr *mr);
struct imported import_from(struct peer *peer);

/* An endpoint that reaches `pd` through another QP, made on that PD. */
struct endpoint *client_of(struct ibv_pd *pd);

/* Between the start of the client's buffer and the whole of the offered region. */
enum ibv_wc_status access_offer(struct endpoint *client, enum ibv_wr_opcode opcode,
				struct offer offer);
