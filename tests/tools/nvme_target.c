/*
 * Usage: nvme_target ADDRESS FILE
 * The least NVMe-oF target that Linux's initiator accepts. It serves one host a disk of 4 MiB, one
 * command at a time, and saves the disk in FILE when the host disconnects.
 */
#include <err.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NEED(condition) ((condition) ? (void)0 : err(EXIT_FAILURE, "%s", #condition))
#define NAME "nqn.2014-08.org.example:disk"

enum {
	QUEUES = 2, /* the admin queue, and one for I/O */
	DEPTH = 64,
	BLOCK = 512,
	BLOCKS = 8192,
	INVALID_FIELD = 0x4002 << 1,
};

struct __attribute__((packed)) command {
	uint8_t opcode, flags;
	uint16_t id;
	uint8_t fabrics_type, unused[19];
	uint64_t address;
	uint64_t length : 24, key : 32, sgl_type : 8;
	union {
		uint8_t structure; /* that Identify asks for */
		uint64_t block;
		struct {
			uint32_t attributes, offset, value;
		} property;
		uint8_t bytes[24];
	};
};

struct response {
	uint64_t result;
	uint16_t head, queue, id, status;
};

static struct {
	struct command commands[QUEUES][DEPTH];
	struct response response;
	uint8_t page[4096], disk[BLOCKS * BLOCK];
} memory;

static struct rdma_cm_id *queues[QUEUES];
static struct ibv_mr *mr;
static uint32_t configuration;

static void carry_out(struct rdma_cm_id *id, struct ibv_send_wr request, void *bytes, size_t size)
{
	struct ibv_sge sge = { (uintptr_t)bytes, (uint32_t)size, mr->lkey };
	struct ibv_send_wr *refused;
	struct ibv_wc completion;

	request.sg_list = &sge;
	request.num_sge = 1;
	NEED(!ibv_post_send(id->qp, &request, &refused));
	NEED(rdma_get_send_comp(id, &completion) == 1 && !completion.status);
}

static void transfer(struct rdma_cm_id *id, const struct command *command,
		     enum ibv_wr_opcode opcode, void *bytes)
{
	struct ibv_send_wr request = { .opcode = opcode,
				       .wr.rdma = { command->address, command->key } };

	carry_out(id, request, bytes, command->length);
}

static void put(size_t offset, uint32_t value)
{
	memcpy(memory.page + offset, &value, sizeof(value));
}

/* The offsets are those of the NVMe specification's Identify structures. */
static bool identify(uint8_t structure)
{
	memset(memory.page, 0, sizeof(memory.page));
	if (structure == 0) {
		put(0, BLOCKS);
		put(8, BLOCKS);
		put(128, 9 << 16); /* blocks of 512 bytes */
	} else if (structure == 1) {
		put(76, 5 << 8 | 1 << 16); /* transfers of 128 KiB; the controller's id */
		put(320, 10);		   /* keep-alive */
		put(512, 0x4466 | 32 << 16);
		put(516, 1); /* namespaces */
		put(536, 5); /* keyed SGLs */
		memcpy(memory.page + 768, NAME, sizeof(NAME));
		put(1792, sizeof(struct command) / 16);
		put(1796, sizeof(struct response) / 16);
	} else if (structure == 2) {
		put(0, 1); /* the list of namespaces */
	}
	return structure <= 3;
}

static uint64_t property(uint32_t offset)
{
	const uint64_t capabilities = 31 | 15 << 24 | UINT64_C(1) << 37, version = 0x10300;
	uint64_t status = (configuration & 1) | (configuration >> 14 & 3 ? 8 : 0);

	return offset == 0	? capabilities
	       : offset == 8	? version
	       : offset == 0x14 ? configuration
				: status;
}

/* False if the command is refused. */
static bool execute(unsigned queue, const struct command *command, uint64_t *result)
{
	enum {
		WRITE = 1,
		READ = 2,
		IDENTIFY = 6,
		SET_FEATURES = 9,
		KEEP_ALIVE = 0x18,
		FABRICS = 0x7f
	};
	enum {
		SET_PROPERTY = 0,
		CONNECT = 1
	};

	if (command->opcode == FABRICS) {
		if (command->fabrics_type == SET_PROPERTY)
			configuration = command->property.value;
		*result = command->fabrics_type == CONNECT ? 1 : property(command->property.offset);
	} else if (queue && (command->opcode == WRITE || command->opcode == READ)) {
		NEED(command->block < BLOCKS && command->length / BLOCK <= BLOCKS - command->block);
		transfer(queues[queue], command,
			 command->opcode == WRITE ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
			 memory.disk + command->block * BLOCK);
	} else if (command->opcode == IDENTIFY && identify(command->structure)) {
		transfer(queues[queue], command, IBV_WR_RDMA_WRITE, memory.page);
	} else {
		return queue || command->opcode == SET_FEATURES || command->opcode == KEEP_ALIVE;
	}
	return true;
}

static void receive_into(unsigned queue, struct command *command)
{
	NEED(!rdma_post_recv(queues[queue], command, command, sizeof(*command), mr));
}

static void serve(unsigned queue)
{
	enum {
		AWAIT_EVENT = 0x0c,
		INVALIDATING_SGL = 0x4f
	};
	struct ibv_wc arrival;

	while (queues[queue] && ibv_poll_cq(queues[queue]->recv_cq, 1, &arrival) == 1 &&
	       !arrival.status) {
		const struct command command = *(struct command *)(uintptr_t)arrival.wr_id;
		struct ibv_send_wr reply = { .opcode = command.sgl_type == INVALIDATING_SGL
							       ? IBV_WR_SEND_WITH_INV
							       : IBV_WR_SEND,
					     .invalidate_rkey = command.key };

		receive_into(queue, (struct command *)(uintptr_t)arrival.wr_id);
		if (!queue && command.opcode == AWAIT_EVENT)
			continue;
		memory.response = (struct response){ .queue = (uint16_t)queue, .id = command.id };
		if (!execute(queue, &command, &memory.response.result))
			memory.response.status = INVALID_FIELD;
		carry_out(queues[queue], reply, &memory.response, sizeof(memory.response));
	}
}

static void accept_queue(const struct rdma_cm_event *event)
{
	const uint16_t *asked = event->param.conn.private_data, granted[16] = { 0, DEPTH };
	struct ibv_qp_init_attr attributes = { .cap = { 1, DEPTH, 1, 1, 0 },
					       .qp_type = IBV_QPT_RC,
					       .sq_sig_all = 1 };
	unsigned queue = asked[1];

	NEED(queue < QUEUES && !rdma_create_qp(event->id, NULL, &attributes));
	NEED(mr || (mr = rdma_reg_msgs(event->id, &memory, sizeof(memory))));
	queues[queue] = event->id;
	for (int i = 0; i < DEPTH; i++)
		receive_into(queue, &memory.commands[queue][i]);
	NEED(!rdma_accept(event->id, &(struct rdma_conn_param){ .private_data = granted,
								.private_data_len = sizeof(granted),
								.initiator_depth = 1,
								.rnr_retry_count = 7 }));
}

/* False once the host has left. */
static bool take_event(struct rdma_event_channel *channel)
{
	struct rdma_cm_event *event;

	NEED(!rdma_get_cm_event(channel, &event));

	bool has_left = event->event == RDMA_CM_EVENT_DISCONNECTED && event->id == queues[0];

	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		accept_queue(event);
	if (event->event == RDMA_CM_EVENT_DISCONNECTED)
		rdma_disconnect(event->id);
	rdma_ack_cm_event(event);
	return !has_left;
}

int main(int argc, char **argv)
{
	struct rdma_addrinfo *address,
		hints = { .ai_flags = RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP };
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *listener;

	NEED(argc == 3 && channel && !rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	NEED(!rdma_getaddrinfo(argv[1], "4420", &hints, &address));
	NEED(!rdma_bind_addr(listener, address->ai_src_addr) && !rdma_listen(listener, QUEUES));
	while (poll(&(struct pollfd){ channel->fd, POLLIN, 0 }, 1, 1) < 1 || take_event(channel)) {
		for (unsigned queue = 0; queue < QUEUES; queue++)
			serve(queue);
	}

	FILE *file = fopen(argv[2], "w");

	NEED(file && fwrite(memory.disk, sizeof(memory.disk), 1, file) && !fclose(file));
	return 0;
}
