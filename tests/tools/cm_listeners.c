/*
 * Usage: cm_listeners FABRIC_DIRECTORY
 * Prints the ports that have been listened on and not released. It reads the fabric's table,
 * because asking through librdmacm would take the port, or a server's only connection.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "fabric/directory.h"
#include "fabric/ports.h"

int main(int argc, char **argv)
{
	struct stat status;

	if (argc != 2)
		return 2;

	int file = openat(open(argv[1], O_RDONLY | O_DIRECTORY), VB_FABRIC_FILE, O_RDONLY);

	if (file < 0 || fstat(file, &status) || (size_t)status.st_size < sizeof(struct vb_fabric))
		return 0;

	const struct vb_fabric *fabric =
		mmap(NULL, sizeof(*fabric), PROT_READ, MAP_SHARED, file, 0);

	if (fabric == MAP_FAILED)
		return 1;
	for (uint32_t bucket = 0; bucket < fabric->port_bucket_count; bucket++) {
		for (int way = 0; way < VB_PORT_WAYS; way++) {
			struct vb_port_view port = vb_port_view(&fabric->ports[bucket][way]);

			if (port.name.flags & VB_PORT_LISTENING)
				printf("%u\n", port.name.port);
		}
	}
	return 0;
}
