/*
 * Finding out why something failed, after it has: the checks on the data path only say that it
 * did. Each function says nothing, and returns false, if it finds nothing wrong.
 */
#pragma once

#include "transport/request.h"
#include "transport/words.h"

/* `access` is the rights needed, which for an lkey include VB_ACCESS_LOCAL. */
bool vb_diagnose_key(struct vb_phrase *why, const struct vb_accessor *who,
		     const struct ibv_sge *range, unsigned access);

/* Names the first SGE whose lkey is at fault, of those that hold `length` bytes. */
bool vb_diagnose_sges(struct vb_phrase *why, const struct vb_accessor *who,
		      const struct ibv_sge *sges, uint32_t length, unsigned access);

/* Names the first of those SGEs whose key is valid, but whose memory has died with its process. */
bool vb_diagnose_orphaned_memory(struct vb_phrase *why, const struct vb_accessor *who,
				 const struct ibv_sge *sges, uint32_t length);

bool vb_diagnose_bind(struct vb_phrase *why, const struct vb_accessor *who,
		      const struct vb_send_wqe *wqe);
bool vb_diagnose_invalidation(struct vb_phrase *why, const struct vb_accessor *who, uint32_t key);

/* Why a responder refused a request. */
bool vb_diagnose_request(struct vb_phrase *why, const struct vb_destination *at,
			 const struct vb_request *request, enum vb_outcome outcome);

/* The QP that `qp` is connected to, if this fabric has it. The guard then names it. */
struct vb_qp_record *vb_find_peer(struct vb_guard *guard, const struct vb_qp_record *qp,
				  struct vb_arena **arena);

/* Goes on from a QP's name, for a number that no QP of this fabric has. */
void vb_diagnose_unknown_qp(struct vb_phrase *why, const uint8_t gid[16], uint32_t qpn);

/* Why a QP's peer does not answer its oldest request, `wqe`. */
bool vb_diagnose_silence(struct vb_phrase *why, const struct vb_responder *own,
			 const struct vb_send_wqe *wqe);
