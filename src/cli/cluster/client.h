/* Having a program run on a node. cli/cluster/session.h has the other side. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* What ssh returns when it loses its host. */
enum {
	VB_EXIT_NODE_LOST = 255
};

/* Opens /dev/null for any standard stream that is closed, so that there is one to hand on. */
void vb_client_fill_streams(void);

/* Blocks the signals that are passed on to programs, and returns a descriptor that reads them. */
int vb_client_catch_signals(void);

/* Returns the connection to the session. Without our environment, it has the cluster's. */
int vb_client_start(uint32_t node, char **arguments, const int streams[3], bool with_environment);

/* Reads one signal and passes it on. Connections that are -1 are left out. */
void vb_client_relay(int signals, const int *connections, uint32_t count);

/* Reads the wait status, and closes the connection. False if the node has lost its power. */
bool vb_client_finish(int connection, int *status);

/* Says why that was false. Returns whether the rest of the cluster is still there. */
bool vb_client_report_loss(uint32_t node);

/* All of those, with our own streams. Returns a wait status. */
int vb_client_run(uint32_t node, char **arguments, bool with_environment);
