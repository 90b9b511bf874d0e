/* The life cycle of a uDAPL UD peer: resolve it, free the CM object, send, and free the AH. */
#include "dat_common.h"

/* A received datagram starts with a routing header. */
enum {
	HEADER = 40
};

static char message[] = "hello over UD", inbox[HEADER + sizeof(message)];

static DAT_LMR_TRIPLET register_memory(const struct adapter *adapter, void *memory, size_t size)
{
	DAT_LMR_TRIPLET segment = { .virtual_address = (size_t)memory, .segment_length = size };
	DAT_LMR_HANDLE lmr;

	must(dat_lmr_create(adapter->ia, DAT_MEM_TYPE_VIRTUAL,
			    (DAT_REGION_DESCRIPTION){ .for_va = memory }, size, adapter->pz,
			    DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG,
			    DAT_VA_TYPE_VA, &lmr, &segment.lmr_context, NULL, NULL, NULL));
	return segment;
}

/* Both ends get an established event. Its private data lasts as long as the CM object. */
static DAT_IB_ADDR_HANDLE take_peer(const struct adapter *adapter, const char *self)
{
	DAT_EVENT event = await(adapter->connections, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);
	const DAT_CONNECTION_EVENT_DATA *connection = &event.event_data.connect_event_data;
	DAT_IB_EXTENSION_EVENT_DATA peer = extension_of(&event);

	printf("%s resolved %s\n", self, (const char *)connection->private_data);
	must(dat_ib_ud_cm_free(connection->ep_handle, peer.context));
	return peer.remote_ah;
}

int main(void)
{
	struct adapter first = open_adapter(), second = open_adapter();
	DAT_EP_HANDLE sender = create_ud_endpoint(&first), receiver = create_ud_endpoint(&second);
	DAT_LMR_TRIPLET out = register_memory(&first, message, sizeof(message));
	DAT_LMR_TRIPLET in = register_memory(&second, inbox, sizeof(inbox));
	DAT_DTO_COOKIE cookie = { 0 };
	DAT_CONN_QUAL qualifier;
	DAT_PSP_HANDLE psp;

	must(dat_ep_post_recv(receiver, 1, &in, cookie, DAT_COMPLETION_DEFAULT_FLAG));
	must(dat_psp_create_any(second.ia, &qualifier, second.requests, DAT_PSP_CONSUMER_FLAG,
				&psp));

	/* On a UD endpoint, connecting only resolves an address. Do it once for each peer. */
	must(dat_ep_connect(sender, second.address, qualifier, TIMEOUT_US, sizeof("rank 0"),
			    "rank 0", DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
	accept_next(&second, receiver, "rank 1");

	DAT_IB_ADDR_HANDLE to_receiver = take_peer(&first, "rank 0");
	DAT_IB_ADDR_HANDLE to_sender = take_peer(&second, "rank 1");

	/* The receiver will not answer, so it needs to keep nothing. */
	must(dat_ib_ud_ah_free(receiver, &to_sender));

	must(dat_ib_post_send_ud(sender, 1, &out, &to_receiver, cookie,
				 DAT_COMPLETION_DEFAULT_FLAG));
	await(first.sends, DAT_IB_DTO_EVENT);
	must(dat_ib_ud_ah_free(sender, &to_receiver));

	await(second.receives, DAT_IB_DTO_EVENT);
	printf("rank 1 received \"%s\"\n", inbox + HEADER);

	/* An abrupt close frees all that is left. */
	must(dat_ia_close(first.ia, DAT_CLOSE_ABRUPT_FLAG));
	must(dat_ia_close(second.ia, DAT_CLOSE_ABRUPT_FLAG));
	return 0;
}
