/* Writing packets to a pcap file, which every process of a run appends to. */
#pragma once

#include "base/error.h"
#include "link/roce/outbox.h"

/* Opens this process's capture, and gives the file its header if it is empty. */
bool vb_capture_open(const char *path, struct vb_error *error);
void vb_capture_close(void);
bool vb_capture_is_open(void);

void vb_capture_write(const struct vb_batch_of_packets *batch, uint16_t source_port, bool received);
