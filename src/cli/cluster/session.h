/*
 * Running one program on a node. A program has no right to enter a node's namespaces, so a client
 * asks the keeper, as ssh asks sshd. The keeper forks a session, which starts the program with the
 * client's streams and directory, and adopts all that it leaves running.
 *
 * After its request the client sends its process group, with the descriptors below, and then any
 * number of signals. The session answers with the program's wait status. If the client hangs up
 * first the program is killed, and if the session does, the node has lost its power.
 */
#pragma once

#include <sys/socket.h>

#include "cli/cluster/topology.h"

enum vb_enclosure {
	/* These follow stdin, stdout and stderr. */
	VB_ENCLOSED_DIRECTORY = 3,
	VB_ENCLOSED_WORDS, /* a file of strings: a count of arguments, those, and the environment */
	VB_ENCLOSURES
};

union vb_enclosures {
	struct cmsghdr header;
	char room[CMSG_SPACE(VB_ENCLOSURES * sizeof(int))];
};

struct vb_session_signal {
	int number;
	int is_from_terminal; /* so the client's whole process group has had it */
};

/* For a child of the keeper, with all signals blocked. SIGTERM from the keeper ends the session. */
_Noreturn void vb_session_serve(const struct vb_topology *topology, uint32_t node, int client);
