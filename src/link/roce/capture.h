/* Writing packets to a pcap file, which every process of a run appends to. */
#pragma once

#include "base/error.h"
#include "link/roce/outbox.h"

/* Opens the file, and gives it its header if it is empty. -1 on failure. */
int vb_capture_open(const char *path, struct vb_error *error);

void vb_capture_write(int fd, const struct vb_batch_of_packets *batch, uint16_t source_port,
		      bool received);
