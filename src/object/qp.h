/* A queue pair's record, and the requests in its send queue. */
#pragma once

#include "fabric/qp_numbers.h"
#include "object/rq.h"

enum {
	VB_MAX_SGE = 30,
	VB_PSN_MASK = 0xffffff,
	VB_MULTICAST_QPN = 0xffffff
};

/* Where a datagram goes: an address handle's contents. */
struct vb_path {
	uint8_t dgid[16];
	uint32_t flow_label;
	uint8_t sgid_index;
	uint8_t hop_limit;
	uint8_t traffic_class;
	uint8_t sl : 4;
	uint8_t is_global : 1;
};

static inline struct vb_path vb_path_from(const struct ibv_ah_attr *attr)
{
	struct vb_path path = { .flow_label = attr->grh.flow_label & IB_GRH_FLOWLABEL_MASK,
				.sgid_index = attr->grh.sgid_index,
				.hop_limit = attr->grh.hop_limit,
				.traffic_class = attr->grh.traffic_class,
				.sl = attr->sl & 0xf,
				.is_global = attr->is_global != 0 };

	memcpy(path.dgid, &attr->grh.dgid, sizeof(path.dgid));
	return path;
}

/* A receive that has been taken for a message whose packets are still coming. */
struct vb_open_receive {
	_Atomic uint64_t active;
	uint32_t srqn; /* on XRC, the SRQ that it came from */
	uint32_t num_sge;
	struct ibv_sge sges[VB_MAX_SGE];
	struct vb_cqe entry; /* its completion so far */
};

/* Beside enum ibv_send_flags. */
enum {
	VB_SEND_HAS_WAITED = 1 << 5, /* and was given a snapshot then, if it could be */
	VB_SEND_SNAPSHOT = 1 << 6,
	VB_SEND_RENDEZVOUS = 1 << 7, /* the device made this request, as part of one */
};

/* SGEs or inline bytes follow it. */
struct vb_send_wqe {
	uint64_t wr_id;
	uint32_t length; /* of the message; UINT32_MAX stands for anything longer */
	uint8_t opcode;	 /* enum ibv_wr_opcode */
	uint8_t flags;	 /* enum ibv_send_flags */
	uint16_t num_sge;
	uint32_t immediate; /* or the key to invalidate */
	uint32_t srqn;
	union {
		struct {
			uint32_t psn, packets; /* on the wire, once it has been begun */
		};
		char *snapshot; /* of a datagram, in its owner: see transport/snapshot.h */
	};
	union {
		struct {
			uint64_t address;
			uint32_t rkey;
			vb_ref tag; /* that a rendezvous READ fills */
			uint64_t operand, swap;
		} remote;
		struct {
			struct vb_path path;
			uint32_t qpn, qkey;
		} datagram;
		struct {
			uint32_t key;	 /* the window's next */
			uint32_t mr_key; /* of the region, if any */
			uint64_t address, length;
			uint32_t access;
		} bind;
		struct {
			uint16_t header_size, mss;
		} tso;
	};
	struct ibv_sge sges[];
};

/* Positions in a send queue, in the order in which a request passes them. */
struct vb_sq_record {
	vb_ref ring;
	uint32_t stride;
	uint32_t mask;
	uint32_t depth;
	_Atomic uint32_t posted; /* by the owner; on a tag-matching SRQ, by whoever delivers */
	uint32_t completed;
	_Atomic uint32_t
		retired; /* a completion at or after them was polled: their slots are free */
	uint32_t next_psn;
};

/* See transport/verdict.h. */
struct vb_verdict {
	_Atomic uint8_t stage;
	uint8_t outcome;
	char text[382];
};

struct vb_qp_record {
	struct vb_object object;
	_Atomic uint32_t state; /* enum ibv_qp_state; a peer may change it to ERR */
	enum ibv_qp_type type;
	uint32_t qpn;  /* as programs and packets see it: see fabric/qp_numbers.h */
	uint16_t port; /* the id of its port's record; the first port's until it is given one */
	uint16_t lid;  /* that port's, copied here because every request reads it */
	uint32_t pd;
	vb_ref rq;
	vb_ref intake; /* if `rq` is a plain SRQ: see object/intake.h */
	vb_ref recv_cq;
	bool blocks_own_multicast;
	atomic_bool on_wire;
	vb_ref link_state, open_receive; /* only if it could be on the wire */
	uint64_t xrc_domain;
	struct ibv_qp_attr attr; /* as last modified; its states and PSNs are stale */

	/* The sender's line. */
	VB_OWN_LINE _Atomic uint32_t expected_psn;
	atomic_bool established;

	/* The owner's line. */
	VB_OWN_LINE struct vb_sq_record sq;
	/* For `verbena status`: the latest request that had to wait, and why. */
	struct {
		_Atomic uint64_t since;
		_Atomic uint32_t position, outcome;
	} wait;

	VB_OWN_LINE struct vb_verdict verdict;
};

enum {
	VB_XRC_HANDLES = 256
};

/* An XRC receive QP lasts while any process that has a handle to it lives. */
struct vb_xrc_receiver_record {
	struct vb_qp_record qp;
	struct vb_lock lock; /* for taking and dropping handles */
	_Atomic vb_pid holders[VB_XRC_HANDLES];
};

static inline bool vb_xrc_is_held(const struct vb_xrc_receiver_record *record)
{
	for (int i = 0; i < VB_XRC_HANDLES; i++) {
		vb_pid holder = atomic_load(&record->holders[i]);

		if (holder && vb_process_alive(holder))
			return true;
	}
	return false;
}

/* One opening of an XRC domain. Those of the same domain have the same `id`, which is never 0. */
struct vb_xrcd_record {
	struct vb_object object;
	uint64_t id;
};

/* A UD QP's place in a multicast group. */
struct vb_membership_record {
	struct vb_object object;
	union ibv_gid group;
	uint32_t qpn; /* fabric-wide */
};

static inline struct vb_port_record *vb_qp_port(const struct vb_qp_record *qp)
{
	/* A stray packet may ask while the QP is on its way to INIT. */
	return vb_port_record(__atomic_load_n(&qp->port, __ATOMIC_RELAXED));
}

static inline void vb_qp_set_port(struct vb_qp_record *qp, uint32_t id)
{
	__atomic_store_n(&qp->port, (uint16_t)id, __ATOMIC_RELAXED);
	qp->lid = vb_qp_port(qp)->key.lid;
}

static inline bool vb_qp_has_gid(const struct vb_qp_record *qp, const uint8_t gid[16])
{
	return vb_gid_index(vb_qp_port(qp), gid) >= 0;
}

/* Whether a packet for this GID and QP number is for this QP. */
static inline bool vb_qp_is_at(const struct vb_qp_record *qp, const uint8_t gid[16], uint32_t qpn)
{
	return qp->qpn == qpn && vb_qp_has_gid(qp, gid);
}

/* The QP at an address, which lasts until the guard drops its name; or NULL. */
static inline struct vb_qp_record *vb_qp_find(struct vb_guard *guard, const uint8_t gid[16],
					      uint32_t qpn, struct vb_arena **arena)
{
	struct vb_qp_record *qp =
		vb_number_find(guard, VB_TABLE_QP, vb_qpn_resolve(gid, qpn), arena);

	return qp && vb_qp_is_at(qp, gid, qpn) ? qp : NULL;
}

static inline enum ibv_qp_state vb_qp_state(const struct vb_qp_record *qp)
{
	/* Sequentially consistent, because a reset revokes the QP by storing its state. */
	return atomic_load(&qp->state);
}

static inline struct vb_send_wqe *vb_sq_slot(const struct vb_arena *arena,
					     const struct vb_sq_record *sq, uint32_t position)
{
	return vb_arena_at(arena, sq->ring + (position & sq->mask) * sq->stride);
}

/* A TSO's header takes the last bytes of its request's slot. */
static inline uint8_t *vb_tso_header(const struct vb_sq_record *sq, const struct vb_send_wqe *wqe)
{
	return (uint8_t *)wqe + sq->stride - wqe->tso.header_size;
}

static inline uint32_t vb_sq_posted(const struct vb_sq_record *sq)
{
	return atomic_load_explicit(&sq->posted, memory_order_acquire);
}

/* Hands the requests before `position` to the link. */
static inline void vb_sq_publish(struct vb_sq_record *sq, uint32_t position)
{
	atomic_store_explicit(&sq->posted, position, memory_order_release);
}

static inline bool vb_sq_has_slot(const struct vb_sq_record *sq, uint32_t position)
{
	return position - atomic_load_explicit(&sq->retired, memory_order_acquire) < sq->depth;
}

static inline uint32_t vb_mtu_bytes(enum ibv_mtu mtu)
{
	return UINT32_C(128) << mtu;
}

static inline uint32_t vb_packets_in(uint32_t length, enum ibv_mtu mtu)
{
	return length ? ((length - 1) >> (7 + mtu)) + 1 : 1;
}
