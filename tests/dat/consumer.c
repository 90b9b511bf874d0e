#include "dat/consumer.h"

static int close_side(void *object)
{
	struct side *side = object;
	DAT_RETURN result = side->ia ? dat_ia_close(side->ia, DAT_CLOSE_ABRUPT_FLAG) : DAT_SUCCESS;

	free(side);
	return (int)result;
}

DAT_EVD_HANDLE add_evd(struct side *side, DAT_COUNT length, DAT_EVD_FLAGS flags)
{
	DAT_EVD_HANDLE evd;

	ok(dat_evd_create(side->ia, length, NULL, flags, &evd));
	return evd;
}

DAT_EP_ATTR attributes(enum service service)
{
	return (DAT_EP_ATTR){ .service_type = (DAT_SERVICE_TYPE)service,
			      .max_recv_dtos = DEPTH,
			      .max_request_dtos = DEPTH,
			      .max_recv_iov = 2,
			      .max_request_iov = 2,
			      .max_rdma_read_in = 4,
			      .max_rdma_read_out = 4 };
}

DAT_EP_HANDLE add_ep(struct side *side, enum service service)
{
	DAT_EP_ATTR attr = attributes(service);
	DAT_EP_HANDLE ep;

	ok(dat_ep_create(side->ia, side->pz, side->receives, side->sends, side->connections, &attr,
			 &ep));
	return ep;
}

DAT_SRQ_HANDLE add_srq(struct side *side)
{
	DAT_SRQ_HANDLE srq;

	ok(dat_srq_create(side->ia, side->pz, &(DAT_SRQ_ATTR){ DEPTH, 1, 0 }, &srq));
	return srq;
}

DAT_LMR_HANDLE add_lmr(struct side *side, int privileges, DAT_RMR_CONTEXT *context)
{
	DAT_LMR_HANDLE lmr;

	ok(dat_lmr_create(side->ia, DAT_MEM_TYPE_VIRTUAL,
			  (DAT_REGION_DESCRIPTION){ .for_va = side->buffer }, BUFFER, side->pz,
			  privileges, DAT_VA_TYPE_VA, &lmr, NULL, context, NULL, NULL));
	return lmr;
}

struct side *open_side(enum service service)
{
	struct side *side = defer(close_side, calloc(1, sizeof(*side)));
	DAT_LMR_PARAM lmr;
	DAT_IA_ATTR attr;

	ok(dat_ia_open("verbena", EVENTS, &side->async, &side->ia));
	ok(dat_ia_query(side->ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL));
	side->address = attr.ia_address_ptr;
	ok(dat_pz_create(side->ia, &side->pz));
	side->requests = add_evd(side, EVENTS, DAT_EVD_CR_FLAG);
	side->connections = add_evd(side, EVENTS, DAT_EVD_CONNECTION_FLAG);
	side->sends = add_evd(side, EVENTS, DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG);
	side->receives = add_evd(side, EVENTS, DAT_EVD_DTO_FLAG);
	side->lmr = add_lmr(side, EVERY_PRIVILEGE, &side->rmr_context);
	ok(dat_lmr_query(side->lmr, DAT_LMR_FIELD_ALL, &lmr));
	side->lmr_context = lmr.lmr_context;
	side->ep = add_ep(side, service);
	ok(dat_psp_create_any(side->ia, &side->qualifier, side->requests, DAT_PSP_CONSUMER_FLAG,
			      &side->psp));
	return side;
}

DAT_EP_STATE state_of(DAT_EP_HANDLE ep)
{
	DAT_EP_STATE state;

	ok(dat_ep_get_status(ep, &state, NULL, NULL));
	return state;
}

DAT_EVENT next_event(DAT_EVD_HANDLE evd, int number)
{
	DAT_EVENT event;
	DAT_COUNT more;

	ok(dat_evd_wait(evd, PATIENCE_US, 1, &event, &more));
	assert_int_equal(event.event_number, number);
	assert_ptr_equal(event.evd_handle, evd);
	return event;
}

void expect_quiet(DAT_EVD_HANDLE evd)
{
	DAT_EVENT event;
	DAT_COUNT more;

	expect_result(dat_evd_wait(evd, QUIET_US, 1, &event, &more), DAT_TIMEOUT_EXPIRED);
}

DAT_DTO_COMPLETION_EVENT_DATA next_dto(DAT_EVD_HANDLE evd, uint64_t cookie,
				       DAT_DTO_COMPLETION_STATUS status)
{
	DAT_DTO_COMPLETION_EVENT_DATA dto =
		next_event(evd, DAT_DTO_COMPLETION_EVENT).event_data.dto_completion_event_data;

	assert_int_equal(dto.user_cookie.as_64, cookie);
	assert_int_equal(dto.status, status);
	return dto;
}

DAT_IB_EXTENSION_EVENT_DATA extension_of(DAT_EVENT event)
{
	DAT_IB_EXTENSION_EVENT_DATA extension;

	memcpy(&extension, event.event_extension_data, sizeof(extension));
	return extension;
}

void dial(DAT_EP_HANDLE ep, const struct side *to, const char *data)
{
	ok(dat_ep_connect(ep, to->address, to->qualifier, PATIENCE_US, strlen(data), (void *)data,
			  0, 0));
}

DAT_CR_HANDLE next_request(struct side *side, enum service service)
{
	int number =
		service == UD ? DAT_IB_UD_CONNECTION_REQUEST_EVENT : DAT_CONNECTION_REQUEST_EVENT;

	return next_event(side->requests, number).event_data.cr_arrival_event_data.cr_handle;
}

void expect_data(DAT_EVENT event, const char *data)
{
	assert_int_equal(event.event_data.connect_event_data.private_data_size, strlen(data));
	assert_memory_equal(event.event_data.connect_event_data.private_data, data, strlen(data));
}

void connect_eps(struct side *from, DAT_EP_HANDLE active, struct side *to, DAT_EP_HANDLE passive)
{
	dial(active, to, "");
	ok(dat_cr_accept(next_request(to, RC), passive, 0, NULL));
	next_event(from->connections, DAT_CONNECTION_EVENT_ESTABLISHED);
	next_event(to->connections, DAT_CONNECTION_EVENT_ESTABLISHED);
}

struct pair open_pair(enum service service)
{
	struct side *a = open_side(service);

	return (struct pair){ a, open_side(service) };
}

struct pair connected_pair(void)
{
	struct pair pair = open_pair(RC);

	connect_eps(pair.a, pair.a->ep, pair.b, pair.b->ep);
	return pair;
}

struct resolution resolve(struct pair pair)
{
	const int established = DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED;

	dial(pair.a->ep, pair.b, "");
	ok(dat_cr_accept(next_request(pair.b, UD), pair.b->ep, 0, NULL));
	return (struct resolution){ extension_of(next_event(pair.a->connections, established)),
				    extension_of(next_event(pair.b->connections, established)) };
}

DAT_UINT64 ia_counter(const struct side *side, DAT_IA_COUNTERS which)
{
	DAT_UINT64 values[DCNT_IA_ALL_COUNTERS];

	ok(dat_ib_query_counters(side->ia, which, values, 0));
	return values[which];
}
