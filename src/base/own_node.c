/* Takes the node's name from the environment. */
#include "base/own_node.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static char name[VB_NODE_NAME_SIZE];

static void read_name(void)
{
	static const char allowed[] =
		"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-";
	const char *value = getenv(VB_NODE_VARIABLE);
	size_t length = value ? strspn(value, allowed) : 0;

	if (length && length < sizeof(name) && !value[length])
		memcpy(name, value, length);
}

const char *vb_own_node_name(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_name);
	return name;
}

void vb_write_node_field(FILE *out, const char *node)
{
	if (*node)
		fprintf(out, ", \"node\": \"%.*s\"", VB_NODE_NAME_SIZE - 1, node);
}

/* Before the program can clear its environment, or write its title over it. */
__attribute__((constructor)) static void read_early(void)
{
	vb_own_node_name();
}
