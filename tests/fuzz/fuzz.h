/* What the fuzzer's two halves share. An input is a script, and running out of it gives zeros. */
#pragma once

#include "protocol/rig.h"

extern struct ibv_pd *fuzzed_pd;
extern struct vb_outbox checking_outbox;

bool input_remains(void);
uint64_t take_number(size_t bytes);
void take_bytes(void *bytes, size_t size);

/* These give the packet a correct ICRC, and hand it to the protocol. */
void deliver_bytes(const struct vb_route *route, uint8_t *bytes, size_t size);
void deliver(const struct vb_route *route, const struct vb_packet *packet);

void fuzz_queue_pair(void);
void fuzz_connection_manager(void);
