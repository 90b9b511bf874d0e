/* A uDAPL consumer. Each side has an IA of its own, which is closed when the test ends. */
#pragma once

#include "support/harness.h"

/* The DAT headers need this one first. */
#include <netinet/in.h>

#include <dat2/udat.h>

#include <dat2/dat_ib_extensions.h>

enum {
	PATIENCE_US = PATIENCE_MS * 1000,
	QUIET_US = QUIET_MS * 1000,
	DEPTH = 16,
	EVENTS = 256,
	BUFFER = 8192,
	UD_HEADER = 40,
	EVERY_PRIVILEGE = DAT_MEM_PRIV_ALL_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC,
};

#define expect_result(call, type) assert_int_equal(DAT_GET_TYPE(call), type)
#define ok(call) assert_int_equal(call, DAT_SUCCESS)
#define bad_handle(call) expect_result(call, DAT_INVALID_HANDLE)
#define COOKIE(number) ((DAT_DTO_COOKIE){ .as_64 = (number) })

struct side {
	DAT_IA_HANDLE ia;
	DAT_PZ_HANDLE pz;
	DAT_EVD_HANDLE async, requests, connections, sends, receives;
	DAT_LMR_HANDLE lmr;
	DAT_LMR_CONTEXT lmr_context;
	DAT_RMR_CONTEXT rmr_context;
	DAT_EP_HANDLE ep;
	DAT_PSP_HANDLE psp;
	DAT_CONN_QUAL qualifier;
	DAT_IA_ADDRESS_PTR address;
	_Alignas(8) char buffer[BUFFER];
};

enum service {
	RC = DAT_SERVICE_TYPE_RC,
	UD = DAT_IB_SERVICE_TYPE_UD
};

/* With an unconnected EP, and a PSP. */
struct side *open_side(enum service service);
DAT_EP_ATTR attributes(enum service service);
DAT_EP_HANDLE add_ep(struct side *side, enum service service);
DAT_EVD_HANDLE add_evd(struct side *side, DAT_COUNT length, DAT_EVD_FLAGS flags);
DAT_SRQ_HANDLE add_srq(struct side *side);
DAT_LMR_HANDLE add_lmr(struct side *side, int privileges, DAT_RMR_CONTEXT *context);
DAT_EP_STATE state_of(DAT_EP_HANDLE ep);

#define LOCAL(side, offset, length) \
	(&(DAT_LMR_TRIPLET){ (uintptr_t)(side)->buffer + (offset), length, (side)->lmr_context })
#define REMOTE(side, offset, length) \
	(&(DAT_RMR_TRIPLET){ (uintptr_t)(side)->buffer + (offset), length, (side)->rmr_context })

DAT_EVENT next_event(DAT_EVD_HANDLE evd, int number);
void expect_quiet(DAT_EVD_HANDLE evd);
DAT_DTO_COMPLETION_EVENT_DATA next_dto(DAT_EVD_HANDLE evd, uint64_t cookie,
				       DAT_DTO_COMPLETION_STATUS status);
DAT_IB_EXTENSION_EVENT_DATA extension_of(DAT_EVENT event);

/* Private data is a string, without its terminator. */
void dial(DAT_EP_HANDLE ep, const struct side *to, const char *data);
DAT_CR_HANDLE next_request(struct side *side, enum service service);
void expect_data(DAT_EVENT event, const char *data);
void connect_eps(struct side *from, DAT_EP_HANDLE active, struct side *to, DAT_EP_HANDLE passive);

struct pair {
	struct side *a, *b;
};

/* `a` is the active side. */
struct pair open_pair(enum service service);
struct pair connected_pair(void);

/* What each end of a UD resolution is given. */
struct resolution {
	DAT_IB_EXTENSION_EVENT_DATA active, passive;
};

struct resolution resolve(struct pair pair);
DAT_UINT64 ia_counter(const struct side *side, DAT_IA_COUNTERS which);
