/* A libFuzzer target for all that arrives from the network. Nothing that it provokes is sent. */
#include "fuzz/fuzz.h"

#include <fcntl.h>

#include "cm/protocol.h"
#include "fabric/mailbox.h"
#include "link/roce/icrc.h"
#include "link/roce/socket.h"

struct ibv_pd *fuzzed_pd;

static const uint8_t *input;
static size_t input_size;

bool input_remains(void)
{
	return input_size;
}

void take_bytes(void *bytes, size_t size)
{
	size_t taken = VB_MIN(size, input_size);

	memset(bytes, 0, size);
	memcpy(bytes, input, taken);
	input += taken;
	input_size -= taken;
}

uint64_t take_number(size_t bytes)
{
	uint64_t number = 0;

	take_bytes(&number, bytes);
	return le64toh(number);
}

static void check_batches(struct vb_outbox *outbox VB_UNUSED,
			  const struct vb_batch_of_packets *batches, unsigned count)
{
	struct vb_packet packet;

	for (const struct vb_batch_of_packets *batch = batches; batch < batches + count; batch++) {
		for (size_t at = 0; at < batch->size; at += batch->segment)
			REQUIRE(vb_packet_parse(&packet, batch->bytes + at,
						VB_MIN(batch->segment, batch->size - at)));
	}
}

struct vb_outbox checking_outbox = { .transmit = check_batches, .send_window = 32 };

/* NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-identifier-naming) */
bool __real_vb_mailbox_post(vb_address address, const void *message, size_t size);

void __wrap_vb_socket_send(struct vb_socket *socket VB_UNUSED,
			   const struct vb_batch_of_packets *batches, unsigned count)
{
	check_batches(NULL, batches, count);
}

/* The service thread is left out, so that an input does the same each time. */
bool __wrap_vb_mailbox_post(vb_address address, const void *message, size_t size)
{
	const struct vb_cm_message *letter = message;

	if (address == vb_mailbox_address(vb_self, VB_MAILBOX_CM))
		vb_protocol_receive(&letter->sender, &letter->mad);
	else if (address != vb_mailbox_address(vb_self, VB_MAILBOX_ALERTS))
		return __real_vb_mailbox_post(address, message, size);
	return true;
}
/* NOLINTEND(*-reserved-identifier,cert-dcl*,readability-identifier-naming) */

void deliver_bytes(const struct vb_route *route, uint8_t *bytes, size_t size)
{
	/* Of the exact size, so that the sanitizer sees any reading past its end. */
	uint8_t *copy = malloc(size);

	if (size >= VB_BTH_SIZE + VB_ICRC_SIZE)
		vb_icrc_seal(&(struct vb_envelope){ route, VB_ROCE_PORT, size % 8, NULL }, bytes,
			     size);
	REQUIRE(copy);
	receive_packet(&checking_outbox, route, memcpy(copy, bytes, size), size);
	vb_outbox_flush(&checking_outbox);
	free(copy);
}

void deliver(const struct vb_route *route, const struct vb_packet *packet)
{
	uint8_t bytes[2 * VB_LARGEST_PACKET]; /* its headers may be such as never go together */

	memcpy(vb_packet_build(packet, bytes), packet->payload, packet->length);
	deliver_bytes(route, bytes, vb_packet_size(packet));
}

static void set_up(void)
{
	choose_wire();
	REQUIRE(!setenv("VERBENA_MEMORY", "copy", 1));
	fuzzed_pd = make_pd(open_device(0));
	REQUIRE(!fcntl(fuzzed_pd->context->async_fd, F_SETFL, O_NONBLOCK));
	disown_inherited();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) /* NOLINT(*-identifier-naming) */
{
	if (!fuzzed_pd)
		set_up();
	input = data;
	input_size = size;
	if (take_number(1) % 4)
		fuzz_queue_pair();
	else
		fuzz_connection_manager();
	REQUIRE(!release_all());
	return 0;
}
