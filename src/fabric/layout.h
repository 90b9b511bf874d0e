/*
 * The file that every process of a fabric maps. It is sparse: a slot is given storage before the
 * count that covers it is raised, and nobody reads past that count, so a full disk is an error
 * and never a SIGBUS.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdatomic.h>

#include "base/compiler.h"
#include "base/own_node.h"

/* Raise it whenever anything in shared memory changes shape or meaning. */
enum {
	VB_FABRIC_VERSION = 6
};

enum {
	VB_MAX_PROCESSES = 4096,
	VB_MAX_ARENAS = 4096,
	VB_MAX_GUARDS = 16384,
	VB_GUARD_NAMES = 93,
	VB_WORD_LOCK_SETS = 128,
	VB_WORD_LOCK_WAYS = 16,
	VB_COPY_SLOTS = 32,
	VB_COPY_SLOT_BYTES = 64 << 10,
	VB_BELLS = 4096,
	VB_MAX_LISTENERS = 1 << 15,
	VB_HOST_ADDRESSES = 6,
	VB_PORT_BUCKETS = 4096,
	VB_PORT_WAYS = 16,
	VB_MAX_WIRES = 64,
	VB_WIRE_CENSUSES = 16,
	VB_DESTRUCTIONS = 256,
	VB_MAX_RECORDS = 1 << 14, /* of each kind of hardware */
	VB_MAX_QP_BLOCKS = 1 << 13,
	VB_QP_BLOCK_SIZE = 256,
	VB_RECORD_CHAINS = 256,
	VB_GID_TABLE_SIZE = 8,
	VB_DEVICE_PORTS = 2,
	VB_PROCESS_PORTS = 32,
};

/* Names a process within its fabric: a slot and that slot's generation. 0 is nobody. */
typedef uint32_t vb_pid;
#define VB_PID_SLOT(id) ((id) % VB_MAX_PROCESSES)
/* Slot 0 in its last generation, which is never handed out. */
#define VB_PID_NEVER_ALIVE ((vb_pid)-VB_MAX_PROCESSES)

struct vb_lock {
	_Atomic vb_pid holder;
};

/* Why a packet was dropped. */
enum vb_drop {
	VB_DROP_MALFORMED,
	VB_DROP_BAD_ICRC,
	VB_DROP_MISADDRESSED,
	VB_DROP_DUPLICATE,
	VB_DROP_OUT_OF_SEQUENCE,
	VB_DROP_REFUSED,
	VB_DROPS
};

/* What the processes that have one UDP socket share. */
struct vb_wire_record {
	VB_OWN_LINE uint64_t place; /* the node, above a hash of its interfaces */
	atomic_bool is_shared;
	struct vb_lock receiver;
	_Atomic uint32_t batches; /* odd from a batch's arrival until its responses have left */
	_Atomic uint64_t polled_at;
	/* Whom the packets in its parcel wait for, or 0; see link/roce/relay.h. */
	_Atomic vb_pid handed_to;
	atomic_bool has_woken;
	_Atomic uint64_t handed_at;
	VB_OWN_LINE _Atomic uint64_t censuses[VB_WIRE_CENSUSES]; /* see link/roce/census.h */
};

struct vb_wire_parcel {
	VB_OWN_LINE uint8_t room[68 << 10];
};

/* A process as a person knows it. */
struct vb_identity {
	int32_t pid;
	char program[28]; /* has no terminator if it is full */
};

/* See fabric/destroyed.h. */
struct vb_destruction {
	uint64_t time;
	uint64_t address, length;
	struct vb_identity by;
};

struct vb_destruction_slot {
	_Atomic uint64_t label;
	_Atomic uint64_t words[sizeof(struct vb_destruction) / sizeof(uint64_t)];
};

/* See fabric/bells.h. */
struct vb_bells {
	_Atomic uint64_t summary; /* a bit for each word of `rung` */
	_Atomic uint64_t rung[VB_BELLS / 64];
};

struct vb_process {
	/* The vb_pid above a robust futex word, which the kernel marks when the process dies. */
	VB_OWN_LINE _Atomic uint64_t life;
	_Atomic uint32_t attention; /* enum vb_attention */
	int32_t linux_pid;
	atomic_bool has_changed_user; /* since it joined */
	uint64_t pid_namespace;	      /* its inode; 0 if unknown */
	/* Once it uses the connection manager: its node, its ports' ids and its addresses. */
	_Atomic uint32_t host;
	uint32_t ports[VB_PROCESS_PORTS]; /* 0 after the last */
	uint8_t addresses[VB_HOST_ADDRESSES][16];
	_Atomic uint32_t wire; /* one more than the index of its vb_wire_record; 0 for none */
	struct vb_identity identity;
	char node_name[VB_NODE_NAME_SIZE]; /* empty outside a cluster */
	atomic_bool is_absent; /* it does not take its packets, so others execute them */
	VB_OWN_LINE _Atomic uint64_t polled_wire_at;
	_Atomic uint64_t drops[VB_DROPS];
	struct vb_bells receive_bells, qp_bells;
};

struct vb_port_name {
	uint8_t address[16];
	uint16_t space; /* enum rdma_port_space */
	uint16_t port;
	uint32_t flags; /* enum vb_port_flags */
};

/* See fabric/ports.h. */
struct vb_port {
	_Atomic uint64_t claim;
	_Atomic uint64_t place[3];
};

enum vb_direction {
	VB_SENT,
	VB_RECEIVED,
	VB_DIRECTIONS
};

struct vb_port_count {
	_Atomic uint64_t bytes, packets;
};

enum vb_traffic_kind {
	VB_TRAFFIC_SEND,
	VB_TRAFFIC_WRITE,
	VB_TRAFFIC_READ,
	VB_TRAFFIC_ATOMIC,
	VB_TRAFFIC_KINDS
};

/*
 * The numbered objects that one thread is using, and the work that it has done. A process keeps its
 * guards until it dies, so the counts of threads that have ended stay with it.
 */
struct vb_guard {
	VB_OWN_LINE _Atomic uint64_t state; /* sections entered << 8 | names held */
	_Atomic vb_pid owner;
	_Atomic uint32_t names[VB_GUARD_NAMES];
	VB_OWN_LINE struct {
		_Atomic uint64_t requests, bytes;
	} traffic[VB_TRAFFIC_KINDS];
	/* See fabric/port_counters.h. */
	_Atomic uint32_t flow;
	_Atomic uint64_t further_packets[VB_DIRECTIONS]; /* those after each request's first */
	struct vb_port_count moved[VB_DIRECTIONS];
	_Atomic vb_pid spare_for; /* the owner, while none of its threads has this guard */
	_Atomic uint32_t copier;  /* see fabric/dying.h */
	/* See fabric/sleep.h. */
	struct {
		_Atomic vb_pid process; /* 0 while the thread is awake */
		int32_t thread;
		uint32_t kind;
		uint64_t since, mailbox;
	} sleep;
};

struct vb_arena_slot {
	_Atomic uint32_t id; /* generation and slot, as in a vb_pid */
	_Atomic uint32_t in_use;
	/* The creator until it closes the arena; then whoever is reclaiming it. */
	struct vb_lock keeper;
};

/* See memory/owner_copy.h. */
struct vb_copy_slot {
	VB_OWN_LINE struct vb_lock asker;
	_Atomic uint64_t state; /* the region's owner, above a stage */
	uint64_t region_address, region_serial, offset;
	uint64_t operand, swap;
	uint32_t length, action;
	int32_t result;
	VB_OWN_LINE char bytes[VB_COPY_SLOT_BYTES];
};

enum vb_table {
	VB_TABLE_QP,
	VB_TABLE_KEY,
	VB_TABLE_HANDLE,
	VB_TABLE_LISTENER,
	VB_TABLES
};

/* Numbers have 24 bits: a slot in their table, and above it a count of that slot's uses. */
enum {
	VB_NUMBER_BITS = 24,
	VB_MAX_SLOT_BITS = 20
};

struct vb_table_header {
	VB_OWN_LINE _Atomic uint32_t size;
	VB_OWN_LINE _Atomic uint32_t cursor;
};

/* See fabric/records.h. Each record has its key first, and `next` links it into a chain. */
enum vb_record_kind {
	VB_RECORD_NODE,
	VB_RECORD_DEVICE,
	VB_RECORD_PORT,
	VB_RECORD_GID_TABLE,
	VB_RECORD_PATH,
	VB_RECORD_QP_BLOCK,
	VB_RECORD_KINDS
};

struct vb_record_table {
	VB_OWN_LINE _Atomic uint32_t count;
	_Atomic uint32_t chains[VB_RECORD_CHAINS];
};

/* A machine as programs see it. It has its own devices, and the connection manager's ports. */
struct vb_node_record {
	struct vb_node_key {
		uint32_t network; /* the network namespace that it is in */
		char name[64];	  /* empty for the node that a namespace is by itself */
	} key;
	uint32_t next;
};

/* Processes whose profiles or interfaces differ have different devices, even under one name. */
struct vb_device_record {
	struct vb_device_key {
		uint32_t node;
		uint32_t index; /* among its node's devices, which is also its rail */
		char name[32];
		__be64 guid;
		uint32_t first_qpn; /* see fabric/qp_numbers.h */
		uint32_t port_count;
		uint64_t limits[16]; /* a struct vb_limits, which only the provider can read */
	} key;
	uint32_t next;
	_Atomic uint32_t qpn_cursor, qpn_doublings;
};

struct vb_gid_table {
	union ibv_gid gids[VB_GID_TABLE_SIZE]; /* zero if unused */
	uint8_t types[VB_GID_TABLE_SIZE];      /* enum ibv_gid_type */
};

/* A table never changes. A port takes another instead, so nobody can read half of a change. */
struct vb_gid_table_record {
	struct vb_gid_table key;
	uint32_t next;
};

struct vb_port_record {
	struct vb_port_key {
		struct vb_gid_table first_gids; /* vb_gids_of() has the present ones */
		uint32_t device;
		uint32_t interface; /* its index; 0 on InfiniBand */
		uint16_t number;
		uint16_t lid;		      /* 0 on Ethernet */
		uint16_t max_mtu, active_mtu; /* enum ibv_mtu */
	} key;
	uint32_t next;
	atomic_bool is_down;
	_Atomic uint32_t gid_table; /* its id; 0 while the port has its first GIDs */
	VB_OWN_LINE struct vb_port_count counts[VB_DIRECTIONS]; /* see fabric/port_counters.h */
};

/* See fabric/paths.h. */
struct vb_path_record {
	/* In each member, 0 stands for any. A device's rail is one more than its index. */
	struct vb_path_key {
		uint32_t from_node, to_node, rail;
	} key;
	uint32_t next;
	atomic_bool is_cut;
	_Atomic uint32_t loss_per_million;
	_Atomic uint64_t latency, bits_per_second;
};

/* For a run of counted QP numbers at one GID, the fabric-wide numbers of the QPs that have them. */
struct vb_qp_block {
	struct vb_qp_block_key {
		uint8_t gid[16];
		uint32_t block;
	} key;
	uint32_t next;
	_Atomic uint32_t numbers[VB_QP_BLOCK_SIZE];
};

/* Every version of the file starts like this. */
struct vb_fabric_stamp {
	uint64_t magic;
	uint64_t version;
};

struct vb_fabric {
	struct vb_fabric_stamp stamp;
	uint64_t instance;   /* random: tells this fabric from an earlier one of the same name */
	uint32_t key_secret; /* random: makes memory keys hard to guess */
	_Atomic uint32_t process_count, arena_count, guard_count, copy_slot_count;
	_Atomic uint32_t port_bucket_count;
	_Atomic uint32_t port_cursor;
	_Atomic uint32_t topic_count;
	struct vb_lock wire_lock; /* for getting a UDP socket */
	struct vb_wire_record wires[VB_MAX_WIRES];
	VB_OWN_LINE _Atomic uint64_t changes; /* see vb_fabric_changes() */
	struct vb_table_header tables[VB_TABLES];
	VB_OWN_LINE _Atomic uint64_t word_locks[VB_WORD_LOCK_SETS][VB_WORD_LOCK_WAYS];
	_Atomic uint32_t destruction_count;
	struct vb_destruction_slot destructions[VB_DESTRUCTIONS];
	struct vb_record_table records[VB_RECORD_KINDS];

	/* Sparse from here on. */
	struct vb_process processes[VB_MAX_PROCESSES];
	struct vb_arena_slot arenas[VB_MAX_ARENAS];
	struct vb_guard guards[VB_MAX_GUARDS];
	struct vb_copy_slot copy_slots[VB_COPY_SLOTS];
	struct vb_port ports[VB_PORT_BUCKETS][VB_PORT_WAYS];
	_Atomic uint64_t topics[VB_MAX_LISTENERS]; /* see fabric/topics.h */
	struct vb_node_record nodes[VB_MAX_RECORDS];
	struct vb_device_record devices[VB_MAX_RECORDS];
	struct vb_port_record device_ports[VB_MAX_RECORDS];
	struct vb_gid_table_record gid_tables[VB_MAX_RECORDS];
	struct vb_path_record paths[VB_MAX_RECORDS];
	struct vb_wire_parcel parcels[VB_MAX_WIRES];
	struct vb_qp_block qp_blocks[VB_MAX_QP_BLOCKS];
	_Atomic uint64_t numbers[VB_TABLES][1 << VB_MAX_SLOT_BITS];
};
