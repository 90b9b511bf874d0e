/* Checks that the interface, its port and the capture file can be used. */
#include "cli/wire_probe.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "fabric/directory.h"
#include "link/roce/capture.h"
#include "link/roce/sharing.h"
#include "link/roce/socket.h"

/* Another probe, or a program that has just ended, may hold the port for a moment. */
enum {
	BIND_ATTEMPTS = 20,
	PAUSE_MICROSECONDS = 5000
};

static bool is_wire_file(int directory_fd VB_UNUSED, const char *name)
{
	return !strcmp(strrchr(name, '-') + 1, VB_WIRE_FILE_SUFFIX);
}

static bool fabric_has_socket(const struct vb_settings *settings)
{
	struct vb_directory directory;
	struct vb_error ignored;

	if (!vb_directory_join(&directory, settings, &ignored))
		return false;

	bool found = vb_directory_find(vb_descriptor_number(directory.files),
				       VB_PROCESS_FILE_PREFIX, is_wire_file);

	vb_directory_leave(&directory);
	return found;
}

static bool probe_port(const struct vb_settings *settings, struct vb_error *error)
{
	struct vb_interfaces interfaces;

	if (!vb_interface_find(settings, &interfaces, error))
		return false;
	for (int attempt = 0; attempt < BIND_ATTEMPTS; attempt++) {
		if (fabric_has_socket(settings))
			return true;

		int fd = vb_socket_bind(&interfaces, error);

		if (fd >= 0)
			return !close(fd);
		if (error->code != EADDRINUSE)
			break;
		usleep(PAUSE_MICROSECONDS);
	}
	return false;
}

static bool probe_capture(const char *path, bool afresh, struct vb_error *error)
{
	if (afresh && truncate(path, 0) && errno != ENOENT && errno != EINVAL)
		return vb_fail(error, errno, "cannot write the capture %s: %m", path);

	bool opened = vb_capture_open(path, error);

	vb_capture_close();
	return opened;
}

bool vb_wire_probe(const struct vb_settings *settings, bool starts_capture, struct vb_error *error)
{
	return (!settings->netdev[0] || probe_port(settings, error)) &&
	       (!settings->capture[0] || probe_capture(settings->capture, starts_capture, error));
}
