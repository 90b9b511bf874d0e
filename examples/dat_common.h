/* A uDAPL adapter with UD endpoints. Any failure ends the program. */
#pragma once

/* The DAT headers need this one first. */
#include <netinet/in.h>

#include <dat2/udat.h>

#include <dat2/dat_ib_extensions.h>
#include <stdlib.h>
#include <string.h>

#define TIMEOUT_US (60 * 1000 * 1000)
#define must(call) check_result(call, #call)

static inline void check_result(DAT_RETURN result, const char *call)
{
	const char *type = "", *detail = "";

	if (result == DAT_SUCCESS)
		return;
	dat_strerror(result, &type, &detail);
	fprintf(stderr, "%s: %s %s\n", call, type, detail);
	exit(1);
}

struct adapter {
	DAT_IA_HANDLE ia;
	DAT_PZ_HANDLE pz;
	DAT_EVD_HANDLE requests, connections, sends, receives;
	DAT_IA_ADDRESS_PTR address;
};

static inline struct adapter open_adapter(void)
{
	const DAT_COUNT events = 256;
	DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
	struct adapter adapter;
	DAT_IA_ATTR attr;

	must(dat_ia_open("verbena", events, &async, &adapter.ia));
	must(dat_ia_query(adapter.ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL));
	adapter.address = attr.ia_address_ptr;
	must(dat_pz_create(adapter.ia, &adapter.pz));
	must(dat_evd_create(adapter.ia, events, NULL, DAT_EVD_CR_FLAG, &adapter.requests));
	must(dat_evd_create(adapter.ia, events, NULL, DAT_EVD_CONNECTION_FLAG,
			    &adapter.connections));
	must(dat_evd_create(adapter.ia, events, NULL, DAT_EVD_DTO_FLAG, &adapter.sends));
	must(dat_evd_create(adapter.ia, events, NULL, DAT_EVD_DTO_FLAG, &adapter.receives));
	return adapter;
}

static inline DAT_EP_HANDLE create_ud_endpoint(const struct adapter *adapter)
{
	const DAT_EP_ATTR attr = { .service_type = (DAT_SERVICE_TYPE)DAT_IB_SERVICE_TYPE_UD,
				   .max_recv_dtos = 1,
				   .max_request_dtos = 1,
				   .max_recv_iov = 1,
				   .max_request_iov = 1 };
	DAT_EP_HANDLE ep;

	must(dat_ep_create(adapter->ia, adapter->pz, adapter->receives, adapter->sends,
			   adapter->connections, &attr, &ep));
	return ep;
}

static inline DAT_EVENT await(DAT_EVD_HANDLE evd, DAT_IB_EVENT_NUMBER expected)
{
	DAT_EVENT event;
	DAT_COUNT more;

	must(dat_evd_wait(evd, TIMEOUT_US, 1, &event, &more));
	if ((int)event.event_number != (int)expected) {
		fprintf(stderr, "expected event %#x, not %#x\n", expected, event.event_number);
		exit(1);
	}
	return event;
}

static inline DAT_IB_EXTENSION_EVENT_DATA extension_of(const DAT_EVENT *event)
{
	DAT_IB_EXTENSION_EVENT_DATA extension;

	memcpy(&extension, event->event_extension_data, sizeof(extension));
	return extension;
}

static inline void accept_next(const struct adapter *adapter, DAT_EP_HANDLE ep, char *name)
{
	DAT_EVENT event = await(adapter->requests, DAT_IB_UD_CONNECTION_REQUEST_EVENT);

	must(dat_cr_accept(event.event_data.cr_arrival_event_data.cr_handle, ep,
			   (DAT_COUNT)strlen(name) + 1, name));
}
